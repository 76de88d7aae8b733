"""`evaluate`: how well a model does on labelled images."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_resnets._support import figures
from keras_resnets._support.files import PathLike, as_path
from keras_resnets.data import Split, holdout, load_data
from keras_resnets.data.decoding import batched, centre_reader, each, whole_reader
from keras_resnets.data.images import Source
from keras_resnets.data.transform import Transform
from keras_resnets.errors import UsageError, check_choice
from keras_resnets.inference.classifier import Classifier, open_classifier
from keras_resnets.inference.labels import for_model, output_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MATRIX_IN_JSON_UP_TO = 200  # classes


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns.

    Attributes:
        accuracy: The share of the images whose most likely class is right.
        top5_accuracy: The share whose class is among the five most likely.
        loss: The mean cross-entropy.
        images: How many were scored.
        per_class: The `images`, `precision`, `recall` and `f1` of each class that has images.
        classes: The classes that occur or were predicted.
        confusion_cells: A row of (true class, predicted class, images) for each pair that occurs. The classes
            are places in `classes`.
    """

    accuracy: float
    top5_accuracy: float
    loss: float
    images: int
    per_class: dict[str, dict[str, float]] = field(repr=False)
    classes: list[str] = field(repr=False)
    confusion_cells: np.ndarray = field(repr=False)

    @cached_property
    def confusion(self) -> np.ndarray:
        """The same as a matrix, with the truth in rows. In JSON it is null past 200 classes."""
        matrix = np.zeros((len(self.classes),) * 2, np.int64)
        matrix[tuple(self.confusion_cells[:, :2].T)] = self.confusion_cells[:, 2]
        return matrix

    def to_json(self) -> dict[str, Any]:
        matrix = self.confusion.tolist() if len(self.classes) <= MATRIX_IN_JSON_UP_TO else None
        return vars(self) | {"confusion_cells": self.confusion_cells.tolist(), "confusion": matrix}

    def plot(self) -> "Figure":
        """The confusion matrix as a picture."""
        return figures.confusion(self.confusion_cells, self.classes)


def _ten_crop(image: np.ndarray, transform: Transform) -> Iterator[np.ndarray]:
    resized, (height, width) = transform.zoomed(image, 256 / 224), transform.size
    bottom, right = resized.shape[0] - height, resized.shape[1] - width
    corners = ((0, 0), (0, right), (bottom, 0), (bottom, right), (bottom // 2, right // 2))
    yield np.stack([resized[top : top + height, left : left + width] for top, left in corners])


def _multi_scale(image: np.ndarray, transform: Transform) -> Iterator[np.ndarray]:
    for side in (224, 256, 384, 480, 640):
        yield transform.zoomed(image, side / 224)[None]


# The views of an image in Deep Residual Learning, section 3.4, and the largest zoom that they need.
# Each is also mirrored, and their probabilities are averaged.
VIEWS: dict[str, tuple[Callable[[np.ndarray, Transform], Iterator[np.ndarray]], float]] = {
    "ten_crop": (_ten_crop, 256 / 224),
    "multi_scale": (_multi_scale, 640 / 224),
}


def evaluate(
    model: Any,
    data: Any,
    *,
    weights: PathLike | None = None,
    split: str | None = None,
    views: str = "center",
    precision: str = "float32",
    confusion: PathLike | None = None,
    force: bool = False,
) -> Evaluation:
    """Score a model on labelled images that it was not trained on. Labels are matched with its classes by name.

    Args:
        model: Anything that `load_model` takes, or an exported `.onnx` or `.tflite` file.
        data: Anything that `load_data` takes.
        weights: Weights for a model given by name.
        split: By default the test split, or else the validation split, or else all the images. It can be one that
            the model's own run drew. Only `"train"` is scored whole, learned or not.
        views: `"center"` is the model's own transform, and `"test_size"` the larger one of published weights.
            `"ten_crop"` and `"multi_scale"` are the paper's.
        precision: `"float32"`, or as for `train`.
        confusion: A `.png`, `.svg` or `.pdf` file to draw the confusion matrix into.
        force: Replace that file although it is not an earlier confusion matrix.
    """
    check_choice("views", views, ("center", "test_size", *VIEWS))
    data = load_data(data)
    if confusion:
        check_choice("picture format", as_path(confusion).suffix.lower(), figures.SUFFIXES)
        inputs = (image for part in data.splits.values() for image in part.images)
        confusion = figures.CONFUSION.claim(confusion, force, inputs)
    classifier = open_classifier(model, weights, precision)
    unseen = holdout.for_scoring(data, classifier.card.memory, split)
    result = score(classifier, for_model(classifier.card, classifier.classes, data, unseen), views)
    if confusion:
        figures.save(result.plot(), as_path(confusion), figures.CONFUSION)
    return result


def score(classifier: Classifier, split: Split, views: str) -> Evaluation:
    """Score all of a split whose labels are the numbers of the model's outputs."""
    guesses, truths, done = [], [], 0
    for probabilities in _probabilities(classifier, split.images, views):
        labels, done = split.labels[done : done + len(probabilities)], done + len(probabilities)
        guesses.append(np.argsort(-probabilities, axis=1, kind="stable")[:, :5].copy())
        truths.append(probabilities[np.arange(len(labels)), labels])
    names = output_names(classifier.card, classifier.classes)
    return _summary(split.labels, np.concatenate(guesses), np.concatenate(truths), names)


def _probabilities(classifier: Classifier, sources: Sequence[Source], views: str) -> Iterator[np.ndarray]:
    transform = classifier.card.test_transform if views == "test_size" else classifier.card.transform
    if transform is None:
        raise UsageError("test_size needs weights whose publisher states one.")
    if views in ("test_size", "multi_scale") and not classifier.takes_any_size:
        raise UsageError(f"The {views} views need other sizes than the one that this model takes.")
    if views not in VIEWS:
        images = each(centre_reader(transform, classifier.channels), sources, "Predicting")
        yield from (classifier(batch) for batch in batched(images, classifier.batch_size))
        return
    cut, zoom = VIEWS[views]
    for image in each(whole_reader(transform, classifier.channels, zoom), sources, "Predicting"):
        seen = [classifier([*view, *view[:, :, ::-1]]) for view in cut(image, transform)]
        yield np.concatenate(seen).mean(axis=0, keepdims=True)


def _summary(labels: np.ndarray, guesses: np.ndarray, truths: np.ndarray, names: list[str]) -> Evaluation:
    from sklearn.metrics import precision_recall_fscore_support

    occurring, places = np.unique([labels, guesses[:, 0]], return_inverse=True)
    pairs, counts = np.unique(places.reshape(2, -1).T, axis=0, return_counts=True)
    with warnings.catch_warnings(action="ignore"):  # that so many classes may be a regression
        scores = precision_recall_fscore_support(labels, guesses[:, 0], labels=occurring, zero_division=0)
    return Evaluation(
        accuracy=float(np.mean(guesses[:, 0] == labels)),
        top5_accuracy=float(np.mean((guesses == labels[:, None]).any(axis=1))),
        loss=float(-np.log(np.maximum(truths, 1e-45)).mean()),
        images=len(labels),
        per_class={
            names[label]: {"images": int(count), "precision": float(p), "recall": float(r), "f1": float(f1)}
            for label, p, r, f1, count in zip(occurring, *scores, strict=True)
            if count
        },
        classes=[names[label] for label in occurring],
        confusion_cells=np.column_stack([pairs, counts]),
    )
