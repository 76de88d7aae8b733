"""A model as a pure function of three flat vectors.

With all weights in one vector, the optimiser, the all-reduce and a checkpoint each handle one tensor instead
of thousands. The vectors follow the layers' order, so many equal units are a matrix with a row for each, and a loop
over the rows traces the unit once.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_resnets._backend.tensors import Tensor
from keras_resnets.nets.chain import Unit
from keras_resnets.nets.net import ChainNet, Net, Result
from keras_resnets.training.scale import Scale

# A loop is traced much sooner than its units one by one, and runs a few percent slower. Up to ResNet-110 and
# ResNet-164, whose stages have 18 units, tracing each costs only seconds.
LOOP_FROM_UNITS = 20
# Past this depth a loop keeps only each unit's input, and recomputes the rest in the backward pass.
RECOMPUTE_FROM_DEPTH = 300


class Vectors(NamedTuple):
    weights: Any  # what trains
    averages: Any  # batch norm's averages, and whatever else is stored but does not train
    seeds: Any  # the state of the layers that draw random numbers


class Block(NamedTuple):
    """A stretch of the vectors."""

    variables: Vectors
    loop: tuple[Unit, ...]  # the equal units that it holds, if they are looped over
    is_head: bool


def _size(variables: Iterable[keras.Variable]) -> int:
    return sum(int(np.prod(variable.shape)) for variable in variables)


def _cut(vector: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    pieces = ops.split(vector, np.cumsum(sizes)[:-1].tolist()) if len(sizes) > 1 else [vector] * len(sizes)
    return [ops.reshape(piece, (size,)) for piece, size in zip(pieces, sizes, strict=True)]


def _values(variables: Sequence[keras.Variable], vector: Tensor) -> list[tuple[keras.Variable, Tensor]]:
    pieces = _cut(vector, [_size([variable]) for variable in variables])
    return [(variable, ops.reshape(piece, variable.shape)) for variable, piece in zip(variables, pieces, strict=True)]


def _mapping(variables: Vectors, values: Vectors) -> list[tuple[keras.Variable, Tensor]]:
    return [pair for group, vector in zip(variables, values, strict=True) for pair in _values(group, vector)]


def _new_averages(scope: keras.StatelessScope, variables: Vectors, values: Vectors) -> Tensor:
    pieces = [ops.reshape(ops.cast(scope.get_current_value(v), "float32"), (-1,)) for v in variables.averages]
    return ops.stop_gradient(ops.concatenate(pieces) if pieces else values.averages)


def _loops(net: ChainNet) -> list[tuple[Unit, ...]]:
    """The long rows of units that differ only in their weights."""
    if len(net.chain.units) < LOOP_FROM_UNITS:
        return []
    customizations = net.model.find_customizations()

    def kind(unit: Unit) -> Any:
        settings = [
            (layer.trainable, customizations.get(net.model.role(layer), {}).get("config")) for layer in unit.layers
        ]
        return (unit.stage, settings, unit.branch is None) if unit.is_regular else unit.number

    rows = (tuple(group) for _, group in groupby(net.chain.units, kind))
    return [row for row in rows if len(row) >= max(LOOP_FROM_UNITS, 2)]


class FlatNet:
    """Maps between a model's variables and `Vectors`, and runs the model on the vectors.

    `scan` is the backend's loop. Without it, each unit is traced by itself, and none is skipped.
    """

    def __init__(self, net: Net, scan: Callable[..., Any] | None, scale: Scale | None = None) -> None:
        self.scale = scale or Scale()
        self._scales = self.scale.of_variables(net.head) if np.ndim(self.scale.std) else {}
        self.net, self.scan, self._trains = net, scan, {id(weight) for weight in net.trainable_weights()}
        _ = net.gives_probabilities  # which may run the model, and cannot while it is traced
        self.loops = _loops(net) if scan and isinstance(net, ChainNet) else []
        self.recomputes = bool(self.loops) and net.model.architecture.depth >= RECOMPUTE_FROM_DEPTH
        looped = {layer: loop for loop in self.loops for unit in loop for layer in unit.layers}
        seen: set[int] = set()
        self._blocks = [
            Block(self._variables(layers, seen), *key)
            for key, layers in groupby(net.layers, lambda layer: (looped.get(layer, ()), layer not in net.backbone))
        ]
        self.variables = Vectors(*([v for block in self._blocks for v in block.variables[i]] for i in range(3)))

    def _variables(self, layers: Iterable[keras.Layer], seen: set[int]) -> Vectors:
        """Those of these layers that no earlier one has."""
        found = Vectors([], [], [])
        for layer in layers:
            weights = [*layer.trainable_weights, *layer.non_trainable_weights]
            stored = set(map(id, weights))
            for variable in (*weights, *layer.variables):
                if id(variable) not in seen:
                    seen.add(id(variable))
                    found[0 if id(variable) in self._trains else 1 if id(variable) in stored else 2].append(variable)
        return found

    def stages_to_go(self) -> dict[int, int]:
        """For each variable that trains before the head's, by its id, how many stages follow its own."""
        stages = {id(w): stage for layer, stage in reversed(self.net.backbone.items()) for w in layer.weights}
        weights = [weight for block in self._blocks if not block.is_head for weight in block.variables.weights]
        last = max(self.net.backbone.values(), default=0)
        return {id(weight): last - stages[id(weight)] for weight in weights}

    def seeds(self, seed: Tensor) -> Tensor:
        """A different state for each layer that draws random numbers."""
        return ops.convert_to_tensor(np.arange(_size(self.variables.seeds), dtype=np.int32)) + seed

    def pack(self, kind: str, value: Callable[[keras.Variable], Any] | None = None) -> np.ndarray:
        """The `"weights"` or `"averages"` as a vector, or any other value for each of their variables."""
        pieces = [
            np.broadcast_to(np.float32((value or self._value)(v)), v.shape).ravel()
            for v in getattr(self.variables, kind)
        ]
        return np.concatenate([np.zeros(0), *pieces], dtype=np.float32)

    def _value(self, variable: keras.Variable) -> np.ndarray:
        value = ops.convert_to_numpy(variable)
        return scale.standard(value) if (scale := self._scales.get(id(variable))) else value

    def unpack(self, state: dict[str, np.ndarray]) -> None:
        """Give the model's variables the weights and averages of a state."""
        variables = self.variables.weights + self.variables.averages
        vector = np.concatenate([state["weights"], state["averages"]])
        pieces = np.split(vector, np.cumsum([_size([variable]) for variable in variables])[:-1])
        for variable, piece in zip(variables, pieces, strict=True):
            value, scale = piece.reshape(variable.shape), self._scales.get(id(variable))
            variable.assign((scale.natural(value) if scale else value).astype(variable.dtype))

    def penalties(self, weights: Tensor) -> list[Tensor]:
        """What the user's regularisers add to the loss."""
        if not any(variable.regularizer for variable in self.variables.weights):
            return []
        return [v.regularizer(value) for v, value in _values(self.variables.weights, weights) if v.regularizer]

    def constrained(self, weights: Tensor) -> Tensor:
        if not any(variable.constraint for variable in self.variables.weights):
            return weights
        values = [
            v.constraint(value) if v.constraint else value for v, value in _values(self.variables.weights, weights)
        ]
        return ops.concatenate([ops.reshape(value, (-1,)) for value in values])

    def __call__(
        self, values: Vectors, images: Tensor, training: bool, head_only: bool = False
    ) -> tuple[Result, Tensor, list[Tensor]]:
        """The logits and the features, the new averages, and the losses that the layers add."""
        sizes = zip(*([_size(group) for group in block.variables] for block in self._blocks), strict=True)
        parts = [
            part._replace(weights=ops.stop_gradient(part.weights)) if head_only and not block.is_head else part
            for block, part in zip(self._blocks, map(Vectors, *map(_cut, values, sizes)), strict=True)
        ]
        pairs = list(zip(self._blocks, parts, strict=True))
        starts = {block.loop[0]: (block.loop, part) for block, part in pairs if block.loop}
        looped, skip = {unit for loop in self.loops for unit in loop}, training and bool(self.scan)
        loop_averages = {}

        def visit(unit: Unit, x: Tensor, factors: Tensor) -> Tensor:
            if unit in starts:
                x, loop_averages[unit] = self._loop(*starts[unit], x, factors, training)
            return x if unit in looped else unit(x, training, factors, skip)

        mapping = [pair for block, part in pairs if not block.loop for pair in _mapping(block.variables, part)]
        with keras.StatelessScope(mapping, collect_losses=True) as scope:
            result = self.net.logits(images, training, visit)
        averages = [
            loop_averages[block.loop[0]] if block.loop else _new_averages(scope, block.variables, part)
            for block, part in pairs
        ]
        return result, ops.concatenate(averages), scope.losses

    def _loop(
        self, units: tuple[Unit, ...], values: Vectors, x: Tensor, factors: Tensor, training: bool
    ) -> tuple[Tensor, Tensor]:
        assert self.scan
        variables = self._variables(units[0].layers, set())

        def one(x: Tensor, weights: Tensor, averages: Tensor, seeds: Tensor, number: Tensor) -> tuple[Tensor, Tensor]:
            row = Vectors(weights, averages, seeds)
            with keras.StatelessScope(_mapping(variables, row)) as scope:
                x = units[0](x, training, None if factors is None else {units[0].number: factors[number]}, training)
            return x, _new_averages(scope, variables, row)

        rows = [
            ops.reshape(vector, (len(units), _size(group))) for vector, group in zip(values, variables, strict=True)
        ]
        numbers = ops.convert_to_tensor([unit.number for unit in units])
        x, averages = self.scan(one, x, (*rows, numbers), recompute=training and self.recomputes)
        return x, ops.reshape(averages, (-1,))
