"""What `evaluate` and `predict` need of a model. Our nets, a user's Keras model and an exported file each give it."""

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_resnets._support.files import PathLike, as_path
from keras_resnets.data.card import Card
from keras_resnets.errors import UsageError
from keras_resnets.inference import runtimes


class Classifier(NamedTuple):
    card: Card
    channels: int
    classes: int
    forward: Callable[[np.ndarray], np.ndarray]  # from a batch of pixels to the model's own outputs
    gives_probabilities: bool  # and not logits or logarithms
    takes_any_size: bool = False
    model: Any = None  # the Keras model, if there is one

    def __call__(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """The probability of each class."""
        if not np.isfinite(outputs := self.forward(np.stack(images)).astype(np.float64)).all():
            raise UsageError("The model's outputs are NaN or infinite. Its weights are damaged or have diverged.")
        if self.gives_probabilities:
            return outputs
        odds = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    @property
    def batch_size(self) -> int:
        return batch_size_for(self.card)


def batch_size_for(card: Card) -> int:
    """About as many pixels as 16 ImageNet crops."""
    return int(np.clip(16 * 224**2 // np.prod(card.transform.size), 1, 100))


def is_exported(model: Any) -> bool:
    return isinstance(model, str | os.PathLike) and as_path(model).suffix.lower() in runtimes.RUNTIMES


def open_classifier(model: Any, weights: PathLike | None, precision: str, images: int | None = None) -> Classifier:
    """`images` is how many there will be. An exported file runs without TensorFlow or Keras being imported."""
    if is_exported(model):
        if weights is not None or precision not in ("float32", "auto"):
            raise UsageError(f"{model} is an export, so its weights and its precision are fixed.")
        return Classifier(*runtimes.open_export(as_path(model)))
    from keras_resnets.inference.forward import classifier_of
    from keras_resnets.zoo.loading import load_trained

    net = load_trained(model, weights)
    is_brief = net.model is not model and images is not None and images <= 2 * batch_size_for(net.card)
    return classifier_of(net, precision, compiles=not (is_brief and precision == "float32"))
