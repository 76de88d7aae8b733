"""What each task must say: how its labels are read, how it is trained and scored, and how an answer is shown."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from keras_resnets._backend.tensors import Tensor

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

    METRICS: ClassVar[tuple[Metric, ...]]  # the chief one first
    PER_CLASS: ClassVar[tuple[Metric, ...]]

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

    @abstractmethod
    def rows(self) -> Iterator[dict[str, Any]]:
        """The truth and the answer for each image."""

    @abstractmethod
    def mistakes(self, most: int) -> list[Mistake]:
        """The worst first."""

    @abstractmethod
    def figures(self) -> dict[str, "Figure"]:
        """By their titles."""

    def plot(self) -> "Figure":
        """The confusion matrix as a picture, or what stands for it in this task."""
        return next(iter(self.figures().values()))

    def intervals(self) -> dict[str, tuple[float, float]]:
        """The 95% confidence interval of each score, from the spread over images drawn with replacement."""
        random, rounds = np.random.default_rng(0), int(np.clip(2e6 / self.answers.size, 20, 200))
        drawn = [list(self._of(random.integers(self.images, size=self.images)).scores.values()) for _ in range(rounds)]
        margins = 1.96 * np.std(drawn, axis=0, ddof=1)
        return {
            metric.name: (max(score - margin, metric.within[0]), min(score + margin, metric.within[1]))
            for metric, score, margin in zip(self.METRICS, self.scores.values(), margins.tolist(), strict=True)
        }

    def to_json(self) -> dict[str, Any]:
        return self.scores | {"images": self.images, "per_class": self.per_class}

    def _of(self, numbers: np.ndarray) -> Self:
        return replace(self, labels=self.labels[numbers], answers=self.answers[numbers])

    def __str__(self) -> str:
        scores = (f"{metric.title} {metric.show(getattr(self, metric.name))}" for metric in self.METRICS)
        return f"{', '.join(scores)}, on {self.images:,} images"

    def __repr__(self) -> str:
        return f"<Evaluation: {self}>"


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
