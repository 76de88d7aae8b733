"""One label for each image."""

import warnings
from collections.abc import Iterator
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_resnets._backend.tensors import Tensor
from keras_resnets._support import figures
from keras_resnets.errors import UsageError, some
from keras_resnets.tasks import calibration
from keras_resnets.tasks.cells import Cells, check_spellings
from keras_resnets.tasks.task import CALIBRATION_ERROR, Evaluation, Labels, Metric, Mistake, Task, likeliest, worst

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MATRIX_IN_JSON_UP_TO = 200  # classes


def _read(cells: Cells) -> Labels:
    column, *others = cells.columns
    if others:
        raise UsageError(f"Several label columns ({some(cells.columns)}) need --task multilabel or regression.")
    text = cells.names(column)
    if cells.are_numbers(column):
        is_fraction = ~text.str.fullmatch(r"[-+]?[0-9]+([.,]0{1,2})?")
        cells.refuse(is_fraction, column, "A fraction is not a class. To predict numbers, pass --task regression.")
        text = text.str.replace(r"[.,]0+$", "", regex=True)
    labels, names = text.factorize()
    check_spellings(list(names), cells.source)
    return labels, list(names)


def _probabilities(logits: np.ndarray) -> np.ndarray:
    logits = np.pad(logits, ((0, 0), (1, 0))) if logits.shape[1] == 1 else logits
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def _cross_entropy(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    from keras import ops

    logarithms = ops.log_softmax(ops.pad(logits, ((0, 0), (1, 0))) if logits.shape[1] == 1 else logits)
    targets = ops.cast(labels[:, None] == ops.arange(logarithms.shape[1], dtype="int32")[None, :], "float32")
    return -(1 - smoothing) * ops.sum(targets * logarithms, axis=1) - smoothing * ops.mean(logarithms, axis=1)


def wilson(share: float, images: int) -> tuple[float, float]:
    """The 95% interval of a share of some images."""
    extra = NormalDist().inv_cdf(0.975) ** 2 / images
    margin = (extra * share * (1 - share) + extra**2 / 4) ** 0.5
    return (share + extra / 2 - margin) / (1 + extra), (share + extra / 2 + margin) / (1 + extra)


class ClassificationEvaluation(Evaluation):
    """The scores of one label for each image."""

    METRICS = (Metric("accuracy", "accuracy"), Metric("top5_accuracy", "top-5"), CALIBRATION_ERROR)
    PER_CLASS = (
        Metric("images", "images", ","),
        *(
            Metric(name, title, ".1%")
            for name, title in (("precision", "precision"), ("recall", "recall"), ("f1", "F1"))
        ),
    )

    @staticmethod
    def keep(answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The probabilities of the true class and of the best, and the numbers of the best five."""
        guesses = np.argsort(-answers, axis=1, kind="stable")[:, :5]
        return np.column_stack([answers[np.arange(len(labels)), labels], answers.max(axis=1), guesses])

    @cached_property
    def _guesses(self) -> np.ndarray:
        return self.answers[:, 2].astype(int)

    @property
    def accuracy(self) -> float:
        """The share of the images whose most likely class is right."""
        return float(np.mean(self._guesses == self.labels))

    @property
    def top5_accuracy(self) -> float:
        """The share whose class is among the five most likely."""
        return float(np.mean((self.answers[:, 2:] == self.labels[:, None]).any(axis=1)))

    @property
    def calibration_error(self) -> float:
        """The mean gap between the best class's probability and how often it is right, over ten equal bins."""
        return calibration.error(self.answers[:, 1], self._guesses == self.labels)

    @property
    def loss(self) -> float:
        """The mean cross-entropy."""
        return float(-np.log(np.maximum(self.answers[:, 0], 1e-45)).mean())

    @cached_property
    def _occurring(self) -> np.ndarray:
        return np.union1d(self.labels, self._guesses)

    @property
    def classes(self) -> list[str]:
        """The classes that occur or were predicted."""
        return [self.names[label] for label in self._occurring]

    @cached_property
    def per_class(self) -> dict[str, dict[str, float]]:
        """The `images`, `precision`, `recall` and `f1` of each class that has images."""
        from sklearn.metrics import precision_recall_fscore_support

        with warnings.catch_warnings(action="ignore"):  # that so many classes may be a regression
            found = precision_recall_fscore_support(self.labels, self._guesses, labels=self._occurring, zero_division=0)
        return {
            name: {"images": int(count), "precision": float(p), "recall": float(r), "f1": float(f1)}
            for name, p, r, f1, count in zip(self.classes, *found, strict=True)
            if count
        }

    @cached_property
    def confusion_cells(self) -> np.ndarray:
        """A row of (true class, predicted class, images) for each pair that occurs, by their places in `classes`."""
        places = np.searchsorted(self._occurring, np.column_stack([self.labels, self._guesses]))
        return np.column_stack(np.unique(places, axis=0, return_counts=True))

    @cached_property
    def confusion(self) -> np.ndarray:
        """The same as a matrix, with the truth in rows. In JSON it is null past 200 classes."""
        matrix = np.zeros((len(self.classes),) * 2, np.int64)
        matrix[tuple(self.confusion_cells[:, :2].T)] = self.confusion_cells[:, 2]
        return matrix

    def intervals(self) -> dict[str, tuple[float, float]]:
        """Wilson's for the two shares, which unlike a spread is not empty when every image is right."""
        shares = {"accuracy": self.accuracy, "top5_accuracy": self.top5_accuracy}
        return super().intervals() | {name: wilson(share, self.images) for name, share in shares.items()}

    def rows(self) -> Iterator[dict[str, Any]]:
        for label, guess, (truth, best) in zip(self.labels, self._guesses, self.answers[:, :2].round(6), strict=True):
            names = {"label": self.names[label], "predicted": self.names[guess], "correct": int(label == guess)}
            yield names | {"probability": best, "probability_of_label": truth}

    def mistakes(self, most: int) -> list[Mistake]:
        said, names, guesses = self.answers[:, 1], self.names, self._guesses
        return [
            Mistake(i, guesses[i], f"Is {names[self.labels[i]]}. Taken for {names[guesses[i]]} at {said[i]:.0%}.")
            for i in worst(said * (guesses != self.labels), most)
        ]

    def figures(self) -> dict[str, "Figure"]:
        return {
            "Confusion": figures.confusion(self.confusion_cells, self.classes),
            "Calibration": calibration.diagram(self.answers[:, 1], self._guesses == self.labels),
        }

    def to_json(self) -> dict[str, Any]:
        matrix = self.confusion.tolist() if len(self.classes) <= MATRIX_IN_JSON_UP_TO else None
        confusion = {"classes": self.classes, "confusion_cells": self.confusion_cells.tolist(), "confusion": matrix}
        return super().to_json() | {"loss": self.loss} | confusion

    def __str__(self) -> str:
        return super().__str__().replace(",", f" (error {1 - self.accuracy:.2%}),", 1)


CLASSIFICATION = Task(
    "classification",
    _read,
    ("softmax", "sigmoid", "log_softmax", "linear", None),
    _probabilities,
    _cross_entropy,
    ClassificationEvaluation,
    likeliest,
)
