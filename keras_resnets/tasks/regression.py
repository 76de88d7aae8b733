"""One number for each image, or several."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_resnets._backend.tensors import Tensor
from keras_resnets._support import figures
from keras_resnets.tasks.cells import Cells
from keras_resnets.tasks.intervals import Interval
from keras_resnets.tasks.task import Evaluation, Labels, Metric, Mistake, Task, worst

if TYPE_CHECKING:
    from matplotlib.figure import Figure

HUBER_DELTA = 0.25  # in standard deviations of the target
_MOST_PANELS = 3


def _read(cells: Cells) -> Labels:
    return np.column_stack([cells.numbers(column) for column in cells.columns]), cells.columns


def _huber(outputs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """The absolute error, rounded off near zero."""
    from keras import ops

    errors = ops.abs(outputs - targets)
    return ops.mean(ops.where(errors < HUBER_DELTA, errors**2 / (2 * HUBER_DELTA), errors - HUBER_DELTA / 2), axis=1)


def _describe(values: np.ndarray, names: Sequence[str], top: int) -> dict[str, Any]:
    return {"targets": list(names), "values": values.tolist()}


def _mean_of(values: np.ndarray, numbers: np.ndarray) -> float:
    return float(values[numbers].mean())


class RegressionEvaluation(Evaluation):
    """The scores of predicted numbers, in the targets' own units. With several targets, each is their mean."""

    BASELINE = "the median"
    METRICS = PER_CLASS = (
        Metric("mae", "mean absolute error", ".4g", higher_is_better=False, within=(0, np.inf)),
        Metric("rmse", "root mean square error", ".4g", higher_is_better=False, within=(0, np.inf)),
        Metric("r2", "R²", ".3f", within=(-np.inf, 1)),
    )
    WITH_INTERVAL = "mae"

    @cached_property
    def per_class(self) -> dict[str, dict[str, float]]:
        """The `mae`, `rmse` and `r2` of each target."""
        errors = self.answers - self.labels
        squares, variances = np.mean(errors**2, axis=0), self.labels.var(axis=0)
        explained = np.where(variances > 0, 1 - squares / np.where(variances > 0, variances, 1), 0.0)
        rows = np.column_stack([np.abs(errors).mean(axis=0), np.sqrt(squares), explained]).tolist()
        return {
            name: dict(zip(("mae", "rmse", "r2"), row, strict=True)) for name, row in zip(self.names, rows, strict=True)
        }

    @property
    def baseline(self) -> float:
        """The mean absolute error of always answering the median."""
        return float(np.abs(self.labels - np.median(self.labels, axis=0)).mean())

    def class_intervals(self) -> dict[str, Interval]:
        errors = zip(self.names, np.abs(self.answers - self.labels).T, strict=True)
        return {name: self._around(self.METRICS[0], partial(_mean_of, own)) for name, own in errors}

    def _mean(self, name: str) -> float:
        return float(np.mean([scores[name] for scores in self.per_class.values()]))

    @property
    def mae(self) -> float:
        """The mean absolute error."""
        return self._mean("mae")

    @property
    def rmse(self) -> float:
        """The root of the mean square error."""
        return self._mean("rmse")

    @property
    def r2(self) -> float:
        """The share of the variance that is explained."""
        return self._mean("r2")

    def rows(self) -> Iterator[dict[str, Any]]:
        columns = [f"{kind}_{name}" for name in self.names for kind in ("label", "predicted", "error")]
        for row in np.dstack([self.labels, self.answers, self.answers - self.labels]):
            yield dict(zip(columns, (float(f"{value:.7g}") for value in row.ravel()), strict=True))

    def mistakes(self, most: int) -> list[Mistake]:
        errors = np.abs(self.answers - self.labels) / np.maximum(self.labels.std(axis=0), 1e-30)
        return [
            Mistake(i, n, f"Its {self.names[n]} is {self.labels[i, n]:.4g}. Gave {self.answers[i, n]:.4g}.")
            for i in worst(errors.max(axis=1), most)
            for n in [int(errors[i].argmax())]
        ]

    def figures(self) -> dict[str, "Figure"]:
        figure, panels = figures.panels(min(len(self.names), _MOST_PANELS), width=4.4, height=4)
        for axes, name, truth, said in zip(panels, self.names, self.labels.T, self.answers.T, strict=False):
            axes.axline((truth.mean(), truth.mean()), slope=1, linestyle="--", color="0.5")
            axes.plot(truth, said, ".", alpha=0.35)
            axes.set_xlabel(f"true {figures.short(name)}", parse_math=False)
            axes.set_ylabel("predicted")
        return {"Predicted against true": figure}


REGRESSION = Task(
    "regression", _read, (None, "linear"), lambda outputs: outputs, _huber, RegressionEvaluation, _describe, True
)
