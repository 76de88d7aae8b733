import importlib.util
import json

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import outputs, pictures, python, scramble, static

import keras_resnets as kr
from keras_resnets.exporting import exporter, formats
from keras_resnets.exporting.rounding import rounded
from keras_resnets.exporting.schemes import Scheme
from keras_resnets.exporting.served import Served
from keras_resnets.nets import folding
from keras_resnets.nets.net import net_of

BY_SUFFIX = {kind.suffix: kind for name, kind in formats.FORMATS.items() if name != "timm"}
VARIANTS = {
    "option A": {"shortcut": "dropout", "stochastic_depth": 0.3},
    "v2": {"placement": "full_preact", "stem": "imagenet", "shortcut": "exclusive_gate", "downsample": "projection"},
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("suffix", BY_SUFFIX)
def test_each_format_gives_the_originals_outputs(tmp_path, suffix, variant):
    model = scramble(kr.ResNetV1(8, input_shape=(33, 36, 3), classes=3, **VARIANTS[variant]))
    model.class_names = ["a", "b", "c"]
    result = kr.export(model, f"out/model{suffix}")
    run = BY_SUFFIX[suffix].load(result.path)
    for count in (1, 3):
        np.testing.assert_allclose(run(images := pictures(count, 33, 36, 3))[0], outputs(model, images), atol=1e-4)
    card = json.loads(result.card.read_text())
    assert (card["class_names"], card["transform"]["size"]) == (["a", "b", "c"], [33, 36])
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [f"model{suffix}", f"model{suffix}.json"]


@pytest.mark.heavy
def test_a_keras_export_opens_without_this_package_and_has_no_bn(digits_run, digits):
    kr.export(digits_run.folder, "stock.keras")
    np.save("images.npy", digits[0])
    code = """
import sys, keras, numpy as np
sys.modules["keras_resnets"] = None
model = keras.saving.load_model("stock.keras")
assert not any(isinstance(layer, keras.layers.BatchNormalization) for layer in model.layers)
np.save("found.npy", model(np.load("images.npy")))
"""
    python(code)
    np.testing.assert_allclose(np.load("found.npy"), outputs(digits_run.model, digits[0]), atol=1e-4)


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
def test_int8_is_smaller_and_as_accurate(digits_run, digits, suffix):
    result = kr.export(digits_run.model, f"small{suffix}", int8="digits")
    path = result.path
    assert result.evaluation.accuracy == kr.evaluate(path, "digits").accuracy
    assert f"the original's is {digits_run.accuracy:.2%}" in str(result)
    assert path.stat().st_size < 2 * digits_run.model.count_params()
    found = BY_SUFFIX[suffix].load(path)(digits[0].astype("float32"))[0]
    assert np.mean(found.argmax(axis=1) == digits[1]) > 0.95
    if suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"]) == list("0123456789")
        names = [value.name for value in (*session.get_inputs(), *session.get_outputs())]
        assert names == ["images", "outputs", "unfamiliar"]


def test_an_export_that_differs_is_not_written(tmp_path, monkeypatch):
    model, fold = scramble(kr.ResNetV1(8)), folding.fold
    monkeypatch.setattr(folding, "fold", lambda chain, *options: fold(chain.edited((), [1]), *options))
    with pytest.raises(kr.UsageError, match="not written"):
        kr.export(model, "wrong.keras")
    assert not list(tmp_path.iterdir())


def test_an_export_replaces_only_an_export(tmp_path):
    model = kr.ResNetV1(8)
    model.save("mine.keras")
    for precious in ("mine.keras", tmp_path):
        with pytest.raises(kr.UsageError, match="not replaced"):
            kr.export(model, precious)
    assert [kr.export(model, "served").path.name for _ in range(2)] == ["served"] * 2


def test_a_missing_exporter_names_its_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(kr.UsageError, match=r'pip install "\.\[onnx\]"'):
        kr.export("resnet8", "a.onnx")


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
def test_an_int8_regression_keeps_numbers_that_vary_little(suffix, monkeypatch):
    light = np.linspace(0, 1, 40)
    data = (static(40) // 5 + 200 * light[:, None, None, None]).astype("uint8"), 2000 + 10 * light
    run = kr.train(data, {"depth": 5, "unit": "single"}, task="regression", epochs=3)
    result = kr.export(run.model, f"years{suffix}", int8=data)
    assert result.evaluation.METRICS[0].name == "mae"
    assert "classes" not in str(result)
    assert "the median" in " ".join(result.evaluation.remarks())
    found, expected = ([row["values"] for row in kr.predict(one, data[0])] for one in (f"years{suffix}", run.model))
    np.testing.assert_allclose(found, expected, atol=0.1 * np.std(expected))
    monkeypatch.setattr(exporter, "INT8_TOLERANCE", 1e-4)
    run.model.chain.classifier.bias.assign([0.0])
    with pytest.raises(kr.UsageError, match="of their spread"):
        kr.export(run.model, f"years{suffix}", int8=data)


@pytest.mark.heavy
def test_a_sensitive_model_keeps_its_first_convs_in_float(digits_run, monkeypatch):
    monkeypatch.setattr(exporter, "INT8_GOOD", 0)
    result = kr.export(digits_run.model, "careful.onnx", int8="digits")
    kernels = [tensor.data_type for tensor in onnx.load(result.path).graph.initializer if len(tensor.dims) == 4]
    assert (kernels.count(onnx.TensorProto.INT8), "50%" in result.scheme) == (10, True)  # of 19


def test_the_bias_takes_up_the_mean_error_of_rounding():
    conv = keras.layers.Conv2D(6, 3, groups=2)
    model = keras.Sequential([keras.Input((12, 12, 4)), conv, keras.layers.GlobalAveragePooling2D()])
    images = np.broadcast_to(pictures(9, 1, 1, 4), (9, 12, 12, 4))
    net = net_of(model)
    served = Served(net, net.for_inference(), None, {})
    values = rounded(served, Scheme(3, 0), images)
    assert len(np.unique(values[0][1][..., 0])) <= 9
    sums = np.sum(values[0][1] - conv.kernel, axis=(0, 1)) / np.abs(conv.kernel).max(axis=(0, 1, 2)) * 4
    assert np.abs(sums).max() <= 0.5
    errors = served(keras.ops.array(images), values)["outputs"] - model(images)
    assert np.abs(np.mean(errors, axis=0)).max() < 1e-3 < np.abs(errors).max()
