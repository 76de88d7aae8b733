"""oneDNN's kernels for the training step, on the x86 CPUs where TensorFlow leaves them off.

TensorFlow uses them by default only on CPUs with VNNI or AMX, though they double the training speed on AVX2 too.
Its own switch, `TF_ENABLE_ONEDNN_OPTS`, must be set before it is imported and holds for the whole process, where on
AVX2 it makes any conv on a single image a hundred times slower. So we swap in the same ops for our step alone.
"""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_callbacks, op_def_registry, ops
from tensorflow.python.util import _pywrap_util_port

_PREFIX = "_MklNative"
_FORWARD = ("Conv2D", "FusedBatchNormV3")
_BACKWARD = ("Conv2DBackpropInput", "Conv2DBackpropFilter", "FusedBatchNormGradV3")

for _name in _FORWARD:
    tf.RegisterGradient(_PREFIX + _name)(ops._gradient_registry.lookup(_name))


def is_left_off() -> bool:
    """Whether this TensorFlow has the kernels, and neither it nor the user has decided on them."""
    has_kernels = platform.machine() in ("x86_64", "AMD64") and op_def_registry.get(_PREFIX + "Conv2D") is not None
    return has_kernels and "TF_ENABLE_ONEDNN_OPTS" not in os.environ and not _pywrap_util_port.IsMklEnabled()


@contextmanager
def kernels() -> Iterator[None]:
    """Give the convs and BNs that are traced meanwhile oneDNN's kernels."""
    op_callbacks.add_op_callback(_swap)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(_swap)


def _swap(kind: str, inputs: Any, attrs: Any, outputs: Any, op_name: str | None = None, graph: Any = None) -> Any:
    """The outputs of an op's twin. Nothing then uses the op itself, so it is pruned."""
    if graph is None or kind not in _FORWARD + _BACKWARD or outputs[0].dtype != tf.float32:
        return None
    if kind == "Conv2D" and inputs[0].shape[0] == 1:
        return None
    op = outputs[0].op
    labelled = {**op.node_def.attr, "_kernel": tf.compat.v1.AttrValue(s=b"MklNameChangeOp")}
    twin = graph._create_op_internal(_PREFIX + kind, list(op.inputs), attrs=labelled, name=f"{op_name}_one_dnn")
    for output, original in zip(twin.outputs, outputs, strict=True):
        output.set_shape(original.shape)
    return twin.outputs
