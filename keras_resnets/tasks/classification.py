"""One label for each image."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_resnets._backend.tensors import Tensor
from keras_resnets._support import figures
from keras_resnets.errors import UsageError, some
from keras_resnets.tasks import calibration, intervals
from keras_resnets.tasks.cells import Cells, check_spellings
from keras_resnets.tasks.intervals import Interval
from keras_resnets.tasks.task import (
    AUC,
    BALANCED_ACCURACY,
    CALIBRATION_ERROR,
    Evaluation,
    Labels,
    Metric,
    Mistake,
    Task,
    likeliest,
    worst,
)
from keras_resnets.tasks.thresholds import OneClass

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MATRIX_IN_JSON_UP_TO = 200  # classes
ALL_PROBABILITIES_UP_TO = 1000
TOP5_FROM = 10


def _read(cells: Cells) -> Labels:
    column, *others = cells.columns
    if others:
        return _read_one_hot(cells)
    text = cells.names(column)
    cells.refuse(text.str.contains("\n") & bool(cells.separator), column, "For several labels, pass --task multilabel.")
    if cells.are_numbers(column):
        is_fraction = ~text.str.fullmatch(r"[-+]?[0-9]+([.,]0{1,2})?")
        cells.refuse(is_fraction, column, "A fraction is not a class. To predict numbers, pass --task regression.")
        text = text.str.replace(r"[.,]0+$", "", regex=True)
    labels, names = text.factorize()
    check_spellings(list(names), cells.source)
    return labels, list(names)


def _read_one_hot(cells: Cells) -> Labels:
    if not all(map(cells.are_flags, cells.columns)):
        raise UsageError(f"Several label columns ({some(cells.columns)}) need --task multilabel or regression.")
    has = cells.flags() > 0
    if len(wrong := np.flatnonzero(has.sum(axis=1) != 1)):
        raise UsageError(
            f"Row {cells.frame.index[wrong[0]]} of {cells.source} has {has[wrong[0]].sum()} of the labels "
            f"{some(cells.columns)}. If an image can have any number, pass --task multilabel."
        )
    return has.argmax(axis=1), cells.columns


def _probabilities(logits: np.ndarray) -> np.ndarray:
    logits = np.pad(logits, ((0, 0), (1, 0))) if logits.shape[1] == 1 else logits
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def _cross_entropy(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    from keras import ops

    logarithms = ops.log_softmax(ops.pad(logits, ((0, 0), (1, 0))) if logits.shape[1] == 1 else logits)
    is_soft = len(labels.shape) == 2  # as a teacher's are
    classes = ops.arange(logarithms.shape[1], dtype="int32")[None, :]
    targets = labels if is_soft else ops.cast(labels[:, None] == classes, "float32")
    return -(1 - smoothing) * ops.sum(targets * logarithms, axis=1) - smoothing * ops.mean(logarithms, axis=1)


class ClassificationEvaluation(Evaluation):
    """The scores of one label for each image."""

    METRICS = (
        Metric("accuracy", "accuracy"),
        BALANCED_ACCURACY,
        Metric("top5_accuracy", "top-5"),
        AUC,
        CALIBRATION_ERROR,
    )
    PER_CLASS = (
        Metric("images", "images", ","),
        *(
            Metric(name, title, ".1%")
            for name, title in (("precision", "precision"), ("recall", "recall"), ("f1", "F1"))
        ),
    )

    @staticmethod
    def keep(answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The probabilities of the true class and of the best, the numbers of the best five, and all probabilities."""
        guesses = np.argsort(-answers, axis=1, kind="stable")[:, :5]
        guesses = np.pad(guesses, ((0, 0), (0, 5 - guesses.shape[1])), "edge")
        kept = [answers[np.arange(len(labels)), labels], answers.max(axis=1), guesses]
        return np.column_stack([*kept, answers] if answers.shape[1] <= ALL_PROBABILITIES_UP_TO else kept)

    @property
    def _probabilities(self) -> np.ndarray:
        return self.answers[:, 7:]

    @cached_property
    def _hits(self) -> np.ndarray:
        return self._guesses == self.labels

    @cached_property
    def _in_top5(self) -> np.ndarray:
        return np.any(self.answers[:, 2:7] == self.labels[:, None], axis=1)

    @cached_property
    def _weights(self) -> np.ndarray:
        """By which each class that has images counts equally. They sum to 1."""
        counts = np.bincount(self.labels)
        return 1 / (counts[self.labels] * np.count_nonzero(counts))

    @cached_property
    def _guesses(self) -> np.ndarray:
        return self.answers[:, 2].astype(int)

    @property
    def accuracy(self) -> float:
        """The share of the images whose most likely class is right."""
        return float(np.mean(self._hits))

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have images."""
        return float(self._weights @ self._hits)

    @property
    def baseline(self) -> float:
        """The accuracy of always answering the commonest class."""
        return float(np.bincount(self.labels).max() / self.images)

    @property
    def auc(self) -> float | None:
        """The mean area under the ROC curve of each class against the rest. It needs two classes, and at most 1,000."""
        return self._auc[0] if self._auc else None

    @cached_property
    def _auc(self) -> tuple[float, np.ndarray] | None:
        """With each image's influence on it."""
        if len(classes := self.one_against_rest.values()) < 2:
            return None
        areas, influences = [], np.zeros(self.images)
        for one in classes:
            placements, count = one.placements(), one.truth.sum()
            areas.append(placements[one.truth].mean())
            influences += (placements - areas[-1]) / np.where(one.truth, count, self.images - count)
        return float(np.mean(areas)), influences / len(areas)

    @property
    def one_against_rest(self) -> dict[int, OneClass]:
        present = np.unique(self.labels).tolist() if self._probabilities.size else []
        return {n: OneClass(self.labels == n, self._probabilities[:, n]) for n in present}

    @property
    def shown(self) -> tuple[Metric, ...]:
        return tuple(m for m in super().shown if m.name != "top5_accuracy" or len(self.names) >= TOP5_FROM)

    @property
    def top5_accuracy(self) -> float:
        """The share whose class is among the five most likely."""
        return float(np.mean(self._in_top5))

    @property
    def calibration_error(self) -> float:
        """The mean gap between the best class's probability and how often it is right, over ten equal bins."""
        return calibration.error(self.answers[:, 1], self._hits)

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

    def _interval(self, metric: Metric) -> Interval:
        """Wilson's where there is one, which unlike a spread is not empty when every image is right."""
        shares = {"accuracy": (self._hits, None), "balanced_accuracy": (self._hits, self._weights)}
        if share := (shares | {"top5_accuracy": (self._in_top5, None)}).get(metric.name):
            return intervals.of_share(share[0], self._units, share[1])
        if metric is AUC and self._auc:
            mistaken = len(np.unique(self._units[~self._hits]))
            return intervals.of_influences(*self._auc, self._units, self._weights, mistaken)
        brief = replace(self, answers=self.answers[:, :7])
        return Evaluation._interval(brief, metric)

    def class_intervals(self) -> dict[str, Interval]:
        order = np.argsort(self.labels, kind="stable")
        classes, starts = np.unique(self.labels[order], return_index=True)
        parts = zip(classes.tolist(), np.split(order, starts[1:]), strict=True)
        return {self.names[n]: intervals.of_share(self._hits[rows], self._units[rows]) for n, rows in parts}

    def rows(self) -> Iterator[dict[str, Any]]:
        columns = [f"probability_{name}" for name in self.names]
        for label, guess, row in zip(self.labels, self._guesses, self.answers.round(6), strict=True):
            names = {"label": self.names[label], "predicted": self.names[guess], "correct": int(label == guess)}
            chances = {"probability": row[1], "probability_of_label": row[0]}
            yield names | chances | dict(zip(columns, row[7:], strict=False))

    def mistakes(self, most: int) -> list[Mistake]:
        said, names, guesses = self.answers[:, 1], self.names, self._guesses
        return [
            Mistake(i, guesses[i], f"Is {names[self.labels[i]]}. Taken for {names[guesses[i]]} at {said[i]:.0%}.")
            for i in worst(said * (guesses != self.labels), most)
        ]

    def figures(self) -> dict[str, "Figure"]:
        return {
            "Confusion": figures.confusion(self.confusion_cells, self.classes),
            "Calibration": calibration.diagram(self.answers[:, 1], self._hits),
        } | self._curves({n: self.per_class[self.names[n]]["f1"] for n in self.one_against_rest})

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
