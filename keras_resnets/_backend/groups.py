"""Grouped convs in TensorFlow. Keras hands them to XLA, whose gradient takes 300 times as long on a CPU."""

from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf

from keras_resnets._backend import hardware, private
from keras_resnets._backend.tensors import Tensor

_BLOCK = 32  # channels, which fill a CPU's vector registers


def grouped_conv(
    x: Tensor, kernel: Tensor, strides: tuple[int, int], padding: str, dilation_rate: tuple[int, int], as_one_op: bool
) -> Tensor:
    """TensorFlow's own op where that is whole and fast, and elsewhere a few dense convs.

    On a CPU without oneDNN it has no gradient, and fails once it is fused with a bias. In 16 bits, oneDNN has only a
    kernel that is a hundred times slower for groups of fewer than 8 channels.
    """
    convolve = partial(tf.nn.conv2d, strides=strides, padding=padding.upper(), dilations=dilation_rate)
    suits_one_dnn = private.uses_one_dnn() and (x.dtype == tf.float32 or kernel.shape[2] % 8 == 0)
    if as_one_op or suits_one_dnn or hardware.has_accelerator():
        return convolve(x, kernel)
    return _in_blocks(convolve, x, kernel)


def _in_blocks(convolve: Callable[[Tensor, Tensor], Tensor], x: Tensor, kernel: Tensor) -> Tensor:
    """Several groups at a time, as one conv whose kernel is zero between groups."""
    width, groups = kernel.shape[2], x.shape[-1] // kernel.shape[2]
    together = np.gcd(groups, max(_BLOCK // width, 1))
    mask = tf.constant(np.kron(np.eye(together), np.ones((width, kernel.shape[3] // groups))), kernel.dtype)
    pairs = zip(*(tf.split(tensor, groups // together, axis=-1) for tensor in (x, kernel)), strict=True)
    return tf.concat([convolve(part, tf.tile(own, (1, 1, together, 1)) * mask) for part, own in pairs], axis=-1)
