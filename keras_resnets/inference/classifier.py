"""What `evaluate` and `predict` need of a model. Our nets, a user's Keras model and an exported file each give it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from keras_resnets.errors import UsageError
from keras_resnets.metadata import Card
from keras_resnets.tasks import Task, task_named


class Classifier(NamedTuple):
    name: str
    card: Card
    channels: int
    outputs: int
    forward: Callable[[np.ndarray], np.ndarray]  # from a batch of pixels to the model's own outputs
    gives_probabilities: bool  # and not logits or logarithms
    takes_any_size: bool = False
    explainer: Callable[[], Callable[[np.ndarray, np.ndarray | None], np.ndarray]] | None = None  # of Grad-CAM

    def __call__(self, images: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """The probability of each class, or the value of each target."""
        if not np.isfinite(outputs := self.forward(np.asarray(images)).astype(np.float64)).all():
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
