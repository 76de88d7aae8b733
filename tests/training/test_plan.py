"""A run is decided, and compared with a stored one, before anything is changed."""

import signal
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import outputs, photo_folder, static
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

import keras_resnets as kr
from keras_resnets.tasks import REGRESSION
from keras_resnets.training import models, plan, sharding

IMAGES = static(40)
HEIGHTS = IMAGES, 1000 + 10.0 * np.arange(40)


def interrupt(*arguments):
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("error", "options"),
    [
        (kr.UsageError, {"out": "taken"}),
        (kr.UsageError, {"resize": "stretch"}),
        (kr.UsageError, {"out": "damaged"}),
        (KeyboardInterrupt, {"out": "stopped", "callbacks": [keras.callbacks.LambdaCallback(on_epoch_end=interrupt)]}),
    ],
)
def test_a_call_that_does_not_finish_leaves_the_model_as_it_was(error, options):
    def new():
        return kr.ResNetV1(5, unit="single", input_shape=(8, 8, 3), classes=1, classifier_activation=None)

    if options.get("out") in ("taken", "damaged"):
        kr.train(HEIGHTS, new(), task="regression", epochs=2, seed=int(options["out"] == "taken"), out=options["out"])
        Path(options["out"], "checkpoint.safetensors").write_text("damaged")
    model = new()
    before, card = outputs(model, IMAGES), model.card.to_json()
    with pytest.raises(error):
        kr.train(HEIGHTS, model, task="regression", epochs=2, **options)
    np.testing.assert_array_equal(outputs(model, IMAGES), before)
    assert model.card.to_json() == card
    assert not Path("runs").exists()


@keras.saving.register_keras_serializable("tests")
class Gain(keras.Layer):
    gain = 1.0

    def call(self, x):
        return x * Gain.gain


def net(scale=255.0, skip=True, trained_bias=0.0):
    images = keras.Input((8, 8, 3))
    x = layers.Conv2D(4, 3, activation="relu")(Gain()(images / scale))
    y = (conv := layers.Conv2D(4, 1))(x)
    conv.bias.assign(trained_bias * np.arange(4.0))
    return keras.Model(images, layers.Dense(2, "softmax")(layers.GlobalAveragePooling2D()(y + (x if skip else y))))


def test_any_difference_in_what_a_model_computes_makes_another_run(monkeypatch, capsys):
    data = IMAGES, np.arange(40) % 2
    kr.train(data, net(), epochs=1, out="run")
    kr.train(data, net(), epochs=1, out="run")  # with other random weights
    assert "holds this run, which has already finished" in capsys.readouterr().err
    for model in (net(scale=127.5), net(skip=False), net(trained_bias=0.1)):
        with pytest.raises(kr.UsageError, match="another --out"):
            kr.train(data, model, epochs=1, out="run")
    monkeypatch.setattr(Gain, "gain", 2.0)
    with pytest.raises(kr.UsageError, match="computes something else"):
        kr.train(data, net(), epochs=1, out="run")


def test_another_mean_or_other_groups_make_another_run():
    data, keywords = (IMAGES, np.arange(40) % 2), {"depth": 5, "unit": "single"}
    kr.train(data, keywords | {"mean": 0.5}, epochs=1, out="run")
    for mean, group in ((0.4, None), (0.5, np.arange(40) // 4)):
        with pytest.raises(kr.UsageError, match="another --out"):
            kr.train(data, keywords | {"mean": mean}, group=group, epochs=1, out="run")


def test_extending_a_run_keeps_what_its_callbacks_have_saved():
    data = IMAGES, np.arange(40) % 2

    def spoil(epoch, logs):  # so that the best epoch is one of the first two
        model.layers[-1].bias.assign([9.0 * (epoch >= 1), 0])

    for epochs in (2, 4):
        model = net()
        best = keras.callbacks.ModelCheckpoint("best.keras", save_best_only=True)
        callbacks = [best, keras.callbacks.CSVLogger("log.csv"), keras.callbacks.LambdaCallback(on_epoch_end=spoil)]
        run = kr.train(data, model, epochs=epochs, callbacks=callbacks[:: 1 if epochs == 2 else -1], out="run")
    losses = [row["val_loss"] for row in run.history]
    assert np.argmin(losses) < 2
    assert kr.evaluate("best.keras", data).loss < 1 < min(losses[2:])
    assert len(pd.read_csv("log.csv")) == 4


@pytest.mark.parametrize("name", ["fast", "paper", "finetune"])
@pytest.mark.parametrize("stem", ["cifar", "imagenet"])
def test_no_default_changes_a_number_to_predict(name, stem):
    outline = kr.recipes.Outline((64, 64, 3), stem)
    recipe = plan.choose_recipe(plan.Request(name, {}), outline, True, 9000, REGRESSION)
    assert (recipe.flip, recipe.shift, recipe.zoom, recipe.colour_noise, recipe.sizes) == (False, 0, None, 0, (1,))
    assert plan.choose_recipe(plan.Request(name, {"flip": True}), outline, True, 9000, REGRESSION).flip


@pytest.mark.parametrize("setting", ["zoom=1,inf", "zoom=1,1000", "drops=nan", "balance=inf", "shift=99999999999"])
def test_an_endless_setting_is_refused(setting):
    with pytest.raises(kr.UsageError, match=setting.partition("=")[0]):
        kr.Recipe(**kr.recipes.parse_changes([setting]))


def test_a_small_image_size_does_not_cost_photos_their_pretrained_weights():
    photos = kr.load_data(photo_folder(Path("photos"), size=(90, 70)))
    assert models.Profile.of(photos, 32).suits_imagenet_weights


def test_a_gpu_gets_one_image_size():
    outline, request = kr.recipes.Outline((32, 32, 3), "cifar"), plan.Request(None, {})
    sizes = [plan.choose_recipe(request, outline, False, 50_000, accelerated=gpu).sizes for gpu in (False, True)]
    assert sizes == [kr.recipes.SMALL_FIRST, (1,)]


@given(st.sampled_from([8, 16, 32, 128, 256]), st.integers(20, 10**6), st.integers(2, 64), st.booleans())
def test_each_device_gets_enough_images_for_batch_norm(usual, images, devices, can_use_fewer):
    batch_size, used = sharding.default_batch(usual, images, devices, can_use_fewer)
    assert batch_size % used == 0 and batch_size >= 16 * used
    assert used == devices or (can_use_fewer and 16 * (used + 1) > max(usual, images / 100))
    assert not can_use_fewer or batch_size <= max(usual, 16, images / 100)
    assert usual % (settled := sharding.devices_for(usual, devices, True)) == 0 and (
        settled == 1 or usual >= 16 * settled
    )


def test_a_model_is_not_saved_in_a_form_that_would_not_load():
    with pytest.raises(kr.UsageError, match="could not load"):
        kr.ResNetV1(8).save("net.h5")
    assert not Path("net.h5").exists()


@pytest.mark.parametrize("outputs_", [1, 2])
def test_a_logit_adjustment_takes_its_share_of_the_prior_out_of_the_answers(outputs_):
    """On images that say nothing, the best answer is the classes' shares to the power that is left."""
    model = keras.Sequential([keras.Input((8, 8, 3)), layers.Rescaling(0.0), layers.Flatten(), layers.Dense(outputs_)])
    data = (IMAGES, (np.arange(40) < 4).astype(int)), (static(2, seed=1), np.arange(2))
    recipe = kr.Recipe(steps=150, batch_size=40, learning_rate=0.5, momentum=0.5, logit_adjustment=0.5)
    (found,) = kr.predict(kr.train(data, model, recipe=recipe).model, IMAGES[0])
    assert found["probabilities"] == pytest.approx([0.75, 0.25], abs=0.01)


def test_only_imbalanced_classes_change_the_fine_tuning_recipe():
    outline, request = kr.recipes.Outline((64, 64, 3), "imagenet"), plan.Request(None, {})
    even, uneven = (plan.choose_recipe(request, outline, True, 900, imbalance=ratio) for ratio in (2, 30))
    assert (even.balance, even.logit_adjustment, uneven.balance, uneven.logit_adjustment) == (1, 0, 0, 0.7)


def test_a_users_model_is_known_by_its_layers_and_after_an_upgrade_of_keras_by_its_outputs(monkeypatch, capsys):
    def train(dropout=0.1, activation="relu"):
        body = [layers.Conv2D(4, 3, activation=activation), layers.GlobalAveragePooling2D(), layers.Dropout(dropout)]
        model = keras.Sequential([keras.Input((8, 8, 3)), layers.Rescaling(1 / 255), *body, layers.Dense(2)])
        return kr.train((IMAGES, np.arange(40) % 2), model, epochs=1, out="run")

    train()
    with pytest.raises(kr.UsageError, match="layers was"):
        train(dropout=0.2)
    config = layers.Dense.get_config
    monkeypatch.setattr(layers.Dense, "get_config", lambda layer: config(layer) | {"autocast": True})
    monkeypatch.setattr(keras, "__version__", "99.0")
    train()
    assert "already finished" in capsys.readouterr().err
    with pytest.raises(kr.UsageError, match="computes something else"):
        train(activation="tanh")
