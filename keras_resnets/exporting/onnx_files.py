"""Writing an ONNX file: converting, quantising, and finishing it with its card."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
import tf2onnx

from keras_resnets._backend.hardware import give_back_freed_memory
from keras_resnets._backend.swapping import swapping
from keras_resnets._backend.tensors import Tensor
from keras_resnets.errors import UsageError
from keras_resnets.exporting.resizing import transformed
from keras_resnets.exporting.rounding import rounded
from keras_resnets.exporting.schemes import Node, Scheme, float_nodes
from keras_resnets.exporting.served import UNFAMILIAR, Served, Values

_OPSET, _OPSET_TO_RESIZE = 17, 18
_RESIZE_MODES: dict[str, dict[str, Any]] = {
    "bicubic": {"mode": "cubic", "cubic_coeff_a": -0.5},
    "bilinear": {"mode": "linear"},
}


def write(served: Served, path: Path, scheme: Scheme | None = None, images: np.ndarray | None = None) -> None:
    if served.resizes and served.card.transform.interpolation not in _RESIZE_MODES:
        raise UsageError(f"ONNX cannot resize by the {served.card.transform.interpolation} filter of this model.")
    values = served.values() if scheme is None or images is None else rounded(served, scheme, images)
    onnx.save(_converted(served, values), path)
    give_back_freed_memory()
    if scheme and images is not None:
        _quantise(path, scheme, images)
        give_back_freed_memory()


def finish(served: Served, path: Path, threshold: float | None) -> None:
    model = onnx.load(path)
    graph = model.graph
    if threshold is not None:
        del graph.output[2:]
        (comparison,) = (node for node in graph.node if node.op_type == "Greater" and UNFAMILIAR in node.name)
        (constant,) = (tensor for tensor in graph.initializer if tensor.name == comparison.input[1])
        constant.CopyFrom(onnx.numpy_helper.from_array(np.float32(threshold), constant.name))
    if served.resizes:
        _resize_first(model, served)
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in served.described.items()})
    onnx.save(model, path)


def _converted(served: Served, values: Values) -> Any:
    """tf2onnx copies a graph and its constants dozens of times, so the large kernels join it only afterwards."""
    large = {f"kernel{number}": pair for number, pair in enumerate(values) if pair[0].ndim == 4}
    small = [pair for pair in values if pair[0].ndim != 4]

    @tf.function(autograph=False)
    def serve(images: Tensor, *kernels: Tensor) -> dict[str, Tensor]:
        with swapping(_as_onnx_has_it):
            return served(images, [*small, *zip((variable for variable, _ in large.values()), kernels, strict=True)])

    signature = [tf.TensorSpec(served.input_shape, name="images")]
    signature += [tf.TensorSpec(kernel.shape, name=name) for name, (_, kernel) in large.items()]
    model, _ = tf2onnx.convert.from_function(serve, signature, opset=_OPSET_TO_RESIZE if served.resizes else _OPSET)
    graph = model.graph
    del graph.input[1:]
    captures = {inner.name: outer.numpy() for outer, inner in serve.get_concrete_function(*signature).graph.captures}
    # ONNX lays a kernel out in another order, for which the converter has put in a node.
    for node in [node for node in graph.node if node.op_type == "Transpose" and node.input[0] in large]:
        kernel = large[node.input[0]][1].transpose(node.attribute[0].ints)
        graph.initializer.append(onnx.numpy_helper.from_array(kernel, node.output[0]))
        graph.node.remove(node)
    wanted = {name for node in graph.node for name in node.input} - {tensor.name for tensor in graph.initializer}
    for name, array in ({name: kernel for name, (_, kernel) in large.items()} | captures).items():
        if name in wanted:
            graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def _as_onnx_has_it(op: tf.Operation) -> Sequence[Tensor] | None:
    """GELU's and ELU's ops."""
    others = {"Erfc": lambda x: 1 - tf.math.erf(x), "Expm1": lambda x: tf.exp(x) - 1}
    return [others[op.type](*op.inputs)] if op.type in others else None


def _quantise(path: Path, scheme: Scheme, images: np.ndarray) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = ({"images": image[None].astype(np.float32)} for image in images)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.batches, None)

    with tempfile.TemporaryDirectory() as scratch:
        prepared = Path(scratch, "prepared.onnx")
        quantization.quant_pre_process(path, prepared, skip_symbolic_shape=True)
        nodes = [Node(n.name, [*n.input], [*n.output], n.op_type == "Conv") for n in onnx.load(prepared).graph.node]
        give_back_freed_memory()
        quantization.quantize_static(
            prepared,
            path,
            Reader(),
            per_channel=True,
            reduce_range=True,  # to 7 bits. On CPUs without VNNI, sums of products with 8-bit weights saturate
            activation_type=quantization.QuantType.QUInt8,
            op_types_to_quantize=["Conv", "Relu", "Add", "MaxPool", "AveragePool", "Pad"],
            nodes_to_exclude=float_nodes(nodes, scheme),
        )


def _resize_first(model: Any, served: Served) -> None:
    """Put the transform before the graph. The converter leaves TensorFlow's resizing op, for us to replace."""
    transform = served.card.transform
    signature = [tf.TensorSpec((None, None, None, served.input_shape[3]), tf.uint8, name="images")]
    function = tf.function(lambda images: {"pixels": transformed(images, transform)}, autograph=False)
    front, _ = tf2onnx.convert.from_function(function, signature, opset=_OPSET_TO_RESIZE)
    graph = onnx.compose.add_prefix_graph(front.graph, "resize/", rename_inputs=False)
    for node in model.graph.node:
        node.input[:] = [graph.output[0].name if name == "images" else name for name in node.input]
    nodes = []
    for node in graph.node:
        if node.op_type == "ScaleAndTranslate":
            options = {"axes": (1, 2), "antialias": 1, "exclude_outside": 1, **_RESIZE_MODES[transform.interpolation]}
            nodes += [
                onnx.helper.make_node("Cast", [node.input[1]], ["resize/size"], to=onnx.TensorProto.INT64),
                onnx.helper.make_node("Resize", ["images", "", "", "resize/size"], ["resize/uint8"], **options),
                onnx.helper.make_node("Cast", ["resize/uint8"], node.output, to=onnx.TensorProto.FLOAT),
            ]
        else:
            nodes.append(node)
    nodes += model.graph.node
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    used = {name for node in nodes for name in node.input}
    model.graph.initializer.extend(tensor for tensor in graph.initializer if tensor.name in used)
    model.graph.input[0].CopyFrom(graph.input[0])
    for dimension, name in zip(model.graph.input[0].type.tensor_type.shape.dim[1:], ("height", "width"), strict=False):
        dimension.dim_param = name
