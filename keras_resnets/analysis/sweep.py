"""Scoring many edited versions of one net, with nothing rebuilt or traced for each."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_resnets._backend import hardware
from keras_resnets._backend.tensors import Tensor
from keras_resnets._support.progress import bar
from keras_resnets.analysis.samples import checked_images, checked_labels
from keras_resnets.inference.forward import batches, frozen
from keras_resnets.nets.chain import Unit, apply, layers_of
from keras_resnets.nets.folding import fold
from keras_resnets.nets.model import ResNet


class Sweep:
    """Each distinct unit is compiled once, and a case is a list of them.

    A case starts from the activations of the intact net at its first change.
    """

    def __init__(self, model: ResNet, images: Any, labels: Any) -> None:
        self.model, self.images = model, checked_images(model, images)
        self.labels = checked_labels(model, labels, len(self.images))
        hardware.keep_freed_memory()
        chain = fold(model.chain)
        self.units = chain.units
        self._stem = frozen(lambda x: apply(chain.stem, x, False), layers_of(chain.stem))
        self._chain, self._tail = chain, frozen(lambda x: apply(chain.tail, x, False), layers_of(chain.tail))
        self._compiled: dict[Unit, Callable[[Tensor], Tensor]] = {}

    def errors(self, cases: Sequence[Sequence[Unit]], description: str) -> tuple[float, list[float]]:
        """The error of the intact net, and that of each case."""
        cases = [self.units, *cases]
        starts = [next((i for i, unit in enumerate(case) if unit is not self.units[i]), len(case)) for case in cases]
        guesses: list[list[np.ndarray]] = [[] for _ in cases]
        with bar(description, len(cases) * len(self.images)) as progress:
            for batch in batches(self.model, self.images):
                x, reached = {0: self._stem(batch)}, 0
                for number in np.argsort(starts):
                    x, reached = self._through(self.units[reached : starts[number]], x), starts[number]
                    guesses[number].append(self._guess(self._through(cases[number][reached:], x)))
                    progress.update(len(batch))
        intact, *errors = (100 * float(np.mean(np.concatenate(parts) != self.labels)) for parts in guesses)
        return intact, errors

    def _through(self, units: Sequence[Unit], stages: dict[int, Tensor]) -> dict[int, Tensor]:
        """From the latest output of the stem and of each stage so far, to the same after these units."""
        for unit in units:
            if unit not in self._compiled:
                self._compiled[unit] = frozen(lambda x, unit=unit: unit(x, False), unit.layers)  # type: ignore[misc]
            stages = stages | {unit.stage: self._compiled[unit](stages[max(stages)])}
        return stages

    def _guess(self, stages: dict[int, Tensor]) -> np.ndarray:
        _, *earlier, last = stages.values()
        return ops.convert_to_numpy(self._chain.logits([*earlier, self._tail(last)])).argmax(axis=1)
