"""oneDNN's kernels in our own traced functions, on the x86 CPUs where TensorFlow leaves them off.

TensorFlow uses them by default only on CPUs with VNNI or AMX, though they double the training speed on AVX2 too.
Its own switch, `TF_ENABLE_ONEDNN_OPTS`, must be set before it is imported and holds for the whole process, where on
AVX2 it makes a conv with variable weights on a single image a hundred times slower.

So these rules for `swapping` give each float32 op its twin in oneDNN.
"""

import os
import platform
from collections.abc import Sequence
from functools import cache
from typing import Any

import tensorflow as tf

from keras_resnets._backend import private
from keras_resnets._backend.tensors import Tensor

_X86 = ("x86_64", "AMD64")
_PREFIX = "_MklNative"
_FORWARD = ("Conv2D", "FusedBatchNormV3")
_BACKWARD = ("Conv2DBackpropInput", "Conv2DBackpropFilter", "FusedBatchNormGradV3")
# What a conv can do to its result, as (what it does already, the next op).
_FUSIONS = {((), "BiasAdd"), (("BiasAdd",), "AddV2"), (("BiasAdd",), "Relu"), (("BiasAdd", "Add"), "Relu")}

Attribute = tf.compat.v1.AttrValue


def for_training(op: tf.Operation) -> Sequence[Tensor] | None:
    """The twin of a conv, a batch norm or one of their gradients."""
    if not _gains(op) or op.type not in _FORWARD + _BACKWARD or (op.type == "Conv2D" and op.inputs[0].shape[0] == 1):
        return None
    return _twin(op, op.type, op.inputs)


def for_inference(op: tf.Operation) -> Sequence[Tensor] | None:
    """One op for a conv with constant weights and the bias, sum or ReLU that follows it."""
    for place, tensor in enumerate(op.inputs if op.outputs[0].dtype == tf.float32 else ()):
        conv = tensor.op
        if conv.type not in ("Conv2D", _PREFIX + "FusedConv2D"):
            continue
        # Where TensorFlow uses oneDNN itself, it misses only that a kernel from outside the graph is constant.
        if not (_is_ours_to_use() or (_is_used_on_cpu() and conv.inputs[1].op.type == "Placeholder")):
            continue
        done = () if conv.type == "Conv2D" else tuple(name.decode() for name in conv.get_attr("fused_ops"))
        others = [other for number, other in enumerate(op.inputs) if number != place]
        broadcasts = op.type == "AddV2" and others[0].shape.rank != 4
        if (done, op.type) in _FUSIONS and not broadcasts:
            inputs = [*conv.inputs, *others]
            fusion = {
                "fused_ops": Attribute(list={"s": [name.encode() for name in (*done, op.type.removesuffix("V2"))]}),
                "num_args": Attribute(i=len(inputs) - 2),
                "TArgs": Attribute(list={"type": [tf.float32.as_datatype_enum] * (len(inputs) - 2)}),
                "num_host_args": Attribute(i=0),
                "is_filter_const": Attribute(b=True),
            }
            return _twin(conv, "FusedConv2D", inputs, **fusion)
    return None


def _is_used_on_cpu() -> bool:
    return private.uses_one_dnn() and platform.machine() in _X86 and not tf.config.get_visible_devices("GPU")


def _gains(op: tf.Operation) -> bool:
    return op.outputs[0].dtype == tf.float32 and _is_ours_to_use()


@cache
def _is_ours_to_use() -> bool:
    """Whether this CPU has the kernels and neither it nor the user has decided on them."""
    decided = "TF_ENABLE_ONEDNN_OPTS" in os.environ or tf.config.get_visible_devices("GPU")
    return (
        not decided
        and platform.machine() in _X86
        and not private.uses_one_dnn()
        and private.register_twins(_PREFIX, _FORWARD)
    )


def _twin(op: tf.Operation, kind: str, inputs: Sequence[Tensor], **others: Any) -> Sequence[Tensor]:
    attributes = {**op.node_def.attr, "_kernel": Attribute(s=b"MklNameChangeOp"), **others}
    return private.create_op(op.graph, _PREFIX + kind, inputs, attributes, f"{kind}_one_dnn").outputs
