"""How each format is written and run."""

import json
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_resnets._backend.hardware import give_back_freed_memory
from keras_resnets.inference.runtimes import RUNTIMES
from keras_resnets.nets.model import require_ours
from keras_resnets.weights import timm_folder
from keras_resnets.zoo.builders import from_pretrained

Runner = Callable[[np.ndarray], np.ndarray]

_KEPT_FLOAT = re.compile("classifier|_se_|_eca_")


class Order(NamedTuple):
    model: keras.Model  # of stock layers, with an input called "images", unless the format wants the original
    path: Path
    card: dict[str, Any]
    calibration: np.ndarray | None  # images, for int8


class Format(NamedTuple):
    runtime: str
    write: Callable[[Order], None]
    load: Callable[[Path], Runner]
    extra: str | None = None
    modules: tuple[str, ...] = ()
    has_int8: bool = False
    needs_stock_layers: bool = False
    runs_quantised_layers: bool = True  # those of Keras' own `quantize`
    is_folded: bool = True
    suffix: str = ""  # a folder has none
    needs_tensorflow: bool = True


def _export(order: Order, kind: str, **options: Any) -> None:
    model, signature = order.model, [keras.InputSpec("float32", order.model.input_shape, name="images")]
    size = order.card["transform"]["size"]
    model(np.zeros((1, *size, model.input_shape[3]), "float32"))  # Keras exports only a model that has been called
    model.export(str(order.path), kind, verbose=False, input_signature=signature, **options)


def _write_onnx(order: Order) -> None:
    _write_float_onnx(order)
    give_back_freed_memory()
    if order.calibration is not None:
        _quantise_onnx(order.path, order.calibration)
        give_back_freed_memory()


def _write_float_onnx(order: Order) -> None:
    import onnx

    graph = _onnx_graph(order.model)
    generated = graph.graph.output[0].name
    for node in graph.graph.node:
        node.output[:] = ["outputs" if name == generated else name for name in node.output]
    graph.graph.output[0].name = "outputs"
    for value in (graph.graph.input[0], graph.graph.output[0]):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in order.card.items()})
    onnx.save(graph, order.path)


def _onnx_graph(model: keras.Model) -> Any:
    """tf2onnx copies a graph and its constants dozens of times, so the large kernels join it only afterwards."""
    import onnx
    import tensorflow as tf
    import tf2onnx

    large = {f"kernel{number}": weight for number, weight in enumerate(model.weights) if weight.ndim == 4}
    small = [(weight, weight.numpy()) for weight in model.weights if weight.ndim != 4]

    @tf.function(autograph=False)
    def serve(images: Any, *kernels: Any) -> Any:
        with keras.StatelessScope([*small, *zip(large.values(), kernels, strict=True)]):
            return model(images, training=False)

    signature = [tf.TensorSpec(model.input_shape, name="images")]
    signature += [tf.TensorSpec(weight.shape, name=name) for name, weight in large.items()]
    result, _ = tf2onnx.convert.from_function(serve, signature, opset=17)
    graph = result.graph
    del graph.input[1:]
    captures = {inner.name: outer for outer, inner in serve.get_concrete_function(*signature).graph.captures}
    # ONNX lays a kernel out in another order, for which the converter has put in a node.
    layouts = [node for node in graph.node if node.op_type == "Transpose" and node.input[0] in large]
    for node in layouts:
        kernel = large[node.input[0]].numpy().transpose(node.attribute[0].ints)
        graph.initializer.append(onnx.numpy_helper.from_array(kernel, node.output[0]))
        graph.node.remove(node)
    wanted = {name for node in graph.node for name in node.input} - {tensor.name for tensor in graph.initializer}
    for name, tensor in (large | captures).items():
        if name in wanted:
            graph.initializer.append(onnx.numpy_helper.from_array(tensor.numpy(), name))
    return result


def _quantise_onnx(path: Path, images: np.ndarray) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = ({"images": image[None].astype(np.float32)} for image in images)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.batches, None)

    with tempfile.TemporaryDirectory() as scratch:
        prepared = Path(scratch, "prepared.onnx")
        quantization.quant_pre_process(path, prepared, skip_symbolic_shape=True)
        floats = _float_nodes(prepared)
        give_back_freed_memory()
        quantization.quantize_static(
            prepared,
            path,
            Reader(),
            per_channel=True,
            reduce_range=True,  # on CPUs without VNNI, sums of products with full 8-bit weights saturate
            activation_type=quantization.QuantType.QUInt8,
            # The classifier and attention stay float: they cost nothing, and rounding them makes ties.
            op_types_to_quantize=["Conv", "Relu", "Add", "MaxPool", "AveragePool", "Pad"],
            nodes_to_exclude=floats,
        )


def _float_nodes(path: Path) -> list[str]:
    import onnx

    return [node.name for node in onnx.load(path).graph.node if _KEPT_FLOAT.search(node.name)]


def _write_litert(order: Order) -> None:
    import tensorflow as tf

    options: dict[str, Any] = {"target_spec": {"supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS]}}
    if (images := order.calibration) is not None:
        options["optimizations"] = [tf.lite.Optimize.DEFAULT]
        options["representative_dataset"] = lambda: ([image[None].astype(np.float32)] for image in images)
    _export(order, "litert", **options)


def _load_file(path: Path) -> Runner:
    return RUNTIMES[path.suffix].open(path).run


def _load_saved_model(path: Path) -> Runner:
    import tensorflow as tf

    loaded = tf.saved_model.load(path)
    return lambda images: loaded.serve(images).numpy()


def _load_timm(path: Path) -> Runner:
    chain = from_pretrained(path).chain
    return lambda images: keras.ops.convert_to_numpy(chain(keras.ops.array(images), training=False))


# Unless one is named, the first with a path's suffix is taken.
FORMATS = {
    "onnx": Format(
        "ONNX Runtime",
        _write_onnx,
        _load_file,
        "onnx",
        ("tf2onnx", "onnx", "onnxruntime"),
        has_int8=True,
        suffix=".onnx",
    ),
    "litert": Format(
        "LiteRT",
        _write_litert,
        _load_file,
        "litert",
        ("ai_edge_litert",),
        has_int8=True,
        runs_quantised_layers=False,
        suffix=".tflite",
    ),
    "keras": Format(
        "Keras",
        lambda order: order.model.save(order.path),
        lambda path: keras.saving.load_model(path).predict_on_batch,
        needs_stock_layers=True,
        suffix=".keras",
        needs_tensorflow=False,
    ),
    "savedmodel": Format(
        "TensorFlow", partial(_export, kind="tf_saved_model"), _load_saved_model, needs_stock_layers=True
    ),
    "timm": Format(
        "our reader of timm's folders",
        lambda order: timm_folder.write(require_ours(order.model), order.path),
        _load_timm,
        is_folded=False,
        needs_tensorflow=False,
    ),
}
