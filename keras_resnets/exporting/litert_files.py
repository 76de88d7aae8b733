"""Writing a LiteRT file: converting, quantising, and finishing it with its metadata."""

import json
import zipfile
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from keras_resnets.exporting import litert_metadata
from keras_resnets.exporting.rounding import rounded
from keras_resnets.exporting.schemes import Node, Scheme, float_nodes
from keras_resnets.exporting.served import OUTPUTS, UNFAMILIAR, Served, Values
from keras_resnets.inference.labels import output_names
from keras_resnets.inference.runtimes import PACKED_CARD

_OPS = schema.BuiltinOperator
_LARGE_DENSE = 2**18  # weights


def write(served: Served, path: Path, scheme: Scheme | None = None, images: np.ndarray | None = None) -> None:
    if scheme is None or images is None:
        path.write_bytes(_converter(served, served.values()).convert())
        return
    converter = _converter(served, rounded(served, scheme, images))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([image[None].astype(np.float32)] for image in images)
    # The debugger is the converter's public way to leave some nodes in float.
    debugger = tf.lite.experimental.QuantizationDebugger(converter=converter)
    debugger.options.denylisted_nodes = float_nodes(_nodes(debugger.calibrated_model), scheme)
    path.write_bytes(debugger.get_nondebug_quantized_model())


def finish(served: Served, path: Path, threshold: float | None) -> None:
    """Apps go by the order of the outputs, and read the labels from a zip archive at the file's end."""
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    graph, signature = model.subgraphs[0], model.signatureDefs[0]
    names = output_names(served.card, served.net.output_shape[-1])[-served.net.output_shape[-1] :]
    labels = {OUTPUTS: names} | ({} if threshold is None else {UNFAMILIAR: [UNFAMILIAR]})
    signature.outputs = [next(one for one in signature.outputs if one.name.decode() == name) for name in labels]
    graph.outputs = [one.tensorIndex for one in signature.outputs]
    if threshold is not None:
        comparison = next(op for op in reversed(graph.operators) if _code(model, op) == _OPS.GREATER)
        graph.tensors[comparison.inputs[1]].buffer = _add_buffer(model, np.float32(threshold).tobytes())
    metadata = litert_metadata.packed(served, list(labels))
    model.metadata = [*(model.metadata or ()), schema.MetadataT("TFLITE_METADATA", _add_buffer(model, metadata))]
    builder = flatbuffers.Builder(path.stat().st_size + 2**16)
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    with zipfile.ZipFile(path, "a") as packed:
        packed.writestr(zipfile.ZipInfo(PACKED_CARD), json.dumps(served.described))
        for output, own in labels.items():
            lines = "".join(" ".join(name.splitlines()) + "\n" for name in own)
            packed.writestr(zipfile.ZipInfo(litert_metadata.labels_file(output)), lines)


def _converter(served: Served, values: Values) -> Any:
    serve = tf.function(lambda images: served(images, values), autograph=False)
    traced = serve.get_concrete_function(tf.TensorSpec(served.input_shape, name="images"))
    return tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module())


def _nodes(content: bytes) -> list[Node]:
    """The converter knows a node by the name of its output."""
    model = schema.ModelT.InitFromPackedBuf(content)
    graph = model.subgraphs[0]

    def node(op: Any) -> Node:
        name, code = graph.tensors[op.outputs[0]].name.decode(), _code(model, op)
        is_large = code == _OPS.FULLY_CONNECTED and np.prod(graph.tensors[op.inputs[1]].shape) > _LARGE_DENSE
        is_heavy = code in (_OPS.CONV_2D, _OPS.DEPTHWISE_CONV_2D) or (is_large and UNFAMILIAR not in name)
        return Node(name, op.inputs.tolist(), op.outputs.tolist(), is_heavy)

    return list(map(node, graph.operators))


def _code(model: Any, op: Any) -> int:
    return model.operatorCodes[op.opcodeIndex].builtinCode


def _add_buffer(model: Any, content: bytes) -> int:
    model.buffers.append(schema.BufferT(np.frombuffer(content, np.uint8)))
    return len(model.buffers) - 1
