import csv
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import scenes, static
from sklearn.decomposition import PCA

import keras_resnets as kr
from keras_resnets.unfamiliar import Detector

NOISE = static(20)[..., :1]


def flags(model, images):
    return [row.get("unfamiliar") for row in kr.predict(model, images)]


def test_the_distance_is_what_pca_leaves_over_and_a_twentieth_pass_the_threshold():
    random = np.random.default_rng(0)
    features = np.float32(
        random.normal(size=(6000, 10)) @ random.normal(size=(10, 40)) + random.normal(size=(6000, 40))
    )
    detector = Detector.from_json(Detector.fit(features[:200], features[200:2000], "").to_json())
    standard = (features - detector.mean) / detector.std
    pca = PCA(10).fit(standard[:200])
    expected = np.square(standard - pca.inverse_transform(pca.transform(standard))).mean(axis=1)
    np.testing.assert_allclose(detector.distances(features)[:, 0], expected, rtol=0.01)
    assert np.mean(expected[2000:] > detector.threshold) == pytest.approx(0.05, abs=0.015)


def test_predict_flags_what_is_unlike_the_training_images(digits_run, digits, command):
    assert all(flags(digits_run.folder, NOISE))
    assert np.mean(flags(digits_run.model, digits[0].astype(np.uint8))) < 0.12
    keras.utils.save_img("noise.png", NOISE[0])
    for _ in range(2):
        assert "noise.png (unfamiliar)" in command("predict", digits_run.folder, "noise.png", "--csv", "out.csv")[1]
    assert next(csv.DictReader(Path("out.csv").read_text("utf-8-sig").splitlines()))["unfamiliar"] == "1"
    assert len(digits_run.model.outputs) == 1


@pytest.mark.parametrize(
    ("name", "int8"), [("a.onnx", None), ("a.onnx", "digits"), ("a.tflite", "digits"), ("saved", None)]
)
def test_an_export_gives_the_same_flag(digits_run, digits, name, int8):
    images = np.concatenate([digits[0].astype(np.uint8), NOISE])
    path = kr.export(digits_run.model, name, int8=int8).path
    if path.is_dir():
        loaded = tf.saved_model.load(path)
        found = loaded.serve_all(np.float32(images))["unfamiliar"][:, 0]
    else:
        found = flags(path, images)
    assert np.mean(np.equal(found, flags(digits_run.model, images))) >= (0.97 if int8 else 1)


def test_other_weights_give_no_flag(digits_run, digits):
    model = kr.load_model(digits_run.folder)
    model.save_weights("copy.weights.h5")
    assert all(flags("copy.weights.h5", NOISE))
    assert flags(kr.analysis.delete_units(model, [1]), NOISE[:1]) == [None]
    assert all(flags(model, NOISE))
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.train_on_batch(digits[0][:8], digits[1][:8])
    assert flags(model, NOISE[:1]) == flags(kr.ResNetV1(8), static(1, 32)) == [None]


def test_a_users_regression_has_the_flag_and_the_test_split_has_no_part_in_it():
    def trained(test):
        keras.utils.set_random_seed(0)
        body = [keras.layers.Rescaling(1 / 128, -1), keras.layers.Conv2D(16, 3, activation="relu")]
        ending = [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(1)]
        model = keras.Sequential([keras.Input((16, 16, 3)), *body, *ending])
        data = (scenes(60, 16), np.arange(60.0)), (test, np.arange(10.0))
        return kr.train(data, model, task="regression", epochs=1, out=f"run{test.sum()}")

    one, other = trained(scenes(10, 16, seed=1)), trained(static(10, 16))
    assert all(flags(other.folder, static(5, 16, seed=1)))
    detectors = [kr.nets.net.net_of(run.model).detector.threshold for run in (one, other)]
    assert detectors[0] == pytest.approx(detectors[1])


def test_a_few_images_give_no_more_false_alarms():
    random = np.random.default_rng(0)
    draws = np.float32(random.normal(size=(200, 30, 40)))
    detectors = [Detector.fit(draw[:6], draw[6:10], "") for draw in draws]
    alarms = [one.distances(draw[10:]) > one.threshold for one, draw in zip(detectors, draws, strict=True)]
    assert 0.02 < np.mean(alarms) < 0.07
