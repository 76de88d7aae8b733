"""Compiling and differentiating a function of tensors, on whichever backend Keras uses."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_resnets._backend.tensors import Tensor


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, traced once for all batch sizes if the backend can. It may only read variables."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        traces: dict[Any, Any] = {}

        def call(images: Tensor, *others: Tensor) -> Any:
            key = tuple(images.shape[1:]), images.dtype
            if key not in traces and traces:  # all further sizes share one trace, as each holds the weights anew
                key = (None, None, images.shape[-1]), images.dtype
            if key not in traces:
                specs = [tf.TensorSpec((None, *key[0]), images.dtype)]
                specs += [tf.TensorSpec((None, *other.shape[1:]), other.dtype) for other in others]
                traces[key] = tf.function(function, autograph=False).get_concrete_function(*specs)
            return traces[key](images, *others)

        return call
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(function)
    import torch

    return torch.no_grad()(function)


def gradient(function: Callable[[Tensor], tuple[Tensor, Any]], x: Tensor) -> tuple[Tensor, Any]:
    """The gradient of a function's first result with respect to x, and its second result."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            value, rest = function(x)
        return tape.gradient(value, x, unconnected_gradients="zero"), rest
    if keras.backend.backend() == "jax":
        import jax

        return jax.grad(function, has_aux=True)(x)
    import torch

    with torch.enable_grad():
        value, rest = function(x := x.detach().requires_grad_())
    return torch.autograd.grad(value, x)[0], rest


class Snapshot:
    """The present values of some variables, which can tell in a moment whether any has been changed since."""

    def __init__(self, variables: Sequence[keras.Variable]) -> None:
        self._marks = [_mark(variable) for variable in variables]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Snapshot) or [key for key, _ in self._marks] != [key for key, _ in other._marks]:
            return False
        pairs = zip(self._marks, other._marks, strict=True)
        same = [keras.ops.all(a == b) for (key, a), (_, b) in pairs if isinstance(key, _OnDevice)]
        return not same or bool(keras.ops.all(keras.ops.stack(same)))


class _OnDevice(NamedTuple):
    """A GPU's addresses cannot be seen, so its values are compared there."""

    shape: tuple[int, ...]
    dtype: str


def _mark(variable: keras.Variable) -> tuple[Any, Any]:
    """A key that changes with the variable for as long as the second value is held."""
    value = variable.value
    if keras.backend.backend() == "tensorflow":  # which copies a buffer that is in use before it writes to it
        tensor = value.value()
        if not _is_on_host(tensor):
            return _OnDevice(tuple(variable.shape), variable.dtype), tensor
        view = np.asarray(tensor)
        return view.ctypes.data, view
    return (id(value), getattr(value, "_version", None)), value


def _is_on_host(tensor: Tensor) -> bool:
    return "CPU" in tensor.device
