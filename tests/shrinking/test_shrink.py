import math
from pathlib import Path

import numpy as np
import pytest
from helpers import outputs, pictures, scramble

import keras_resnets as kr
from keras_resnets.shrinking import shrinker
from keras_resnets.shrinking.cuts import Cost, Cut, deletable


@pytest.fixture
def counted(monkeypatch):
    """In place of a clock, a net takes as long as it has branches times pixels."""

    def speed_up(original, shape, other, other_shape, seconds=0):
        def work(model, shape):
            branches = sum(unit.branch is not None for unit in model.chain.units)
            return branches * math.prod(shape) * model.architecture.input_scale**2

        return work(original, shape) / work(other, other_shape)

    monkeypatch.setattr(shrinker, "as_onnx", lambda model: model)
    monkeypatch.setattr(shrinker, "speed_up", speed_up)


@pytest.mark.heavy
def test_a_shrunk_run_is_faster_as_good_and_continues(digits_run, counted, command):
    weights = digits_run.model.get_weights()
    result = kr.shrink(digits_run.model, "digits", faster=2, epochs=4, out="small")
    model = kr.load_model("small")
    assert (result.faster >= 2, model.input_shape) == (True, digits_run.model.input_shape)
    assert result.evaluation.accuracy == result.run.accuracy > 0.95
    assert result.evaluation.against["score"] == digits_run.accuracy
    assert all(map(np.array_equal, weights, digits_run.model.get_weights()))
    status, printed, errors = command("shrink", digits_run.folder, "digits", "--epochs", 4, "--out", "small")
    assert (status, printed.strip(), "finished" in errors) == (0, str(result), True)
    for folder, faster in (("small", 3), (digits_run.folder, 2)):
        with pytest.raises(kr.UsageError, match="not shrunk to this speed"):
            kr.shrink(digits_run.model, "digits", faster=faster, out=folder)


def test_a_unit_that_adds_nothing_costs_least():
    model = scramble(kr.ResNetV1(14, input_shape=(12, 12, 3)))
    for weight in model.get_layer("stage2_unit2_bn2").trainable_weights:
        weight.assign(np.zeros(weight.shape))
    cost = Cost(model, pictures(100, 12, 12, 3), pictures(40, 12, 12, 3, seed=1))
    assert deletable(model) == [0, 1, 3, 5]
    assert cost(Cut((3,), 1)) == pytest.approx(cost(Cut((), 1)), rel=1e-3)
    assert cost(Cut((3,), 1)) < min(cost(cut) for cut in (Cut((0,), 1), Cut((1,), 1), Cut((3,), 0.5)))


@pytest.mark.parametrize("name", ["a.onnx", "a.tflite", "a.keras"])
def test_a_net_that_downscales_inside_saves_and_exports(name):
    model = scramble(kr.ResNetV1(14, input_shape=(24, 32, 3)))
    Cut((1,), 0.5).of(model).save("cut.keras")
    images = pictures(2, 24, 32, 3)
    halved = images.reshape(2, 12, 2, 16, 2, 3).mean(axis=(2, 4))
    expected = outputs(kr.analysis.delete_units(model, [1]).chain, halved)
    np.testing.assert_allclose(outputs(kr.load_model("cut.keras"), images), expected, atol=1e-5)
    assert kr.export("cut.keras", name).agreement == 1
    assert np.abs(outputs(kr.load_model("cut.keras"), images, training=True) - expected).max() > 0.01


def test_what_cannot_be_shrunk_is_refused(digits_run, counted):
    for model, faster, cause in ((digits_run.model, 1, "above 1"), (kr.ResNetV1(8), 2, "a trained model")):
        with pytest.raises(kr.UsageError, match=cause):
            kr.shrink(model, "digits", faster=faster)
    assert not list(Path().iterdir())
