"""A user's own Keras model in train, evaluate, predict and export."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import assert_same_weights, outputs, photo_folder, python, scramble, static
from keras import layers

import keras_resnets as kr
from keras_resnets.training import loop


def backbone(**options):
    keras.utils.set_random_seed(1)
    return scramble(kr.ResNetV1(8, include_top=False, pooling="avg", **options))


def nested():
    head = [layers.Dense(64, "relu"), layers.Dropout(0.3), layers.Dense(3, "softmax")]
    return keras.Sequential([keras.Input((16, 20, 3)), layers.RandomFlip(), backbone(), *head])


def flat():
    base = backbone(input_shape=(16, 20, 3))
    return keras.Model(base.input, layers.Dense(3)(layers.BatchNormalization()(base.output)))


def stock():
    body = [layers.Rescaling(1 / 255), layers.Conv2D(8, 3, activation="relu"), layers.GlobalAveragePooling2D()]
    return keras.Sequential([*body, layers.Dense(3), layers.Softmax()])


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.conv, self.dense = layers.Conv2D(8, 3, activation="relu"), layers.Dense(3)

    def call(self, images):
        return self.dense(keras.ops.mean(self.conv(images / 255), axis=(1, 2)))


@pytest.mark.heavy
@pytest.mark.parametrize("make", [nested, flat, stock, Subclassed])
def test_it_trains_and_is_scored_predicted_and_exported_from_its_file(tmp_path, make):
    photos, model = photo_folder(tmp_path / "photos", dict.fromkeys(("red", "green", "blue"), 20)), make()
    run = kr.train(photos, model, epochs=25, batch_size=8, precision="float32", out="run")
    assert (run.model is model, model.class_names, run.accuracy) == (True, ["blue", "green", "red"], 1)
    (own,) = run.record["results"].values()
    for source in ("run", kr.export("run", "served.onnx").path, kr.export("run", "served.keras").path):
        result = kr.evaluate(source, photos)
        assert (result.images, result.loss) == pytest.approx((own["images"], own["loss"]), abs=1e-3)
        assert kr.predict(source, photos / "red/0.png")[0]["classes"][0] == "red"
    images = static(2, 20)[:, :16]
    np.testing.assert_allclose(
        outputs(keras.saving.load_model("run/model.keras"), images), outputs(model, images), 1e-5
    )
    with pytest.raises(kr.UsageError, match="made by ResNetV1"):
        kr.analyze("run", photos)


@pytest.mark.heavy
def test_a_stopped_run_continues_exactly_although_the_new_head_is_another(tmp_path, monkeypatch):
    photos, start, close = photo_folder(tmp_path / "photos"), nested(), loop.Loop._close_epoch
    start.save("start.keras")
    unbroken = kr.train(photos, "start.keras", epochs=4, precision="float32", out="unbroken")

    def stopping(self, number, started):
        close(self, number, started)
        if number == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop.Loop, "_close_epoch", stopping)
        kr.train(photos, start, epochs=4, precision="float32", out="run")
    again = nested()
    again.layers[-1].kernel.assign(again.layers[-1].kernel * 3)
    assert_same_weights(kr.train(photos, again, epochs=4, precision="float32", out="run").model, unbroken.model, 0)
    with pytest.raises(kr.UsageError, match="other settings"):
        kr.train(photos, flat(), epochs=4, precision="float32", out="run")


def test_the_head_trains_first_with_its_own_bn_and_the_backbones_stays_frozen(noise):
    base = backbone()
    model = keras.Sequential([base, layers.Dense(5), layers.BatchNormalization(), layers.Dense(3)])
    before = model.get_weights()
    kr.train(noise, model, recipe=kr.recipes.FINETUNE.replace(head_only=1.0, freeze_bn=True, epochs=2), image_size=8)
    changed = [not np.array_equal(a, b) for a, b in zip(before, model.get_weights(), strict=True)]
    assert not any(changed[: len(base.weights)])
    assert all(changed[len(base.weights) + 2 :])


def test_regularisers_and_constraints_count_as_in_keras_own_fit(noise):
    penalties = {"kernel_regularizer": keras.regularizers.L1(0.05), "activity_regularizer": keras.regularizers.L2(0.01)}
    head = layers.Dense(3, kernel_constraint=keras.constraints.MaxNorm(0.5), **penalties)
    model = keras.Sequential([keras.Input((8, 8, 3)), layers.Rescaling(1 / 255), layers.Flatten(), head])
    model.save("start.keras")
    recipe = kr.Recipe(steps=3, learning_rate=0.05, momentum=0, weight_decay=0, drops=(), flip=False)
    run = kr.train(noise, "start.keras", recipe=recipe, precision="float32")
    model.compile(keras.optimizers.SGD(0.05), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(*noise[0], batch_size=48, epochs=3, verbose=0)
    assert_same_weights(run.model, model)


@pytest.mark.parametrize(
    "join",
    [lambda base, head: keras.Sequential([base, head]), lambda base, head: keras.Model(base.input, head(base.output))],
)
def test_a_backbone_remembers_its_images_under_any_head(digits_run, join):
    base = kr.from_pretrained(digits_run.folder, include_top=False, pooling="avg")
    join(base, layers.Dense(10)).save("mine.keras")
    with pytest.raises(kr.UsageError, match="trained on all"):
        kr.evaluate(keras.saving.load_model("mine.keras"), kr.load_data("digits").only("train"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: layers.Dense(4)(layers.Flatten()(x)), "3 classes, and the model 4"),
        (lambda x: layers.Conv2D(3, 1)(x), "a number for each class"),
        (lambda x: [layers.Dense(3)(layers.Flatten()(x)) for _ in range(2)], "one output"),
        (lambda x: layers.Dense(3)(layers.Flatten()(layers.Lambda(lambda y: y / 2)(x))), "could not be loaded again"),
    ],
)
def test_a_model_that_cannot_serve_is_refused_before_training(noise, make, message):
    images = keras.Input((8, 8, 3))
    with pytest.raises(kr.UsageError, match=message):
        kr.train(noise, keras.Model(images, make(images)))


@pytest.mark.heavy
def test_an_export_is_scored_and_predicts_without_keras(digits_run, tmp_path):
    code = """
import json, sys, keras_resnets as kr
print(json.dumps([[kr.evaluate(name, "digits").accuracy, kr.predict(name, [[0] * 8] * 8)] for name in sys.argv[1:]]))
assert not {"keras", "tensorflow"} & sys.modules.keys()
"""
    paths = [kr.export(digits_run.model, name).path for name in ("a.onnx", "a.tflite")]
    (expected,) = kr.predict(digits_run.model, [[0] * 8] * 8)
    for accuracy, (row,) in json.loads(python(code, *paths)):
        assert accuracy == kr.evaluate(digits_run.model, "digits").accuracy
        assert (row["classes"], row["probabilities"]) == (
            expected["classes"],
            pytest.approx(expected["probabilities"], abs=1e-4),
        )
    (tmp_path / "a.tflite.json").unlink()
    assert kr.evaluate("a.tflite", "digits").accuracy == accuracy
    stored = shutil.copy(min(Path(__file__).parents[1].glob("stored/**/*.tflite")), "old.tflite")
    with pytest.raises(kr.UsageError, match="needs its metadata file"):
        kr.evaluate(stored, "digits")


def test_a_model_in_mixed_precision_and_with_constants_of_its_own_exports():
    body = [
        layers.Normalization(mean=120, variance=3000),
        layers.Conv2D(4, 3, dtype="mixed_bfloat16"),
        layers.Flatten(),
    ]
    model = keras.Sequential([keras.Input((8, 8, 3)), *body, layers.Dense(3, "softmax", dtype="mixed_bfloat16")])
    assert kr.export(model, "mixed.onnx").difference < 1e-5
    assert model.layers[-1].compute_dtype == "bfloat16"
