import signal
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import assert_same_weights, dataset_of, outputs, photo_folder, static

import keras_resnets as kr
from keras_resnets.training import loop, plan, scoring
from keras_resnets.training.batches import Colours, TrainingBatches
from keras_resnets.training.sharding import Sharding


def test_the_command_line_sets_any_field_of_the_recipe(short_runs, command):
    settings = ("mixup=0.2", "flip=False", "zoom=1,1.2", "optimizer=adamw", "drops=[0.5]", "steps=none")
    arguments = ("train", "cifar10", "--model", "resnet8", "--lr", "1e-3", "--out", "run")
    assert command(*arguments, *(f"--set={setting}" for setting in settings))[0] == 0
    recipe = kr._support.files.json_object(Path("run/run.json"))["settings"]["recipe"]
    names = ("learning_rate", "mixup", "flip", "zoom", "optimizer", "drops")
    assert [recipe[name] for name in names] == [1e-3, 0.2, False, [1, 1.2], "adamw", [0.5]]
    for wrong, message in (
        ("mixup", "mixup cannot be ''"),
        ("mixin=1", "Unknown recipe"),
        ("learning_rate=1", "twice"),
    ):
        status, _, errors = command(*arguments, "--set", wrong)
        assert (status, message in errors) == (2, True)


def watchers(folder, *others):
    stopping = keras.callbacks.EarlyStopping("val_loss", patience=2, restore_best_weights=True)
    best = keras.callbacks.ModelCheckpoint(f"{folder}/best.keras", "val_loss", save_best_only=True)
    return [stopping, best, keras.callbacks.TensorBoard(f"{folder}/board"), *others]


@pytest.mark.heavy
def test_a_run_with_callbacks_and_mixing_stops_early_and_resumes_exactly():
    from tensorflow.compat.v1.train import summary_iterator

    data = static(120), np.arange(120) % 3
    options = {"epochs": 30, "changes": {"mixup": 0.4, "cutmix": 1, "rotation": 20, "calibrate": False}}
    whole = kr.train(data, "resnet8", callbacks=watchers("a"), out="whole", **options)
    losses = [row["val_loss"] for row in whole.history]
    assert len(losses) == np.argmin(losses) + 3 < 30
    assert whole.record["results"]["val"]["loss"] == pytest.approx(min(losses))
    assert_same_weights(best := keras.saving.load_model("a/best.keras"), whole.model, 0)
    assert (best.policy, best.frozen) == ("float32", [])
    assert kr.evaluate(best, data).images == whole.record["results"]["val"]["images"]
    events = (event for path in Path("a/board/validation").iterdir() for event in summary_iterator(str(path)))
    assert sum(value.tag == "epoch_loss" for event in events for value in event.summary.value) == len(losses)

    def interrupt(epoch, logs):
        if epoch == len(losses) - 2:  # after the first of the two bad epochs
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        interrupting = keras.callbacks.LambdaCallback(on_epoch_end=interrupt)
        kr.train(data, "resnet8", callbacks=watchers("b", interrupting), out="parts", **options)
    for _ in range(2):  # the second finds it finished
        parts = kr.train(data, "resnet8", callbacks=watchers("b"), out="parts", **options)
        assert [row["val_loss"] for row in parts.history] == losses
        assert_same_weights(parts.model, whole.model, 0)
    assert_same_weights(keras.saving.load_model("b/best.keras"), best, 0)


def test_callbacks_see_each_steps_weights_and_never_the_test_split(noise):
    seen, logs = [], []

    class Watcher(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            seen.append(self.model.weights[-1].numpy().tobytes())
            self.model.stop_training = len(seen) == 8

        def on_epoch_end(self, epoch, found=None):
            logs.append(found)

    run = kr.train(noise, "resnet8", epochs=3, callbacks=[Watcher()])
    assert (len(set(seen)), run.history[-1]["step"], run.record["status"]) == (8, 8, "finished")
    assert set(logs[0]) == {"loss", "accuracy", "learning_rate"}
    for callback, message in (
        (keras.callbacks.EarlyStopping("test_accuracy"), "test split is never shown"),
        (keras.callbacks.ReduceLROnPlateau(), "recipe sets the learning rate"),
    ):
        with pytest.raises(kr.UsageError, match=message):
            kr.train(noise, "resnet8", callbacks=[callback])


def test_more_epochs_extend_a_finished_run_and_keep_the_first_result(noise):
    first = kr.train(noise, "resnet8", epochs=2, out="run")
    longer = kr.train(noise, "resnet8", epochs=4, out="run")
    assert longer.history[:2] == first.history
    assert [row["learning_rate"] for row in longer.history[2:]] == [row["learning_rate"] for row in first.history]
    assert longer.record["earlier"][0]["results"] == first.record["results"] != longer.record["results"]
    assert_same_weights(kr.load_model("run/model-2-epochs.keras"), first.model, 0)
    assert_same_weights(kr.train(noise, "resnet8", epochs=4, out="run").model, longer.model, 0)
    for options, message in (({"epochs": 3}, "after 4 epochs"), ({"epochs": 5, "lr": 1}, "learning_rate was")):
        with pytest.raises(kr.UsageError, match=message):
            kr.train(noise, "resnet8", out="run", **options)


def test_adding_a_class_keeps_the_heads_rows_for_the_old_ones():
    first = kr.train(photo_folder(Path("two"), {"green": 8, "red": 8}), "resnet8", epochs=1)
    still = {"freeze_bn": True, "calibrate": False}
    more = kr.train(photo_folder(Path("three"), seed=1), first.folder, epochs=1, lr=0, changes=still)
    images = static(4, 16).astype("float32")
    assert more.model.class_names == ["blue", "green", "red"]
    np.testing.assert_allclose(kr.predictor(more.model)(images)[:, 1:], kr.predictor(first.model)(images), atol=1e-5)


def batch(images, replicas=1, step=3, **changes):
    sharding = Sharding(12, replicas, range(replicas))
    decoded, labels = dataset_of(images), np.arange(len(images), dtype=np.int32)
    shards = TrainingBatches(decoded, labels, kr.Recipe(**changes), sharding, 0, Colours.of(decoded)).at(step)
    return {
        name: np.concatenate([shard[name] for shard in shards]) for name in shards[0] if name not in ("seed", "fill")
    }


@pytest.mark.parametrize("mixing", ["mixup", "cutmix"])
def test_a_mixtures_labels_weigh_as_its_pixels_do_on_any_number_of_replicas(mixing):
    greys = np.arange(0, 240, 10, dtype=np.uint8)[:, None, None, None] * np.ones((8, 8, 3), np.uint8)
    found = batch(greys, **{mixing: 1.0})
    expected = 120 * (found["shares"] * found["labels"] + found["partner_shares"] * found["partner_labels"])
    np.testing.assert_allclose(found["images"].mean(axis=(1, 2, 3)), expected, atol=0.51)
    assert found["partner_shares"].sum() > 0.1
    for name, values in batch(greys, replicas=4, **{mixing: 1.0}).items():
        np.testing.assert_array_equal(values, found[name])


def test_turning_images_draws_numbers_of_its_own():
    images = static(24)
    plain, upturned, turned = (batch(images, shift=2, **c) for c in ({}, {"flip_vertical": True}, {"rotation": 30}))
    for name in ("labels", "moves"):
        assert plain[name].tolist() == upturned[name].tolist() == turned[name].tolist()
    same, mirrored = (
        (upturned["images"] == a).all(axis=(1, 2, 3)) for a in (plain["images"], plain["images"][:, ::-1])
    )
    assert (same ^ mirrored).all() and 0 < same.sum() < 12
    assert (turned["images"] != plain["images"]).any(axis=(1, 2, 3)).all()


def test_alternate_flips_mirror_each_image_in_every_other_epoch():
    first, second = (batch(static(12), step=step, alternate_flips=True) for step in (0, 1))
    flips = [found["moves"][:, 2][np.argsort(found["labels"])] for found in (first, second)]
    assert (flips[0] ^ flips[1]).all() and flips[0].sum() == 6


def test_frozen_stages_stay_and_small_images_come_first(noise, monkeypatch):
    model, sizes = kr.ResNetV1(8, input_shape=(8, 8, 3), classes=3), []
    before, stages = {weight.path: weight.numpy() for weight in model.weights}, type(model.chain).stages
    monkeypatch.setattr(type(model.chain), "stages", lambda s, x, *a: sizes.append(x.shape[1]) or stages(s, x, *a))
    kr.train(noise, model, recipe=kr.Recipe(epochs=1, batch_size=8, frozen_stages=2, sizes=(0.5, 0.75, 1)))
    moved = {weight.path[:6] for weight in model.weights if (weight.numpy() != before[weight.path]).any()}
    assert (moved, sizes[:3], model.frozen) == ({"normal", "stage2", "stage3", "classi"}, [4, 6, 8], [])
    assert outputs(model, static(2)).shape == (2, 3)


@pytest.mark.parametrize(("side", "images", "shrinks"), [(32, 50_000, True), (32, 1000, False), (8, 50_000, False)])
def test_fast_has_small_images_first_only_where_that_pays(side, images, shrinks):
    recipe = plan.choose_recipe(plan.Request(None, {}), kr.recipes.Outline((side, side, 3), "cifar"), False, images)
    assert (recipe.sizes[0] < 1, recipe.sizes[-1]) == (shrinks, 1)


def test_the_test_split_is_scored_in_part_before_the_last_epoch(noise, monkeypatch):
    counts, score = [], scoring.Scorer.score
    monkeypatch.setattr(loop, "GLANCE", 4)
    monkeypatch.setattr(
        scoring.Scorer, "score", lambda *a, **k: counts.append((found := score(*a, **k))["images"]) or found
    )
    kr.train(noise, "resnet8", epochs=2)
    assert counts[:2] == [4, 13]


def test_class_folders_can_be_read_as_several_labels():
    data = kr.load_data(photo_folder(Path("photos"), {"green": 1, "red": 2}), task="multilabel")
    assert data.split().labels.tolist() == [[1, 0], [0, 1], [0, 1]]
