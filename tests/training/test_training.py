import csv
import json

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from helpers import assert_same_weights, dataset_of, outputs, photo_folder, pictures, scramble
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import keras_resnets as kr
from keras_resnets import recipes
from keras_resnets.nets.architecture import expand
from keras_resnets.nets.layers import IMAGENET_MEAN, IMAGENET_STD
from keras_resnets.nets.net import net_of
from keras_resnets.training import flat, models
from keras_resnets.training.augmentations import shift_and_flip
from keras_resnets.training.batches import Colours, TrainingBatches
from keras_resnets.training.optimizers import OPTIMIZERS, Update
from keras_resnets.training.sharding import Sharding

SMALL = {"input_shape": (8, 8, 3), "classes": 3}
BARE = kr.Recipe(steps=3, batch_size=16, flip=False, learning_rate=0.01)


def test_the_default_run_learns_the_digits(digits_run):
    assert digits_run.accuracy >= 0.97
    folder = digits_run.folder
    record = json.loads((folder / "run.json").read_text())
    assert (record["xla"], record["replicas"], record["model"]) == (False, 1, "resnet20")
    assert record["images_per_second"] > 0
    with (folder / "history.csv").open() as file:
        assert [int(row["epoch"]) for row in csv.DictReader(file)] == list(range(1, recipes.FAST.epochs + 1))
    assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")
    model = keras.saving.load_model(folder / "model.keras")
    assert {layer.dtype_policy.name for layer in model.layers} == {"float32"}
    assert (model.input_shape, model.class_names) == ((None, 8, 8, 1), list("0123456789"))
    assert kr.evaluate(folder, "digits").accuracy == digits_run.accuracy


def test_the_paper_update_matches_numpy_across_two_rate_drops(noise):
    """The whole set is one batch, so its order does not matter, and Keras' own call gives the gradients."""
    images, labels = noise[0]
    ours, plain = (scramble(kr.ResNetV1(8, classifier_activation=None, **SMALL)) for _ in range(2))
    plain.set_weights(ours.get_weights())
    recipe = recipes.PAPER_CIFAR.replace(steps=8, shift=0, flip=False, learning_rate=0.002, weight_decay=0.1)
    kr.train(noise, ours, recipe=recipe, precision="float32")
    velocities = [np.zeros(weight.shape) for weight in plain.trainable_weights]
    for rate in [2e-3] * 4 + [2e-4] * 2 + [2e-5] * 2:
        with tf.GradientTape() as tape:
            logits = plain(images, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        gradients = tape.gradient(loss, plain.trainable_weights)
        for weight, gradient, velocity in zip(plain.trainable_weights, gradients, velocities, strict=True):
            decay = 0.1 * weight.numpy() * (weight.name == "kernel")
            velocity[:] = 0.9 * velocity + rate * (gradient.numpy() + decay)
            weight.assign(weight.numpy() - velocity)
    assert_same_weights(ours, plain, 2e-5)


@pytest.mark.parametrize(
    ("name", "stock"),
    [
        ("momentum", lambda: keras.optimizers.SGD(0.1, 0.9)),
        ("nesterov", lambda: keras.optimizers.SGD(0.1, 0.9, nesterov=True)),
        ("adamw", lambda: keras.optimizers.AdamW(0.1, weight_decay=0.0, beta_2=0.99, epsilon=1e-8)),
    ],
)
def test_update_rules_match_keras(name, stock):
    random, optimizer = np.random.default_rng(0), stock()
    weights = random.normal(size=5).astype("float32")
    variable, slots = keras.Variable(weights), dict.fromkeys(OPTIMIZERS[name].slots, tf.zeros(5))
    for count in range(1, 21):
        gradient = tf.constant(random.normal(size=5), tf.float32)
        change, slots = OPTIMIZERS[name].rule(Update(gradient, 0.0, 0.1, 0.9, float(count), [(5,)]), slots)
        weights = weights + change
        optimizer.apply([gradient], [variable])
    np.testing.assert_allclose(weights, variable.numpy(), atol=1e-5)


def test_muon_moves_a_kernel_along_the_singular_vectors_of_its_gradient():
    shapes = [(3, 3, 2, 4), (4,), (1, 1, 3, 6), (3, 3, 2, 4)]
    gradient = np.random.default_rng(0).normal(size=166).astype("float32")
    slots = dict.fromkeys(OPTIMIZERS["muon"].slots, tf.zeros(166))
    change, _ = OPTIMIZERS["muon"].rule(Update(tf.constant(gradient), 0.0, 1.0, 0.9, 1.0, shapes), slots)
    for start, stop, columns in ((0, 72, 4), (76, 94, 6), (94, 166, 4)):
        u, _, v = np.linalg.svd(gradient[start:stop].reshape(-1, columns), full_matrices=False)
        in_basis = u.T @ -change[start:stop].numpy().reshape(-1, columns) @ v.T
        np.testing.assert_allclose(in_basis, np.diag(in_basis.diagonal()), atol=1e-3)
        np.testing.assert_allclose(in_basis.diagonal(), 1, atol=0.35)
    np.testing.assert_allclose(change[72:76], -np.sign(gradient[72:76]) / 4, 1e-4)


def test_the_papers_schedules():
    steps = (0, 399, 400, 31_999, 32_000, 47_999, 48_000, 63_999)
    for net, first in ((expand(56), 0.1), (expand(110), 0.01), (expand(20, placement="full_preact"), 0.01)):
        recipe = recipes.get("paper", net)
        assert [recipe.rate(s, recipe.steps) for s in steps] == pytest.approx(
            [first] * 2 + [0.1] * 2 + [0.01] * 2 + [0.001] * 2
        )
    imagenet = recipes.get("paper", expand(50))
    assert [imagenet.rate(epoch, imagenet.epochs) for epoch in (29, 30, 60)] == pytest.approx([0.1, 0.01, 0.001])


@given(st.integers(-4, 4), st.integers(-4, 4), st.booleans())
def test_augmentation_is_pad_crop_and_flip(down, right, flip):
    images, fill = pictures(2, 6, 7, 3), np.float32([1, 2, 3])
    padded = np.broadcast_to(fill, (14, 15, 3)).copy()
    padded[4:10, 4:11] = images[1]
    crop = padded[4 + down : 10 + down, 4 + right : 11 + right]
    found = shift_and_flip(tf.constant(images), tf.constant([[0, 0, 0], [down, right, int(flip)]]), fill)
    np.testing.assert_array_equal(found, [images[0], crop[:, ::-1] if flip else crop])


def test_an_epoch_shows_every_image_and_balances_the_classes(noise):
    images = dataset_of(noise[0][0])
    labels = np.repeat([0, 1], [40, 8])
    batches = TrainingBatches(images, labels, kr.Recipe(balance=1), Sharding(16, 1, [0]), 0, Colours.of(images))
    first, second = (
        {k: np.concatenate([b[0][k] for b in batches.between(s, s + 3)]) for k in ("images", "labels", "shares")}
        for s in (0, 3)
    )
    assert sorted(map(bytes, first["images"])) == sorted(map(bytes, noise[0][0]))
    assert not np.array_equal(first["images"], second["images"])
    np.testing.assert_allclose(np.bincount(first["labels"], first["shares"]), [1.5, 1.5], 1e-5)


def test_the_imagenet_recipe_runs_with_its_own_augmentation_and_views(tmp_path):
    photos = photo_folder(tmp_path / "photos", size=(70, 50))
    model = {"depth": 8, "stem": "imagenet"}
    recipe = recipes.get("paper", expand(**model)).replace(learning_rate=0.01)  # batches of 6 are chaotic at 0.1
    run = kr.train(photos, model, recipe=recipe, image_size=40, epochs=20, batch_size=6)
    assert run.record["results"]["test"]["ten_crop_accuracy"] == 1


@pytest.mark.heavy
@pytest.mark.parametrize(
    "options",
    [{}, {"placement": "full_preact", "shortcut": "exclusive_gate", "stochastic_depth": 0.5}, {"shortcut": "dropout"}],
    ids=str,
)
@pytest.mark.parametrize("recompute_from", [10, 10_000])
def test_the_deep_path_gives_the_ordinary_gradients_and_averages(noise, monkeypatch, options, recompute_from):
    model, recipe = {"depth": 20, **options}, BARE.replace(steps=1, learning_rate=1.0)
    ordinary = kr.train(noise, model, recipe=recipe, precision="float32", out="ordinary").model
    monkeypatch.setattr(flat, "LOOP_FROM_UNITS", 2)
    monkeypatch.setattr(flat, "RECOMPUTE_FROM_DEPTH", recompute_from)
    assert flat.FlatNet(net_of(ordinary), print).loops
    assert_same_weights(kr.train(noise, model, recipe=recipe, precision="float32", out="deep").model, ordinary)


def test_the_trainer_does_not_run_a_dropped_branch(noise):
    model = kr.train(noise, {"depth": 14, "active_units": 2}, recipe=BARE.replace(steps=1)).model
    assert sum(model.get_layer(f"{unit.name}_bn1").moving_mean.numpy().any() for unit in model.chain.units) == 2


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_state(noise, tmp_path):
    with pytest.raises(kr.DivergedError, match="NaN"):
        kr.train(noise, "resnet8", recipe=BARE.replace(learning_rate=1e12, steps=30), out="run")
    assert json.loads((tmp_path / "run/run.json").read_text())["status"] == "diverged"
    assert all(np.isfinite(weight).all() for weight in kr.load_model("run").get_weights())


def test_a_run_is_never_overwritten(noise, tmp_path):
    first = kr.train(noise, "resnet8", recipe=BARE, out="run")
    before = {path.name: path.read_bytes() for path in first.folder.iterdir()}
    other_images = ((255 - noise[0][0], noise[0][1]), noise[1])
    for data, changes, named in (
        (noise, {"seed": 1}, "seed was 0"),
        (other_images, {}, "other images, labels or splits"),
    ):
        with pytest.raises(kr.UsageError, match=named):
            kr.train(data, "resnet8", recipe=BARE, out="run", **changes)
    again = kr.train(noise, "resnet8", recipe=BARE, out="run")
    assert_same_weights(again.model, first.model, 0)
    assert {path.name: path.read_bytes() for path in first.folder.iterdir()} == before
    (tmp_path / "model.keras").write_text("mine")
    with pytest.raises(kr.UsageError, match="already holds"):
        kr.train(noise, "resnet8", out=tmp_path)


def test_finetuning_gives_a_fresh_head_and_leaves_the_first_stage_alone(digits_run, tmp_path):
    photos = photo_folder(tmp_path / "photos", {"red": 30, "green": 4, "blue": 1})
    start = digits_run.model
    run = kr.train(photos, start, epochs=3)
    assert run.record["settings"]["recipe"]["name"] == "finetune"
    assert run.record["settings"]["data"]["images"].keys() == {"train", "val"}
    tuned = kr.load_model(run.folder)
    assert (tuned.class_names, start.class_names) == (["blue", "green", "red"], list("0123456789"))
    assert_same_weights(tuned.get_layer("stage1_unit1_bn1"), start.get_layer("stage1_unit1_bn1"), 0)
    assert not np.array_equal(*(model.get_layer("stage2_unit1_conv1").kernel for model in (tuned, start)))


def test_only_the_head_trains_at_first(noise):
    model = scramble(kr.ResNetV1(8, **SMALL))
    before = model.get_weights()
    kr.train(noise, model, recipe=recipes.FINETUNE.replace(head_only=1.0, freeze_bn=True, epochs=1))
    changed = [not np.array_equal(a, b) for a, b in zip(before, model.get_weights(), strict=True)]
    assert changed == [False] * (len(before) - 2) + [True] * 2


def test_unfreezing_for_a_users_own_fit_keeps_bn_frozen_and_dropout_on(noise):
    base = scramble(kr.ResNetV1(8, include_top=False, pooling="avg"))
    base.trainable = False
    model = keras.Sequential([keras.Input((8, 8, 3)), base, keras.layers.Dropout(0.5), keras.layers.Dense(3)])
    base.unfreeze()
    bn, kernel = base.get_layer("stem_bn").get_weights(), base.get_layer("stem_conv").kernel.numpy()
    model.compile(keras.optimizers.SGD(1e-3), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(*noise[0], batch_size=16, verbose=0)
    np.testing.assert_array_equal(bn, base.get_layer("stem_bn").get_weights())
    assert not np.array_equal(kernel, base.get_layer("stem_conv").kernel)
    assert not np.array_equal(*(outputs(model, noise[1][0], training=True) for _ in range(2)))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("decay_all", [False, True])
def test_decay_label_smoothing_and_the_thaw_follow_their_formulas(noise, optimizer, decay_all):
    """The whole set is one batch. Keras' own call gives the logits, and carries their gradient back."""
    images, labels = noise[0]
    ours, plain = (scramble(kr.ResNetV1(5, unit="single", classifier_activation=None, **SMALL)) for _ in range(2))
    plain.set_weights(ours.get_weights())
    rate, decay, smoothing = 0.002, 2.0, 0.3
    thawing = {"head_only": 0.25, "ramp": 0.25, "backbone_rate": 0.8, "stage_decay": 0.5, "freeze_bn": True}
    recipe = kr.Recipe(
        steps=8,
        optimizer=optimizer,
        learning_rate=rate,
        weight_decay=decay,
        decay_all=decay_all,
        drops=(),
        flip=False,
        label_smoothing=smoothing,
        **thawing,
    )
    kr.train(noise, ours, recipe=recipe, precision="float32")
    weights = [weight for weight in plain.trainable_weights if "bn" not in weight.path]
    slots = [{"first": 0.0, "second": 0.0} for _ in weights]
    for count, (rise, thaw) in enumerate(
        zip([1 / 3, 2 / 3] + [1] * 6, [0, 0, 1 / 3, 2 / 3, 1, 1, 1, 1], strict=True), 1
    ):
        with tf.GradientTape() as tape:
            logits = plain(images, training=False)
        targets = (1 - smoothing) * np.eye(3)[labels] + smoothing / 3
        slope = np.float32((softmax(logits, axis=1) - targets) / len(labels))
        for weight, gradient, slot in zip(
            weights, tape.gradient(logits, weights, tf.constant(slope)), slots, strict=True
        ):
            stage = {"stem_c": 0, "stage1": 1, "stage2": 2, "stage3": 3}.get(weight.path[:6])
            gradient = gradient.numpy().astype(float) * (stage is None or thaw > 0)
            pull = decay * weight.numpy() * (decay_all or weight.name == "kernel")
            change = reference.update(optimizer, gradient, pull, rate * rise, count, slot)
            weight.assign(weight.numpy() + change * (1 if stage is None else thaw * 0.8 * 0.5 ** (3 - stage)))
    for one, other in zip(ours.weights, plain.weights, strict=True):
        assert np.abs(one.numpy() - other.numpy()).mean() < 2e-6, one.path


def test_what_the_user_set_stays_set(noise):
    model = kr.ResNetV1(8, mean=IMAGENET_MEAN, **SMALL)
    model.class_names = ["oak", "ash", "elm"]
    model.save("start.keras")
    run = kr.train(noise, "start.keras", epochs=1, image_size=10)
    assert run.model.class_names == ["oak", "ash", "elm"]
    np.testing.assert_allclose(run.model.normalization.mean, np.multiply(IMAGENET_MEAN, 255), 1e-6)
    assert not np.allclose(run.model.normalization.std, np.multiply(IMAGENET_STD, 255), 0.01)


def test_a_head_with_the_same_classes_in_another_order_trains_on(tmp_path):
    model = kr.ResNetV1(8, input_shape=(16, 20, 3), classes=3)
    model.class_names = ["red", "blue", "green"]
    run = kr.train(photo_folder(tmp_path / "photos"), model, epochs=15)
    assert (run.model is model, model.class_names) == (True, ["red", "blue", "green"])
    assert kr.predict(model, "photos/red/0.png")[0]["classes"][0] == "red"


def test_a_fresh_head_leaves_the_frozen_layers_frozen_and_lora_trains(noise):
    model = scramble(kr.ResNetV1(8, input_shape=(8, 8, 3)))
    model.get_layer("stem_conv").trainable = False
    model.get_layer("stage3_unit1_conv1").enable_lora(2)
    tuned = kr.train(noise, model, epochs=2).model
    assert_same_weights(tuned.get_layer("stem_conv"), model.get_layer("stem_conv"), 0)
    adapted, start = (net.get_layer("stage3_unit1_conv1") for net in (tuned, model))
    assert adapted.lora_kernel_b.numpy().any()
    np.testing.assert_array_equal(adapted.weights[0], start.weights[0])


def test_a_run_continues_by_its_own_recipe_after_the_named_one_has_changed(noise, monkeypatch):
    first = kr.train(noise, "resnet8", epochs=2, out="run")
    monkeypatch.setattr(recipes, "FAST", recipes.FAST.replace(learning_rate=0.5))
    assert kr.train(noise, "resnet8", epochs=2, out="run").record == first.record
    for other in ({}, {"epochs": 3, "lr": 0.5}, {"recipe": recipes.FAST, "epochs": 2}):
        with pytest.raises(kr.UsageError, match="other settings"):
            kr.train(noise, "resnet8", out="run", **other)


@pytest.mark.heavy
def test_xla_on_a_cpu_gives_true_scores_where_bfloat16_is_asked_for():
    run = kr.train("digits", "resnet8", epochs=2, xla=True, precision="bfloat16")
    assert run.accuracy == pytest.approx(kr.evaluate(run.model, "digits").accuracy, abs=0.01)
    assert (run.accuracy > 0.5, run.record["precision"]) == (True, "float32")


@pytest.mark.parametrize(("resize", "sees_the_end"), [(None, True), ("pad", True), ("crop", False)])
def test_no_part_of_a_photo_is_cut_away_unasked(command, tmp_path, resize, sees_the_end):
    photo_folder(tmp_path / "photos", size=(90, 20))
    options = ("--model", "resnet8", "--image-size", "12x16", "--epochs", 1, "--out", "run")
    assert command("train", "photos", *options, *(("--resize", resize) if resize else ()))[0] == 0
    photo = np.zeros((20, 90, 3), np.uint8)
    photo[:, -6:] = 255
    seen = kr.load_model("run").transform(photo)
    assert (seen.shape, seen.max() > 200) == ((12, 16, 3), sees_the_end)


@pytest.mark.heavy
@pytest.mark.download
def test_own_photos_are_fine_tuned_by_default_and_imagenets_are_not(tmp_path, monkeypatch):
    def start(data):
        return models.Profile.of(kr.load_data(data), None).suits_imagenet_weights

    photos = photo_folder(tmp_path / "photos", size=(70, 66))
    assert not start(photo_folder(tmp_path / "small", size=(64, 64)))
    assert not start(photo_folder(tmp_path / "imagenet", {"n01440764": 2, "n01443537": 2}, size=(70, 66)))
    for weights, recipe in ((None, "finetune"), ("none", "fast")):
        run = kr.train(photos, weights=weights, image_size=66, epochs=1, out=recipe)
        assert (run.record["model"], run.record["settings"]["recipe"]["name"]) == ("resnet18", recipe)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *a, **k: 1 / 0)
    with pytest.raises(kr.UsageError, match="--weights none"):
        kr.train(photos)
