"""What can be cut from a net, and how much of its answers a cut loses."""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from keras_resnets.analysis.edits import edited
from keras_resnets.inference.forward import as_arrays, batches
from keras_resnets.nets.architecture import scaled_size
from keras_resnets.nets.chain import Chain, features_of
from keras_resnets.nets.folding import fold
from keras_resnets.nets.model import ResNet
from keras_resnets.nets.stems import resizing_to
from keras_resnets.tasks import REGRESSION, linear
from keras_resnets.weights.trained import trained_of

_PENALTY, _LEFT_OF_DELETING = 0.1, 0.25


class Cut(NamedTuple):
    """The fields of `Architecture` that `shrink` sets."""

    deleted: tuple[int, ...]
    input_scale: float

    def of(self, model: ResNet, **others: Any) -> ResNet:
        """A copy of the model, with its own weights."""
        pruned = edited(model, model.architecture.order, self.deleted)
        trained = trained_of(pruned)
        arch = replace(pruned.architecture, input_scale=self.input_scale, **others)
        copy = ResNet(arch, prefix=model.prefix, customizations=trained.customizations_for(arch))
        trained.load_into(copy)
        return copy


def deletable(model: ResNet) -> list[int]:
    """The numbers of the units whose shortcut can stand in for them."""
    units = (unit for unit in model.chain.units if unit.keeps_shape and unit.branch and unit.shortcut is not None)
    return [unit.number for unit in units]


class Cost:
    """The error of a cut net against the original's logits on validation images, once its head is fitted anew.

    Without that fit, the last units would seem the dearest, though training mends their loss the most easily.
    """

    def __init__(self, model: ResNet, train: np.ndarray, val: np.ndarray) -> None:
        self._model, self._chain = model, fold(model.chain)
        self._images, self._count = np.concatenate([train, val]), len(train)
        logits = self._run(self._chain, self._chain.logits)
        self._targets = (logits - logits.mean(axis=0)) / (logits.std(axis=0).mean() + 1e-30)
        self.error = cache(self._error)

    def __call__(self, cut: Cut) -> float:
        """What is likely to be left of it after training, which mends much of a deletion but gives no pixel back."""
        arch = self._model.architecture
        deleting, downscaling = cut._replace(input_scale=arch.input_scale), cut._replace(deleted=arch.deleted)
        return _LEFT_OF_DELETING * self.error(deleting) + self.error(downscaling)

    def _error(self, cut: Cut) -> float:
        chain, arch = self._chain.edited((), cut.deleted), self._model.architecture
        if cut.input_scale != arch.input_scale:
            size = scaled_size(arch.input_shape, cut.input_scale)
            chain = replace(chain, stem=resizing_to(size, chain.stem, arch))
        features = self._run(chain, features_of)
        head = linear.fit(REGRESSION, features[: self._count], self._targets[: self._count], _PENALTY)
        return float(np.mean((head(features) - self._targets)[self._count :] ** 2))

    def _run(self, chain: Chain, ending: Any) -> np.ndarray:
        parts = (ending(chain.stages(batch, training=False)) for batch in batches(self._model, self._images))
        return np.concatenate(list(map(as_arrays, parts)))
