"""A model as a pure function of three flat vectors.

With all weights in one vector, the optimiser, the all-reduce and a checkpoint each handle one tensor instead
of thousands. The vectors follow the chain, so a run of equal units is a matrix with a row for each, and a loop
over the rows traces the unit once.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_resnets._backend.tensors import Tensor
from keras_resnets.nets.chain import Unit, apply, layers_of
from keras_resnets.nets.model import ResNet

# A loop is traced much sooner than its units one by one, and runs a few percent slower. Up to ResNet-110 and
# ResNet-164, whose stages have 18 units, tracing each costs only seconds.
LOOP_FROM_UNITS = 20
# Past this depth a loop keeps only each unit's input, and recomputes the rest in the backward pass.
RECOMPUTE_FROM_DEPTH = 300


class Vectors(NamedTuple):
    weights: Any  # what trains
    averages: Any  # BN's averages, and whatever else is stored but does not train
    seeds: Any  # the state of the layers that draw random numbers


def _variables(layers: Sequence[keras.Layer]) -> Vectors:
    return Vectors(
        [weight for layer in layers for weight in layer.trainable_weights],
        [weight for layer in layers for weight in layer.non_trainable_weights],
        [layer.seed_generator.state for layer in layers if hasattr(layer, "seed_generator")],
    )


def _size(variables: Sequence[keras.Variable]) -> int:
    return sum(int(np.prod(variable.shape)) for variable in variables)


def _cut(vector: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    pieces = ops.split(vector, np.cumsum(sizes)[:-1].tolist()) if len(sizes) > 1 else [vector] * len(sizes)
    return [ops.reshape(piece, (size,)) for piece, size in zip(pieces, sizes, strict=True)]


def _call(function: Callable[[], Tensor], variables: Vectors, values: Vectors) -> tuple[Tensor, Tensor]:
    """Call a function with these values in place of its variables. Gives its result and the new averages."""
    mapping = [
        (variable, ops.reshape(piece, variable.shape))
        for group, vector in zip(variables, values, strict=True)
        for variable, piece in zip(group, _cut(vector, [_size([v]) for v in group]), strict=True)
    ]
    with keras.StatelessScope(mapping) as scope:
        result = function()
    averages = [ops.reshape(scope.get_current_value(variable), (-1,)) for variable in variables.averages]
    return result, ops.stop_gradient(ops.concatenate(averages) if averages else values.averages)


class FlatNet:
    """Maps between a model's variables and `Vectors`, and runs the model on the vectors.

    `scan` is the backend's loop. Without it, each unit is traced by itself, and none is skipped.
    """

    def __init__(self, model: ResNet, scan: Callable[..., Any] | None) -> None:
        self.chain, self.scan = model.chain, scan
        self.recomputes = bool(scan) and model.architecture.depth >= RECOMPUTE_FROM_DEPTH
        self.runs: list[list[Unit]] = []
        for _, group in groupby(self.chain.units, self._kind):
            units = list(group)
            self.runs += [units] if scan and len(units) >= LOOP_FROM_UNITS else [[unit] for unit in units]
        self._blocks = [
            _variables(layers_of([self.chain.sampler, *self.chain.stem])),
            *(_variables([layer for unit in units for layer in unit.layers]) for units in self.runs),
            _variables(layers_of([*self.chain.tail, self.chain.classifier])),
        ]
        self.variables = Vectors(*([v for block in kind for v in block] for kind in zip(*self._blocks, strict=True)))
        self.classifier_size = _size(_variables(layers_of([self.chain.classifier])).weights)

    def stages_to_go(self) -> np.ndarray:
        """For each weight before the classifier's, how many stages follow its own. The stem is stage 0."""
        last = self.chain.units[-1].stage
        stages = [0, *(units[0].stage for units in self.runs), last]
        each = np.repeat(stages, [_size(block.weights) for block in self._blocks])
        return last - each[: len(each) - self.classifier_size]

    def seeds(self, seed: Tensor) -> Tensor:
        """A different state for each layer that draws random numbers."""
        return ops.convert_to_tensor(np.arange(_size(self.variables.seeds), dtype=np.int32)) + seed

    @staticmethod
    def _kind(unit: Unit) -> Any:
        """Units of one kind differ only in their weights."""
        return (unit.stage, [layer.trainable for layer in unit.layers]) if unit.is_regular else unit.number

    def pack(self, kind: str, value: Callable[[keras.Variable], Any] = ops.convert_to_numpy) -> np.ndarray:
        """The `"weights"` or `"averages"` as a vector, or any other value for each of their variables."""
        pieces = [np.broadcast_to(value(v), v.shape).ravel() for v in getattr(self.variables, kind)]
        return np.concatenate(pieces, dtype=np.float32)

    def unpack(self, state: dict[str, np.ndarray]) -> None:
        """Give the model's variables the weights and averages of a state."""
        variables = self.variables.weights + self.variables.averages
        vector = np.concatenate([state["weights"], state["averages"]])
        pieces = np.split(vector, np.cumsum([_size([variable]) for variable in variables])[:-1])
        for variable, piece in zip(variables, pieces, strict=True):
            variable.assign(piece.reshape(variable.shape))

    def __call__(
        self, values: Vectors, images: Tensor, training: bool, head_only: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The logits, and the new averages."""
        chain = self.chain
        sizes = zip(*([_size(group) for group in block] for block in self._blocks), strict=True)
        first, *middle, last = map(Vectors, *map(_cut, values, sizes))

        def stem() -> tuple[Tensor, Tensor]:
            factors = chain.sampler(images, training=training) if chain.sampler else None
            return apply(chain.stem, images, training), factors

        def head() -> Tensor:
            features = apply(chain.tail, x, training)
            return chain.logits(ops.stop_gradient(features) if head_only else features)

        (x, factors), stem_averages = _call(stem, self._blocks[0], first)
        averages = [stem_averages]
        for units, run_values in zip(self.runs, middle, strict=True):
            x, new = self._run_units(units, run_values, x, factors, training)
            averages.append(new)
        logits, head_averages = _call(head, self._blocks[-1], last)
        return logits, ops.concatenate([*averages, head_averages])

    def _run_units(
        self, units: list[Unit], values: Vectors, x: Tensor, factors: Tensor, training: bool
    ) -> tuple[Tensor, Tensor]:
        variables, skip = _variables(units[0].layers), training and bool(self.scan)

        def one(x: Tensor, weights: Tensor, averages: Tensor, seeds: Tensor, number: Any) -> tuple[Tensor, Tensor]:
            factor = None if factors is None else factors[number]
            return _call(partial(units[0], x, training, factor, skip), variables, Vectors(weights, averages, seeds))

        if len(units) == 1 or not self.scan:
            return one(x, values.weights, values.averages, values.seeds, units[0].number)
        rows = [
            ops.reshape(vector, (len(units), _size(group))) for vector, group in zip(values, variables, strict=True)
        ]
        numbers = ops.convert_to_tensor([unit.number for unit in units])
        x, averages = self.scan(one, x, (*rows, numbers), recompute=training and self.recomputes)
        return x, ops.reshape(averages, (-1,))
