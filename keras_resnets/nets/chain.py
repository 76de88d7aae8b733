"""A network as a chain of stem, units and head, each of which can be called on any tensor.

Called on a Keras input, a chain lays out the flat graph. Called on real tensors, it lets the trainer loop
over units and lets an analysis delete, move or watch them, with no graph surgery.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import keras
from keras import ops

from keras_resnets._backend.tensors import Tensor
from keras_resnets.nets.layers import UnitSampler, overriding

Steps = tuple[Callable[..., Tensor], ...]
"""Layers, and functions of `keras.ops`, to be applied in turn."""

_TRAINING_AWARE = (keras.layers.BatchNormalization, keras.layers.Dropout, UnitSampler)


def apply(steps: Steps, x: Tensor, training: bool | None = None) -> Tensor:
    for step in steps:
        tell = training is not None and isinstance(step, _TRAINING_AWARE)
        x = step(x, training=training) if tell else step(x)
    return x


def layers_of(steps: Iterable[object]) -> list[keras.Layer]:
    return [step for step in steps if isinstance(step, keras.Layer)]


def features_of(stages: Sequence[Tensor], pool: Callable[..., Tensor] = ops.mean) -> Tensor:
    """The mean of each channel of the last three stages, which tell more of an image than the last alone."""
    return ops.concatenate([pooled(maps, pool) for maps in stages[-3:]], axis=1)


def pooled(x: Tensor, pool: Callable[..., Tensor] = ops.mean) -> Tensor:
    x = ops.cast(x, "float32")
    return pool(x, axis=tuple(range(1, len(x.shape) - 1))) if len(x.shape) > 2 else x


@dataclass(frozen=True, eq=False)
class Unit:
    """`after(shortcut(x) + branch(x))`. A plain unit has no shortcut, and a deleted one no branch."""

    name: str
    number: int  # counts from 0 through the net as it was built
    stage: int
    keeps_shape: bool
    shared: Steps  # what comes before the two paths part
    branch: Steps | None
    shortcut: Steps | None
    add: keras.Layer
    after: Steps
    gate: Steps = ()
    gates_branch: bool = False
    attention: Steps = ()  # from the branch's output to a factor for each of its channels

    def __call__(self, x: Tensor, training: bool | None = None, factors: Tensor = None, skip: bool = False) -> Tensor:
        return self.join(*self.split(x, training, factors, skip), training)

    def split(
        self, x: Tensor, training: bool | None = None, factors: Tensor = None, skip: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The two terms of the sum. The branch is multiplied by its factor, or with `skip` not run if that is 0."""
        x = apply(self.shared, x, training)
        h = None if self.shortcut is None else apply(self.shortcut, x, training)
        if self.branch is None:
            f = None
        elif factors is None:
            f = self._residual(x, training)
        elif skip:
            layers, factor = layers_of((*self.branch, *self.attention)), factors[self.number]
            f = _train_if(factor > 0, lambda: self._residual(x, True), layers, like=h) * factor
        else:
            f = self._residual(x, training) * factors[self.number]
        if self.gate:
            g = apply(self.gate, x, training)
            h = (1 - g) * h
            f = g * f if self.gates_branch and f is not None else f
        return h, f

    def _residual(self, x: Tensor, training: bool | None) -> Tensor:
        f = apply(self.branch or (), x, training)
        return f * apply(self.attention, f, training) if self.attention else f

    def join(self, h: Tensor, f: Tensor, training: bool | None = None) -> Tensor:
        total = h if f is None else f if h is None else self.add([h, f])
        return apply(self.after, total, training)

    @property
    def layers(self) -> list[keras.Layer]:
        paths = (self.shared, self.branch, self.attention, self.shortcut, self.gate, (self.add,), self.after)
        return layers_of(step for steps in paths for step in steps or ())

    @property
    def is_regular(self) -> bool:
        """Whether it is like the others of its stage: it neither changes the shape nor activates both paths."""
        return self.keeps_shape and not self.shared

    def map(self, edit: Callable[[Steps], Steps]) -> "Unit":
        shared, gate, after, attention = map(edit, (self.shared, self.gate, self.after, self.attention))
        branch, shortcut = self.branch and edit(self.branch), self.shortcut and edit(self.shortcut)
        return replace(
            self, shared=shared, branch=branch, shortcut=shortcut, gate=gate, after=after, attention=attention
        )

    def scaled(self, scale: keras.Layer) -> "Unit":
        """The unit with all that its branch gives passed through one more layer, which multiplies it."""
        if self.attention:
            return replace(self, attention=(*self.attention, scale))
        return replace(self, branch=(*(self.branch or ()), scale))

    def without_branch(self) -> "Unit":
        return replace(self, branch=None, attention=())


Visit = Callable[[Unit, Tensor, Tensor], Tensor]
"""What to do in place of calling a unit, given the unit, its input, and the factors of all branches."""


def _train_if(condition: Tensor, branch: Callable[[], Tensor], layers: list[keras.Layer], like: Tensor) -> Tensor:
    """Train a branch or give zeros, doing only the work of one. A `cond` may not assign, so averages leave it."""
    values = [(weight, ops.convert_to_tensor(weight)) for layer in layers for weight in layer.trainable_weights]
    averages = [(w, ops.convert_to_tensor(w)) for layer in layers for w in layer.non_trainable_weights]

    def taken() -> tuple[Tensor, list[Tensor]]:
        with keras.StatelessScope(values + averages) as scope:
            y = branch()
        return y, [scope.get_current_value(variable) for variable, _ in averages]

    y, updated = ops.cond(condition, taken, lambda: (ops.zeros_like(like), [value for _, value in averages]))
    for (variable, _), value in zip(averages, updated, strict=True):
        variable.assign(value)
    return y


@dataclass(frozen=True, eq=False)
class Chain:
    """The layers of one network, in the order in which they run."""

    stem: Steps
    units: tuple[Unit, ...]
    tail: Steps  # the activation that follows the last pre-activation unit
    pool: Steps
    classifier: keras.layers.Dense | None
    sampler: UnitSampler | None = None
    pooled_stages: int = 1

    def __call__(self, images: Tensor, training: bool | None = None, visit: Visit | None = None) -> Tensor:
        return self.head(self.stages(images, training, visit))

    def stages(self, images: Tensor, training: bool | None = None, visit: Visit | None = None) -> list[Tensor]:
        """The one walk through the net. Gives the output of each stage, the last of them after the tail."""
        factors = apply((self.sampler,), images, training) if self.sampler else None
        x, outputs = apply(self.stem, images, training), {}
        for unit in self.units:
            x = outputs[unit.stage] = visit(unit, x, factors) if visit else unit(x, training, factors)
        return [*list(outputs.values())[:-1], apply(self.tail, x, training)]

    def head(self, stages: Sequence[Tensor]) -> Tensor:
        parts = [apply(self.pool, maps) for maps in stages[-self.pooled_stages :]]
        x = ops.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]
        return self.classifier(x) if self.classifier else x

    def logits(self, stages: Sequence[Tensor]) -> Tensor:
        """The head without its activation."""
        assert self.classifier
        with overriding([self.classifier], activation=None):
            return self.head(stages)

    @property
    def body(self) -> list[keras.Layer]:
        """The layers that follow a dtype policy: all but the classifier."""
        return [layer for layer in self.layers if layer is not self.classifier]

    @property
    def layers(self) -> list[keras.Layer]:
        units = [layer for unit in self.units for layer in unit.layers]
        return layers_of([self.sampler, *self.stem, *units, *self.tail, *self.pool, self.classifier])

    def replacing(self, swap: Callable[[keras.Layer], keras.Layer]) -> "Chain":
        """The chain with each layer replaced by what a function gives for it."""

        def edit(steps: Steps) -> Steps:
            return tuple(swap(step) if isinstance(step, keras.Layer) else step for step in steps)

        units = tuple(replace(unit.map(edit), add=swap(unit.add)) for unit in self.units)
        classifier, sampler = (layer and swap(layer) for layer in (self.classifier, self.sampler))
        return Chain(edit(self.stem), units, edit(self.tail), edit(self.pool), classifier, sampler, self.pooled_stages)

    def edited(self, order: Sequence[int], deleted: Sequence[int]) -> "Chain":
        """The same layers with the units in another order, or without some branches. Both go by `Unit.number`."""
        by_number = {unit.number: unit for unit in self.units}
        units = [by_number[number] for number in order] or self.units
        return replace(self, units=tuple(u.without_branch() if u.number in deleted else u for u in units))
