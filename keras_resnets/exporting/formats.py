"""How each format is written and run."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np

from keras_resnets.exporting.schemes import Scheme, schemes_of
from keras_resnets.exporting.served import Served
from keras_resnets.inference.runtimes import RUNTIMES
from keras_resnets.nets.model import require_ours
from keras_resnets.weights import timm_folder
from keras_resnets.zoo.builders import from_pretrained

Runner = Callable[[np.ndarray], list[np.ndarray]]  # from pixels to all the outputs


class Format(NamedTuple):
    """Attributes:
    write: Writes a draft. With `schemes` to choose from, it also takes one of them and images to calibrate on.
    finish: Gives a draft its metadata and its threshold for unfamiliar images.
    """

    runtime: str
    write: Callable[..., None]
    load: Callable[[Path], Runner]
    finish: Callable[[Served, Path, float | None], None] | None = None
    schemes: tuple[Scheme, ...] = ()
    extra: str | None = None
    modules: tuple[str, ...] = ()
    needs_stock_layers: bool = False
    runs_quantised_layers: bool = True  # those of Keras' own `quantize`
    can_resize: bool = False
    suffix: str = ""  # a folder has none
    needs_tensorflow: bool = True


def _of(module: str, function: str) -> Callable[..., None]:
    """A function of a module that needs TensorFlow or an extra, which is imported only as it is called."""
    return lambda *arguments: getattr(import_module(f"{__package__}.{module}"), function)(*arguments)


def _load_file(path: Path) -> Runner:
    return RUNTIMES[path.suffix].open(path.read_bytes()).run


def _load_keras(path: Path) -> Runner:
    model = keras.saving.load_model(path)
    return lambda images: [model.predict_on_batch(images)]


def _load_saved_model(path: Path) -> Runner:
    import tensorflow as tf

    loaded = tf.saved_model.load(path)
    return lambda images: [output.numpy() for output in tf.nest.flatten(loaded.serve_all(images))]


def _load_timm(path: Path) -> Runner:
    chain = from_pretrained(path).chain
    return lambda images: [keras.ops.convert_to_numpy(chain(keras.ops.array(images), training=False))]


# Unless one is named, the first with a path's suffix is taken.
FORMATS = {
    "onnx": Format(
        "ONNX Runtime",
        _of("onnx_files", "write"),
        _load_file,
        _of("onnx_files", "finish"),
        schemes_of(bits=7),
        "onnx",
        ("tf2onnx", "onnx", "onnxruntime"),
        can_resize=True,
        suffix=".onnx",
    ),
    "litert": Format(
        "LiteRT",
        _of("litert_files", "write"),
        _load_file,
        _of("litert_files", "finish"),
        schemes_of(bits=8),
        "litert",
        ("ai_edge_litert",),
        runs_quantised_layers=False,
        suffix=".tflite",
    ),
    "keras": Format(
        "Keras",
        lambda served, path: served.as_keras_model().save(path),
        _load_keras,
        needs_stock_layers=True,
        suffix=".keras",
        needs_tensorflow=False,
    ),
    "savedmodel": Format("TensorFlow", _of("saved_models", "write"), _load_saved_model, needs_stock_layers=True),
    "timm": Format(
        "our reader of timm's folders",
        lambda served, path: timm_folder.write(require_ours(served.net.model), path),
        _load_timm,
        needs_tensorflow=False,
    ),
}
