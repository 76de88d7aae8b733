"""From arrays to TensorFlow's devices, without holding Python's lock for the copy or for the wait."""

import numpy as np
import tensorflow as tf

from keras_resnets._backend.tensors import Tensor

_ALIGNMENT = 64  # bytes. TensorFlow can only share memory that starts at a multiple
_SMALL = 2**16  # bytes, which are sooner copied than shared


def aligned(size: int) -> np.ndarray:
    """Empty bytes that `on_host` need not copy."""
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size]


def on_host(values: np.ndarray) -> Tensor:
    """A large array is shared, and must not change afterwards. `tf.constant` would copy it under the lock."""
    with tf.device("CPU"):
        if values.nbytes < _SMALL or values.dtype == object:
            return tf.constant(values)
        if values.ctypes.data % _ALIGNMENT or not (values.flags.c_contiguous and values.flags.writeable):
            copy = aligned(values.nbytes).view(values.dtype).reshape(values.shape)
            copy[:] = values
            values = copy
        return tf.experimental.dlpack.from_dlpack(values.__dlpack__())


def to_device(values: np.ndarray, device: str) -> Tensor:
    """By an op. `tf.constant` on a GPU would hold the lock while it waits for the device."""
    tensor = on_host(values)
    with tf.device(device):
        return tf.identity(tensor)
