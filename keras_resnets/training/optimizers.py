"""The update rules, on flat vectors. Each gives the change of the weights and its new slots."""

from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from keras_resnets.layers import Tensor

Slots = dict[str, Tensor]


class Update(NamedTuple):
    gradient: Tensor
    decay: Tensor  # the weights times their weight decay
    rate: Tensor
    momentum: float
    count: Tensor  # updates so far, this one included


def _momentum(u: Update, slots: Slots) -> tuple[Tensor, Slots]:
    """Caffe's form, with the rate and the decay inside the velocity. Keras' `weight_decay` bypasses it."""
    velocity = u.momentum * slots["velocity"] - u.rate * (u.gradient + u.decay)
    return velocity, {"velocity": velocity}


def _nesterov(u: Update, slots: Slots) -> tuple[Tensor, Slots]:
    descent = u.rate * (u.gradient + u.decay)
    velocity = u.momentum * slots["velocity"] - descent
    return u.momentum * velocity - descent, {"velocity": velocity}


def _adamw(u: Update, slots: Slots, beta2: float = 0.99) -> tuple[Tensor, Slots]:
    mean = u.momentum * slots["mean"] + (1 - u.momentum) * u.gradient
    square = beta2 * slots["square"] + (1 - beta2) * ops.square(u.gradient)
    direction = mean / (1 - u.momentum**u.count) / (ops.sqrt(square / (1 - beta2**u.count)) + 1e-8)
    return -u.rate * (direction + u.decay), {"mean": mean, "square": square}


class Optimizer(NamedTuple):
    rule: Callable[[Update, Slots], tuple[Tensor, Slots]]
    slots: tuple[str, ...]


OPTIMIZERS = {
    "momentum": Optimizer(_momentum, ("velocity",)),
    "nesterov": Optimizer(_nesterov, ("velocity",)),
    "adamw": Optimizer(_adamw, ("mean", "square")),
}
