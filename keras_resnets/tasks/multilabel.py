"""Any number of labels for each image."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_resnets._backend.tensors import Tensor
from keras_resnets._support import figures
from keras_resnets.errors import UsageError
from keras_resnets.tasks import calibration
from keras_resnets.tasks.cells import Cells, check_spellings
from keras_resnets.tasks.classification import ClassificationEvaluation
from keras_resnets.tasks.task import CALIBRATION_ERROR, Evaluation, Labels, Metric, Mistake, Task, likeliest, worst

if TYPE_CHECKING:
    from matplotlib.figure import Figure

THRESHOLD = 0.5
MAX_CELLS = 2**31  # images times classes
_MOST_CURVES = 10


def _read(cells: Cells) -> Labels:
    column, *others = cells.columns
    if others or (cells.are_flags(column) and cells.separator is None):
        return np.column_stack([cells.flags(name) for name in cells.columns]), cells.columns
    text = cells.names(column, may_be_empty=True)
    if cells.separator is None:
        cells.refuse(text.str.contains("[,;|]"), column, "Names are separated by spaces, unless --separator says how.")
    kinds, distinct = text.factorize()
    lists = [{name.strip() for name in cell.split(cells.separator)} - {""} for cell in distinct]
    numbers = {name: number for number, name in enumerate(sorted(set().union(*lists)))}
    check_spellings(list(numbers), cells.source)
    if len(text) * len(numbers) > MAX_CELLS:
        raise UsageError(f"{len(text):,} images by {len(numbers):,} names under {column!r} is past {MAX_CELLS:,}.")
    rows = np.zeros((len(lists), len(numbers)), np.uint8)
    for row, names in zip(rows, lists, strict=True):
        row[[numbers[name] for name in names]] = 1
    return rows[kinds], list(numbers)


def _binary_cross_entropy(logits: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """Summed over the classes. A label is smoothed by as much as it would be among that many classes."""
    from keras import ops

    targets = ops.cast(labels, "float32")
    targets += smoothing / max(logits.shape[1], 2) * (1 - 2 * targets)
    return ops.sum(ops.softplus(logits) - targets * logits, axis=1)


def _describe(probabilities: np.ndarray, names: Sequence[str], top: int) -> dict[str, Any]:
    found = likeliest(probabilities, names, int(np.sum(probabilities >= THRESHOLD)))["classes"]
    return {"labels": found} | likeliest(probabilities, names, top)


class MultilabelEvaluation(Evaluation):
    """The scores of several labels for each image. A label is given from a probability of a half on."""

    METRICS = (
        Metric("mean_average_precision", "mean average precision", ".3f"),
        Metric("exact_match", "all labels right"),
        CALIBRATION_ERROR,
    )
    PER_CLASS = (*ClassificationEvaluation.PER_CLASS, Metric("average_precision", "average precision", ".3f"))

    @cached_property
    def _average_precisions(self) -> dict[int, float]:
        from sklearn.metrics import average_precision_score

        present = np.flatnonzero(self.labels.any(axis=0)).tolist()
        return {n: float(average_precision_score(self.labels[:, n], self.answers[:, n])) for n in present}

    @property
    def mean_average_precision(self) -> float:
        """Over the classes that have images, from 0 to 1."""
        return float(np.mean(list(self._average_precisions.values()) or 0))

    @property
    def exact_match(self) -> float:
        """The share of the images that get just their labels."""
        return float(((self.answers >= THRESHOLD) == self.labels).all(axis=1).mean())

    @property
    def calibration_error(self) -> float:
        """The mean gap between a label's probability and how often it holds, over ten equal bins."""
        return calibration.error(self.answers, self.labels)

    @cached_property
    def per_class(self) -> dict[str, dict[str, float]]:
        """The `images`, `precision`, `recall`, `f1` and `average_precision` of each class that has images."""
        from sklearn.metrics import precision_recall_fscore_support

        def scores(number: int) -> list[float]:
            truth, said = self.labels[:, number] > 0, self.answers[:, number] >= THRESHOLD
            found = precision_recall_fscore_support(truth, said, average="binary", zero_division=0)[:3]
            return [int(truth.sum()), *map(float, found), self._average_precisions[number]]

        names = [metric.name for metric in self.PER_CLASS]
        return {self.names[n]: dict(zip(names, scores(n), strict=True)) for n in self._average_precisions}

    def _listed(self, flags: np.ndarray) -> str:
        return "; ".join(self.names[number] for number in np.flatnonzero(flags).tolist())

    def rows(self) -> Iterator[dict[str, Any]]:
        for labels, answers in zip(self.labels, self.answers, strict=True):
            truth, said = self._listed(labels), self._listed(answers >= THRESHOLD)
            chances = {f"probability_{name}": chance for name, chance in zip(self.names, answers.round(6), strict=True)}
            yield {"label": truth, "predicted": said, "correct": int(truth == said)} | chances

    def mistakes(self, most: int) -> list[Mistake]:
        gaps = np.abs(self.answers - self.labels)

        def mistake(image: int) -> Mistake:
            output, truth = int(gaps[image].argmax()), self._listed(self.labels[image]) or "no label"
            return Mistake(image, output, f"Has {truth}. Gave {self.names[output]} {self.answers[image, output]:.0%}.")

        return [mistake(image) for image in worst(gaps.max(axis=1) - THRESHOLD, most)]

    def figures(self) -> dict[str, "Figure"]:
        from sklearn.metrics import precision_recall_curve

        figure, (axes,) = figures.panels(width=5.5, height=4)
        weakest = sorted(self._average_precisions, key=self._average_precisions.__getitem__)[:_MOST_CURVES]
        curves = (precision_recall_curve(self.labels[:, n], self.answers[:, n]) for n in weakest)
        lines = [axes.step(recall, precision, where="post")[0] for precision, recall, _ in curves]
        for text in axes.legend(lines, [figures.short(self.names[n]) for n in weakest], loc="lower left").texts:
            text.set_parse_math(False)
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.02))
        title = "Precision and recall" + " of the weakest classes" * (len(weakest) < len(self._average_precisions))
        return {title: figure, "Calibration": calibration.diagram(self.answers, self.labels)}


MULTILABEL = Task(
    "multilabel",
    _read,
    ("sigmoid", "linear", None),
    lambda logits: np.exp(-np.logaddexp(0, -logits)),
    _binary_cross_entropy,
    MultilabelEvaluation,
    _describe,
)
