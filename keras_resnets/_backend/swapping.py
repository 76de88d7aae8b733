"""Putting faster ops in the place of TensorFlow's own, while one of our functions is traced."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from keras_resnets._backend import private
from keras_resnets._backend.tensors import Tensor

Rule = Callable[[tf.Operation], Sequence[Tensor] | None]
"""From an op to what stands for its outputs, if anything does. The op itself is then pruned."""


@contextmanager
def swapping(*rules: Rule) -> Iterator[None]:
    """Each op that is traced meanwhile is replaced by the first rule that has something for it."""

    def swap(kind: str, inputs: Any, attrs: Any, outputs: Any, op_name: Any = None, graph: Any = None) -> Any:
        for rule in rules if graph and outputs else ():
            if swapped := rule(outputs[0].op):
                for output, original in zip(swapped, outputs, strict=True):
                    output.set_shape(original.shape)
                return swapped
        return None

    with private.op_callback(swap):
        yield
