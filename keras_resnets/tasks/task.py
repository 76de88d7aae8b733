"""What each task must say: how its labels are read, how it is trained and scored, and how an answer is shown."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from keras_resnets._backend.tensors import Tensor
from keras_resnets.tasks import intervals, thresholds
from keras_resnets.tasks.intervals import Interval
from keras_resnets.tasks.thresholds import OneClass

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from keras_resnets.tasks.cells import Cells

MAX_CLASSES = 1_000_000

Labels = tuple[np.ndarray, Sequence[str] | None]
"""A class's number for each image, or a row with a number for each class or target. And the names of those, if any."""


class Metric(NamedTuple):
    """A score, by its name in JSON and in an `Evaluation`."""

    name: str
    title: str
    form: str = ".2%"
    higher_is_better: bool = True
    within: tuple[float, float] = (0, 1)

    def show(self, value: float | None) -> str:
        return "" if value is None else format(value, self.form)


CALIBRATION_ERROR = Metric("calibration_error", "calibration error", higher_is_better=False)
BALANCED_ACCURACY, AUC = Metric("balanced_accuracy", "balanced accuracy"), Metric("auc", "AUC", ".3f")


class Mistake(NamedTuple):
    image: int
    output: int  # whose evidence to show
    caption: str


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(ABC):
    """What `evaluate` returns. Each task has its own kind, whose scores are attributes."""

    labels: np.ndarray
    answers: np.ndarray  # a row for each image, which `keep` made
    names: Sequence[str]
    units: np.ndarray | None = None  # a number that an image shares with its group and its look-alikes
    other: "Evaluation | None" = None  # another model's, on the same images

    METRICS: ClassVar[tuple[Metric, ...]]  # the chief one first
    PER_CLASS: ClassVar[tuple[Metric, ...]]
    BASELINE: ClassVar[str] = "the commonest answer"
    WITH_INTERVAL: ClassVar[str] = "recall"  # of those

    @staticmethod
    def keep(answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """All that is needed of a batch of the model's answers."""
        return answers

    @property
    def images(self) -> int:
        """How many were scored."""
        return len(self.labels)

    @property
    def scores(self) -> dict[str, float]:
        return {metric.name: getattr(self, metric.name) for metric in self.METRICS}

    @property
    @abstractmethod
    def per_class(self) -> dict[str, dict[str, float]]:
        """The scores of each class that has images, or of each target."""

    @property
    @abstractmethod
    def baseline(self) -> float:
        """The chief score of always giving the commonest answer."""

    @property
    def shown(self) -> tuple[Metric, ...]:
        """The scores that say something of these images."""
        return tuple(metric for metric in self.METRICS if getattr(self, metric.name) is not None)

    @property
    def one_against_rest(self) -> dict[int, OneClass]:
        """By their numbers, for the classes that have images."""
        return {}

    @abstractmethod
    def class_intervals(self) -> dict[str, Interval]:
        """The 95% interval of each class's recall, or of each target's mean absolute error."""

    @abstractmethod
    def rows(self) -> Iterator[dict[str, Any]]:
        """The truth and the answer for each image."""

    @abstractmethod
    def mistakes(self, most: int) -> list[Mistake]:
        """The worst first."""

    @abstractmethod
    def figures(self) -> dict[str, "Figure"]:
        """By their titles."""

    def _curves(self, merits: dict[int, float]) -> dict[str, "Figure"]:
        """Precision against recall for the classes of these numbers, or for the weakest of them."""
        weakest, classes = sorted(merits, key=merits.__getitem__)[: thresholds.MOST_CURVES], self.one_against_rest
        title = "Precision and recall" + " of the weakest classes" * (len(weakest) < len(merits))
        return (
            {title: thresholds.curves([classes[n] for n in weakest], [self.names[n] for n in weakest])}
            if merits
            else {}
        )

    def plot(self) -> "Figure":
        """The confusion matrix as a picture, or what stands for it in this task."""
        return next(iter(self.figures().values()))

    def intervals(self, *names: str) -> dict[str, Interval]:
        """The 95% confidence interval of each score, or of some. Groups and look-alikes count as one draw."""
        return {metric.name: self._interval(metric) for metric in self.shown if metric.name in (names or [metric.name])}

    def _interval(self, metric: Metric) -> Interval:
        return self._around(metric, lambda numbers: getattr(self._of(numbers), metric.name))

    def _around(self, metric: Metric, score: Callable[[np.ndarray], float], least: float = 0.0) -> Interval:
        rounds = int(np.clip(2e6 / self.answers.size, 20, 200))
        value, margin = score(np.arange(self.images)), max(intervals.margin(score, self._units, rounds), least)
        return max(value - margin, metric.within[0]), min(value + margin, metric.within[1])

    @property
    def _units(self) -> np.ndarray:
        return np.arange(self.images) if self.units is None else self.units

    @cached_property
    def against(self) -> dict[str, Any] | None:
        """With a second model: the chief `metric`, its `score`, and our `difference` from it with an `interval`."""
        if (other := self.other) is None:
            return None
        metric = self.METRICS[0]

        def difference(numbers: np.ndarray) -> float:
            return getattr(self._of(numbers), metric.name) - getattr(other._of(numbers), metric.name)

        # So few units may differ by chance, although none was seen to.
        least = 3 / len(np.unique(self._units)) if metric.within[1] == 1 else 0.0
        return {
            "metric": metric.name,
            "score": getattr(other, metric.name),
            "difference": difference(np.arange(self.images)),
            "interval": self._around(metric._replace(within=(-metric.within[1], metric.within[1])), difference, least),
        }

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The columns of `per_class` as text, and a row for each class, also for one without images."""
        spans = self.class_intervals()
        place = [metric.name for metric in self.PER_CLASS].index(self.WITH_INTERVAL) + 1
        titles, rows = [metric.title for metric in self.PER_CLASS], []
        for name in self.names:
            cells = [metric.show(self.per_class.get(name, {"images": 0}).get(metric.name)) for metric in self.PER_CLASS]
            span = " to ".join(map(self.PER_CLASS[place - 1].show, spans.get(name, ())))
            rows.append([name, *cells[:place], span, *cells[place:]])
        return [*titles[:place], "95% interval", *titles[place:]], rows

    def remarks(self) -> Iterator[str]:
        """What the chief score must be read beside."""
        metric = self.METRICS[0]
        low, high = map(metric.show, self._interval(metric))
        yield f"The {metric.title} has a 95% interval of {low} to {high}."
        yield f"Always giving {self.BASELINE} would score {metric.show(self.baseline)}."
        if against := self.against:
            signed = metric._replace(form=f"+{metric.form}").show
            low, high = against["interval"]
            verdict = "These images cannot tell them apart" if low <= 0 <= high else "That is more than chance"
            yield (
                f"The other model scores {metric.show(against['score'])}. The difference is "
                f"{signed(against['difference'])}, from {signed(low)} to {signed(high)}. {verdict}."
            )

    def to_json(self) -> dict[str, Any]:
        """An interval that has no bound, as that of one group, is null."""
        spans = self.class_intervals()
        per_class = {name: scores | {"interval": _bounded(spans[name])} for name, scores in self.per_class.items()}
        return {
            **self.scores,
            "baseline": self.baseline,
            "images": self.images,
            "intervals": {name: _bounded(span) for name, span in self.intervals().items()},
            "per_class": per_class,
            **({"against": self.against | {"interval": _bounded(self.against["interval"])}} if self.against else {}),
        }

    def _of(self, numbers: np.ndarray) -> Self:
        return replace(self, labels=self.labels[numbers], answers=self.answers[numbers], units=None, other=None)

    def __str__(self) -> str:
        scores = (f"{metric.title} {metric.show(getattr(self, metric.name))}" for metric in self.shown)
        return f"{', '.join(scores)}, on {self.images:,} images"

    __repr__ = __str__


def _bounded(interval: Interval) -> list[float] | None:
    return [float(f"{end:.6g}") for end in interval] if np.isfinite(interval).all() else None


class Task(NamedTuple):
    name: str
    read: Callable[["Cells"], Labels]
    activations: tuple[str | None, ...]  # that a model may end with. A new one gets the first.
    answers: Callable[[np.ndarray], np.ndarray]  # from logits
    loss: Callable[[Tensor, Tensor, float], Tensor]  # of each image, from logits, labels and the labels' smoothing
    evaluation: type[Evaluation]
    describe: Callable[[np.ndarray, Sequence[str], int], dict[str, Any]]  # one image's answers, for `predict`
    is_scaled: bool = False  # whether the labels are standardised for training

    @property
    def metric(self) -> Metric:
        return self.evaluation.METRICS[0]

    def classes_of(self, outputs: int) -> int:
        """One output that tells one label is the chance of the second of two classes."""
        return 2 if outputs == 1 and self.name == "classification" else outputs


def likeliest(probabilities: np.ndarray, names: Sequence[str], top: int) -> dict[str, Any]:
    best = np.argsort(-probabilities, kind="stable")[:top]
    return {"classes": [names[number] for number in best], "probabilities": probabilities[best].tolist()}


def worst(badness: np.ndarray, most: int) -> list[int]:
    """The images with the highest of these numbers, as far as they are above 0."""
    return [number for number in np.argsort(-badness, kind="stable")[:most].tolist() if badness[number] > 0]
