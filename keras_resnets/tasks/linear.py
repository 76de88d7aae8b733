"""A linear model on frozen features, as a probe and `check` fit it: logistic regression, or ridge regression."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keras_resnets.tasks import CLASSIFICATION, MULTILABEL, REGRESSION, Task
from keras_resnets.tasks.cells import UNKNOWN


class Linear(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.kernel + self.bias


def fit(
    task: Task, features: np.ndarray, targets: np.ndarray, penalty: float, weights: Any = 1.0, offsets: Any = 0.0
) -> Linear:
    """By L-BFGS. The result takes the features as they are given, though it is fitted on standardised ones.

    `targets` has a column for each class or number, and may be soft. The `penalty` on the squared kernel is per
    feature, `weights` are the images', and `offsets` are added to the logits in the loss.
    """
    from scipy.optimize import minimize

    mean, std = moments(features)
    standard = ((features - mean) / std).astype(np.float32)
    shape = (features.shape[1] + 1, targets.shape[1])
    strength = penalty * features.shape[1]
    weights = np.broadcast_to(weights, len(features))[:, None]

    def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
        kernel, bias = vector.reshape(shape)[:-1], vector.reshape(shape)[-1]
        losses, slopes = _LOSSES[task.name](standard @ np.float32(kernel) + bias + offsets, targets)
        slopes = (weights * slopes).astype(np.float32)
        gradient = np.vstack([standard.T @ slopes + strength * kernel, slopes.sum(axis=0)])
        loss = np.sum(weights * losses) + strength * np.sum(kernel**2) / 2
        return loss / len(features), gradient.ravel() / len(features)

    found = minimize(objective, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options={"gtol": 1e-3}).x
    kernel = found.reshape(shape)[:-1] / std[:, None]
    return Linear(kernel.astype(np.float32), (found.reshape(shape)[-1] - mean @ kernel).astype(np.float32))


def moments(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their mean, and a deviation by which a channel that is all but dead is not blown up."""
    std = features.std(axis=0)
    return features.mean(axis=0), std + 0.05 * std.mean() + 1e-6


def as_rows(labels: np.ndarray, classes: int) -> np.ndarray:
    """A class's number becomes one-hot."""
    return (labels[:, None] == np.arange(classes) if labels.ndim == 1 else labels).astype(np.float32)


def _softmax(logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    logarithms = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return -targets * logarithms, np.exp(logarithms) - targets


def _sigmoid(logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    is_known = targets != UNKNOWN
    return is_known * (np.logaddexp(0, logits) - targets * logits), is_known * (MULTILABEL.answers(logits) - targets)


def _square(outputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (outputs - targets) ** 2 / 2, outputs - targets


# From logits and targets to the terms of the loss, and to its slope.
_LOSSES: dict[str, Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]] = {
    CLASSIFICATION.name: _softmax,
    MULTILABEL.name: _sigmoid,
    REGRESSION.name: _square,
}
