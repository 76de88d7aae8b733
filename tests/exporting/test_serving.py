import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from helpers import pictures, python, scenes, scramble
from keras import layers
from PIL import Image

import keras_resnets as kr
from keras_resnets.exporting import formats

SIZES = [(33, 36), (47, 50), (50, 47), (40, 101), (31, 20), (217, 333)]


def showing_its_pixels(**transform):
    """A model whose outputs are its input."""
    model = keras.Sequential([keras.Input((33, 36, 3)), layers.Flatten()])
    net = kr.nets.net.net_of(model)
    net.card = net.card.transforming(**transform)
    return model


def encoded(pixels, kind="png", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("mode", "fraction", "interpolation"),
    [("crop", 0.875, "bicubic"), ("squash", 1, "bilinear"), ("pad", 0.9, "bicubic")],
)
def test_an_export_resizes_as_pillow_does(mode, fraction, interpolation):
    model = showing_its_pixels(mode=mode, crop_fraction=fraction, interpolation=interpolation)
    session = onnxruntime.InferenceSession(kr.export(model, "model.onnx", resize_inside=True).path)
    saved = tf.saved_model.load(kr.export(model, "saved").path)
    assert session.get_inputs()[0].shape == ["batch", "height", "width", 3]
    for size in SIZES:
        images = np.stack([np.asarray(Image.fromarray(scene).resize(size[::-1])) for scene in scenes(2)])
        expected = np.stack([model.transform(image).ravel() for image in images])
        np.testing.assert_allclose(session.run(None, {"images": images})[0], expected, atol=1)
        found = saved.signatures["serve_bytes"](image_bytes=tf.constant(list(map(encoded, images))))["outputs"]
        np.testing.assert_allclose(found, expected, atol=1)


def test_serve_bytes_turns_a_phones_photo_upright():
    model = showing_its_pixels(mode="squash")
    saved = tf.saved_model.load(kr.export(model, "saved").path)
    for orientation in range(1, 9):
        for endian in "<>":
            exif = Image.Exif()
            exif.endian, exif[0x0112] = endian, orientation
            photo = encoded(scenes(1)[0, :40], "jpeg", exif=exif.tobytes(), quality=95)
            expected = kr.images.reading.Reader(model.transform, 3)(photo).ravel()
            assert np.abs(saved.serve_bytes([photo])["outputs"][0] - expected).mean() < 2


def test_only_an_onnx_file_resizes_inside():
    with pytest.raises(kr.UsageError, match=r"needs an \.onnx"):
        kr.export("resnet8", "model.tflite", resize_inside=True)
    with pytest.raises(kr.UsageError, match="the hamming filter"):
        kr.export(showing_its_pixels(interpolation="hamming"), "model.onnx", resize_inside=True)


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
def test_a_loaded_export_answers_uploads_from_many_threads(digits_run, digits, suffix):
    result = kr.export(digits_run.model, f"digits{suffix}")
    result.card.unlink()  # the file has its own
    served = kr.load_model(result.path)
    assert served.class_names == list("0123456789")
    uploads = [encoded(image[..., 0].astype(np.uint8)) for image in digits[0]]
    expected = kr.predict(digits_run.model, uploads, top=1)
    with ThreadPoolExecutor(8) as pool:
        found = [row for (row,) in pool.map(lambda upload: kr.predict(served, upload, top=1), uploads)]
    assert found == [row | {"probabilities": pytest.approx(row["probabilities"], abs=1e-4)} for row in expected]
    (read := io.BytesIO(uploads[0])).read()
    mixed = kr.predict(served, [read, bytearray(uploads[0]), b"no image"], top=1)
    assert [row.get("classes") for row in mixed] == [found[0]["classes"]] * 2 + [None]
    with pytest.raises(kr.UsageError, match='mode "rb"'):
        kr.predict(served, io.StringIO("text"))
    with pytest.raises(kr.UsageError, match="can only predict"):
        kr.export(served, "again.onnx")


def test_a_tflite_file_has_its_labels_and_its_outputs_in_order(digits_run):
    path = kr.export(digits_run.model, "digits.tflite").path
    with zipfile.ZipFile(path) as packed:
        assert packed.read("outputs.txt").decode().split() == list("0123456789")
        seen = json.loads(packed.read("keras_resnets.json"))["seen"]
    assert (seen["digests"], seen["signatures"]) == ({"train": ""}, "")
    assert [one["shape"].tolist() for one in Interpreter(str(path)).get_output_details()] == [[1, 10], [1, 1]]


FORKING = """
import os, signal, sys, numpy as np, keras_resnets as kr

def in_a_worker(name, model):
    if not (child := os.fork()):
        signal.alarm(120)
        try:
            print(name, len(kr.predict(model, np.zeros((3, 32, 32, 3), np.uint8))), flush=True)
        except kr.UsageError as error:
            print(name, "refused" if "forked" in str(error) else error, flush=True)
        os._exit(0)
    os.waitpid(child, 0)

for name in ("model.onnx", "model.tflite"):
    served = kr.load_model(name)
    os.remove(name)
    in_a_worker(name, served)
print("keras" in sys.modules, flush=True)
import keras
in_a_worker("imported", "model.keras")
in_a_worker("loaded", kr.load_model("model.keras"))
"""


@pytest.mark.heavy
def test_a_forked_worker_answers_with_an_export_and_refuses_to_hang():
    kr.ResNetV1(8).save("model.keras")
    for name in ("model.onnx", "model.tflite"):
        kr.export("model.keras", name)
    assert python(FORKING).splitlines() == ["model.onnx 3", "model.tflite 3", "False", "imported 3", "loaded refused"]


def every_activation_and_norm():
    names = [
        name for name in dir(keras.activations) if name[0] != "_" and name not in ("get", "serialize", "deserialize")
    ]
    functions = {name: getattr(keras.activations, name) for name in names}
    functions["threshold"] = None  # which has arguments, so that no layer can name it
    made = {name: layers.Activation(function) for name, function in functions.items() if function}
    arguments = {
        "GroupNormalization": {"groups": 2},
        "Normalization": {"mean": 0.5, "variance": 2.0},
        "SpectralNormalization": {"layer": layers.Dense(8)},
    }
    for name in dir(layers):
        if name.endswith(("Normalization", "LU", "Softmax")):
            made[name] = getattr(layers, name)(**arguments.get(name, {}))
    return made


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
def test_each_activation_and_norm_exports_or_is_refused_by_name(suffix):
    """They all go into one model, from which the refused ones are taken out."""
    made, refused = every_activation_and_norm(), set()
    while True:
        images = keras.Input((4, 4, 3))
        x = layers.Conv2D(8, 1)(layers.Rescaling(1 / 40, -3)(images))
        ends = [layers.Flatten()(layer(x)) for name, layer in made.items() if name not in refused]
        model = scramble(keras.Model(images, layers.Concatenate()(ends)))
        try:
            path = kr.export(model, f"model{suffix}").path
            break
        except kr.UsageError as error:
            named = {name for name, layer in made.items() if repr(layer.name) in str(error).partition("It said")[0]}
            assert named, error
            assert all(name in str(error) for name in named)
            refused |= named
    assert refused <= {"sparsemax"}
    batch = pictures(3, 4, 4, 3)
    np.testing.assert_allclose(
        formats.RUNTIMES[suffix].open(path.read_bytes()).run(batch)[0], model(batch), atol=2e-3, rtol=1e-3
    )
