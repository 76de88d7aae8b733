"""Grouped convs in TensorFlow. Keras hands them to XLA, whose gradient takes 300 times as long on a CPU."""

from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf

from keras_resnets._backend import hardware, one_dnn
from keras_resnets._backend.tensors import Tensor

_BLOCK = 32  # channels, which fill a CPU's vector registers


def grouped_conv(
    x: Tensor, kernel: Tensor, strides: tuple[int, int], padding: str, dilation_rate: tuple[int, int]
) -> Tensor:
    """TensorFlow's own op has a gradient only on GPUs and in oneDNN. Elsewhere it gets that of a few dense convs."""
    convolve = partial(tf.nn.conv2d, strides=strides, padding=padding.upper(), dilations=dilation_rate)
    if hardware.has_accelerator() or one_dnn.is_on():
        return convolve(x, kernel)

    @tf.custom_gradient
    def with_gradient(x: Tensor, kernel: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        def gradient(upstream: Tensor) -> Tensor:
            with tf.GradientTape() as tape:
                tape.watch([x, kernel])
                y = _in_blocks(convolve, x, kernel)
            return tape.gradient(y, [x, kernel], upstream)

        return convolve(x, kernel), gradient

    return with_gradient(x, tf.convert_to_tensor(kernel))


def _in_blocks(convolve: Callable[[Tensor, Tensor], Tensor], x: Tensor, kernel: Tensor) -> Tensor:
    """Several groups at a time, as one conv whose kernel is zero between groups."""
    width, groups = kernel.shape[2], x.shape[-1] // kernel.shape[2]
    together = np.gcd(groups, max(_BLOCK // width, 1))
    mask = tf.constant(np.kron(np.eye(together), np.ones((width, kernel.shape[3] // groups))), kernel.dtype)
    pairs = zip(*(tf.split(tensor, groups // together, axis=-1) for tensor in (x, kernel)), strict=True)
    return tf.concat([convolve(part, tf.tile(own, (1, 1, together, 1)) * mask) for part, own in pairs], axis=-1)
