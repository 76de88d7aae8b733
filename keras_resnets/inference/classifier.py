"""What `evaluate` and `predict` need of a model. Our nets, a user's Keras model and an exported file each give it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from keras_resnets.errors import UsageError
from keras_resnets.metadata import Card
from keras_resnets.tasks import Task, task_named

Flagging = Callable[[np.ndarray], Sequence[np.ndarray]]
"""From a batch of pixels to the model's own outputs and, if it can tell, a column of whether each is unfamiliar."""


class Classifier(NamedTuple):
    name: str
    card: Card
    channels: int
    outputs: int
    forward: Flagging
    gives_probabilities: bool  # and not logits or logarithms
    takes_any_size: bool = False
    explainer: Callable[[], Callable[[np.ndarray, np.ndarray | None], np.ndarray]] | None = None  # of Grad-CAM

    def __call__(self, images: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """The probability of each class, or the value of each target."""
        return self._answers(self.forward(np.asarray(images))[0])

    def describe(self, images: np.ndarray, names: Sequence[str], top: int) -> list[dict[str, Any]]:
        """The results of `predict`."""
        outputs, *flags = self.forward(images)
        rows = [self.task.describe(answers, names, top) for answers in self._answers(outputs)]
        for row, flag in zip(rows, *flags, strict=True) if flags else ():
            row["unfamiliar"] = bool(flag[0])
        return rows

    def for_task(self, task: Task) -> "Classifier":
        if self.card.rules_out(task.name):
            raise UsageError(f"The model was trained for {self.card.task}, and not for {task.name}.")
        return self._replace(card=replace(self.card, task=task.name))

    def _answers(self, outputs: np.ndarray) -> np.ndarray:
        if not np.isfinite(outputs := outputs.astype(np.float64)).all():
            raise UsageError("The model's outputs are NaN or infinite. Its weights are damaged or have diverged.")
        if not self.gives_probabilities:
            return self.task.answers(outputs)
        return outputs if self.task.classes_of(self.outputs) == self.outputs else np.hstack([1 - outputs, outputs])

    @property
    def task(self) -> Task:
        return task_named(self.card.task)

    @property
    def batch_size(self) -> int:
        return batch_size_for(self.card)


def batch_size_for(card: Card) -> int:
    """About as many pixels as 16 ImageNet crops."""
    return int(np.clip(16 * 224**2 // np.prod(card.transform.size), 1, 100))
