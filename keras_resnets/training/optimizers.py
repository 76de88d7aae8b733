"""The update rules, on flat vectors. Each gives the change of the weights and its new slots."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_resnets._backend.tensors import Tensor

Slots = dict[str, Tensor]


class Update(NamedTuple):
    gradient: Tensor
    decay: Tensor  # the weights times their weight decay
    rate: Tensor
    momentum: float
    count: Tensor  # updates so far, this one included
    shapes: Sequence[tuple[int, ...]]  # of the variables in the vector


def _momentum(u: Update, slots: Slots) -> tuple[Tensor, Slots]:
    """Caffe's form, with the rate and the decay inside the velocity. Keras' `weight_decay` bypasses it."""
    velocity = u.momentum * slots["velocity"] - u.rate * (u.gradient + u.decay)
    return velocity, {"velocity": velocity}


def _nesterov(u: Update, slots: Slots) -> tuple[Tensor, Slots]:
    descent = u.rate * (u.gradient + u.decay)
    velocity = u.momentum * slots["velocity"] - descent
    return u.momentum * velocity - descent, {"velocity": velocity}


def _adam(u: Update, slots: Slots, beta2: float = 0.99) -> tuple[Tensor, Slots]:
    mean = u.momentum * slots["mean"] + (1 - u.momentum) * u.gradient
    square = beta2 * slots["square"] + (1 - beta2) * ops.square(u.gradient)
    root = ops.sqrt(1 - beta2**u.count)  # the corrections are gathered, as each pass over the vectors counts
    direction = mean * (root / (1 - u.momentum**u.count)) / (ops.sqrt(square) + 1e-8 * root)
    return direction, {"mean": mean, "square": square}


def _adamw(u: Update, slots: Slots) -> tuple[Tensor, Slots]:
    direction, slots = _adam(u, slots)
    return -u.rate * (direction + u.decay), slots


def _muon(u: Update, slots: Slots) -> tuple[Tensor, Slots]:
    """Conv kernels follow their momentum with its singular values evened out (Jordan et al., 2024).

    Batch norm and the classifier follow Adam, at a quarter of the rate.
    """
    adam, slots = _adam(u, slots)
    cuts = np.cumsum([np.prod(shape) for shape in u.shapes])[:-1].tolist()
    directions = list(ops.split(adam / 4, cuts))
    momenta = ops.split(u.momentum * slots["mean"] + (1 - u.momentum) * u.gradient, cuts)
    for shape in dict.fromkeys(shape for shape in u.shapes if len(shape) == 4):
        places = [place for place, other in enumerate(u.shapes) if other == shape]
        matrices = ops.reshape(ops.stack([momenta[place] for place in places]), (len(places), -1, shape[-1]))
        for place, row in zip(
            places, ops.unstack(ops.reshape(_orthogonalise(matrices), (len(places), -1))), strict=True
        ):
            directions[place] = row
    return -u.rate * (ops.concatenate(directions) + u.decay), slots


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which take each singular value to about 1."""
    if matrices.shape[1] < matrices.shape[2]:
        return ops.swapaxes(_orthogonalise(ops.swapaxes(matrices, 1, 2)), 1, 2)
    x = matrices / (ops.sqrt(ops.sum(ops.square(matrices), axis=(1, 2), keepdims=True)) + 1e-12)
    for _ in range(5):
        gram = ops.matmul(ops.swapaxes(x, 1, 2), x)
        x = 3.4445 * x + ops.matmul(x, 2.0315 * ops.matmul(gram, gram) - 4.775 * gram)
    return x


class Optimizer(NamedTuple):
    rule: Callable[[Update, Slots], tuple[Tensor, Slots]]
    slots: tuple[str, ...]


OPTIMIZERS = {
    "momentum": Optimizer(_momentum, ("velocity",)),
    "nesterov": Optimizer(_nesterov, ("velocity",)),
    "adamw": Optimizer(_adamw, ("mean", "square")),
    "muon": Optimizer(_muon, ("mean", "square")),
}
