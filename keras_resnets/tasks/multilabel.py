"""Any number of labels for each image."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_resnets._backend.tensors import Tensor
from keras_resnets.errors import UsageError
from keras_resnets.tasks import calibration, intervals
from keras_resnets.tasks.cells import UNKNOWN, Cells, check_spellings
from keras_resnets.tasks.classification import ClassificationEvaluation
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

THRESHOLD = 0.5
MAX_CELLS = 2**31  # images times classes


def _read(cells: Cells) -> Labels:
    column, *others = cells.columns
    if others or (cells.are_flags(column) and cells.separator is None):
        return cells.flags(), cells.columns
    text = cells.names(column, may_be_empty=True)
    if cells.separator is None:
        cells.refuse(text.str.contains("[,;|]"), column, "Names are separated by spaces, unless --separator says how.")
    kinds, distinct = text.factorize()
    lists = [{name.strip() for name in cell.split(cells.separator)} - {""} for cell in distinct]
    numbers = {name: number for number, name in enumerate(sorted(set().union(*lists)))}
    check_spellings(list(numbers), cells.source)
    if len(text) * len(numbers) > MAX_CELLS:
        raise UsageError(f"{len(text):,} images by {len(numbers):,} names under {column!r} is past {MAX_CELLS:,}.")
    rows = np.zeros((len(lists), len(numbers)), np.int8)
    for row, names in zip(rows, lists, strict=True):
        row[[numbers[name] for name in names]] = 1
    return rows[kinds], list(numbers)


def _binary_cross_entropy(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """Summed over the known labels. A label is smoothed by as much as it would be among that many classes."""
    from keras import ops

    targets = ops.cast(labels, "float32")
    is_known = ops.cast(targets != UNKNOWN, "float32")
    targets += smoothing / max(logits.shape[1], 2) * (1 - 2 * targets)
    return ops.sum(is_known * (ops.softplus(logits) - targets * logits), axis=1)


def _describe(probabilities: np.ndarray, names: Sequence[str], top: int) -> dict[str, Any]:
    found = likeliest(probabilities, names, int(np.sum(probabilities >= THRESHOLD)))["classes"]
    return {"labels": found} | likeliest(probabilities, names, top)


class MultilabelEvaluation(Evaluation):
    """The scores of several labels for each image. A label is given from a probability of a half on."""

    METRICS = (
        Metric("mean_average_precision", "mean average precision", ".3f"),
        Metric("exact_match", "all labels right"),
        BALANCED_ACCURACY,
        AUC,
        CALIBRATION_ERROR,
    )
    PER_CLASS = (*ClassificationEvaluation.PER_CLASS, Metric("average_precision", "average precision", ".3f"))

    @cached_property
    def _is_known(self) -> np.ndarray:
        return self.labels != UNKNOWN

    @cached_property
    def one_against_rest(self) -> dict[int, OneClass]:
        present = np.flatnonzero((self.labels > 0).any(axis=0)).tolist()
        return {
            n: OneClass(self.labels[known, n] > 0, self.answers[known, n])
            for n in present
            for known in [self._is_known[:, n]]
        }

    @cached_property
    def _average_precisions(self) -> dict[int, float]:
        from sklearn.metrics import average_precision_score

        return {n: float(average_precision_score(*one)) for n, one in self.one_against_rest.items()}

    @property
    def mean_average_precision(self) -> float:
        """Over the classes that have images, from 0 to 1."""
        return float(np.mean(list(self._average_precisions.values()) or 0))

    @property
    def baseline(self) -> float:
        """The mean average precision of giving every image the same answer: the classes' mean share."""
        return float(np.mean([one.truth.mean() for one in self.one_against_rest.values()] or 0))

    def _mean_over_classes(self, score: Callable[[OneClass], float]) -> float | None:
        scores = [score(one) for one in self.one_against_rest.values() if not one.truth.all()]
        return float(np.mean(scores)) if scores else None

    @property
    def balanced_accuracy(self) -> float | None:
        """The mean over the classes of the share that is right among the images with it, and among those without."""

        def score(one: OneClass) -> float:
            is_right = (one.said >= THRESHOLD) == one.truth
            return (is_right[one.truth].mean() + is_right[~one.truth].mean()) / 2

        return self._mean_over_classes(score)

    @property
    def auc(self) -> float | None:
        """The mean area under the classes' ROC curves."""
        return self._mean_over_classes(lambda one: one.placements()[one.truth].mean())

    @cached_property
    def _hits(self) -> np.ndarray:
        return np.all(((self.answers >= THRESHOLD) == self.labels) | ~self._is_known, axis=1)

    @property
    def exact_match(self) -> float:
        """The share of the images that get just their labels, as far as any are known."""
        return float(self._hits[self._is_known.any(axis=1)].mean())

    @property
    def calibration_error(self) -> float:
        """The mean gap between a label's probability and how often it holds, over ten equal bins."""
        return calibration.error(self.answers[self._is_known], self.labels[self._is_known])

    @cached_property
    def per_class(self) -> dict[str, dict[str, float]]:
        """The `images`, `precision`, `recall`, `f1` and `average_precision` of each class that has images."""
        from sklearn.metrics import precision_recall_fscore_support

        def scores(number: int) -> list[float]:
            truth, said = self.one_against_rest[number]
            found = precision_recall_fscore_support(truth, said >= THRESHOLD, average="binary", zero_division=0)[:3]
            return [int(truth.sum()), *map(float, found), self._average_precisions[number]]

        names = [metric.name for metric in self.PER_CLASS]
        return {self.names[n]: dict(zip(names, scores(n), strict=True)) for n in self._average_precisions}

    def _interval(self, metric: Metric) -> Interval:
        known = self._is_known.any(axis=1)
        return (
            intervals.of_share(self._hits[known], self._units[known])
            if metric.name == "exact_match"
            else super()._interval(metric)
        )

    def class_intervals(self) -> dict[str, Interval]:
        rows = {n: self.labels[:, n] > 0 for n in self.one_against_rest}
        return {
            self.names[n]: intervals.of_share(self.answers[has, n] >= THRESHOLD, self._units[has])
            for n, has in rows.items()
        }

    def _listed(self, flags: np.ndarray) -> str:
        return "; ".join(self.names[number] for number in np.flatnonzero(flags > 0).tolist())

    def rows(self) -> Iterator[dict[str, Any]]:
        for labels, answers, hit in zip(self.labels, self.answers, self._hits, strict=True):
            truth, said = self._listed(labels), self._listed(answers >= THRESHOLD)
            chances = {f"probability_{name}": chance for name, chance in zip(self.names, answers.round(6), strict=True)}
            yield {"label": truth, "predicted": said, "correct": int(hit)} | chances

    def mistakes(self, most: int) -> list[Mistake]:
        gaps = np.abs(self.answers - self.labels) * self._is_known

        def mistake(image: int) -> Mistake:
            output, truth = int(gaps[image].argmax()), self._listed(self.labels[image]) or "no label"
            return Mistake(image, output, f"Has {truth}. Gave {self.names[output]} {self.answers[image, output]:.0%}.")

        return [mistake(image) for image in worst(gaps.max(axis=1) - THRESHOLD, most)]

    def figures(self) -> dict[str, "Figure"]:
        diagram = calibration.diagram(self.answers[self._is_known], self.labels[self._is_known])
        return self._curves(self._average_precisions) | {"Calibration": diagram}


MULTILABEL = Task(
    "multilabel",
    _read,
    ("sigmoid", "linear", None),
    lambda logits: np.exp(-np.logaddexp(0, -logits)),
    _binary_cross_entropy,
    MultilabelEvaluation,
    _describe,
)
