"""`evaluate`: how well a model does on labelled images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax

from keras_resnets import figures
from keras_resnets.data import load_data
from keras_resnets.data.decoding import ahead, centre_reader, decode, whole_reader
from keras_resnets.errors import UsageError, check_choice
from keras_resnets.files import PathLike
from keras_resnets.inference import batch_size_for, predictor
from keras_resnets.labels import for_model, output_names
from keras_resnets.loading import load_trained
from keras_resnets.model import ResNet
from keras_resnets.progress import note, track
from keras_resnets.transform import Transform

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
        confusion: Counts for those classes, with the truth in rows and the predictions in columns.
    """

    accuracy: float
    top5_accuracy: float
    loss: float
    images: int
    per_class: dict[str, dict[str, float]] = field(repr=False)
    classes: list[str] = field(repr=False)
    confusion: np.ndarray = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"confusion": self.confusion.tolist()}

    def plot(self) -> "Figure":
        """The confusion matrix as a picture."""
        return figures.confusion(self.confusion, self.classes)


def _ten_crop(image: np.ndarray, transform: Transform) -> Iterator[np.ndarray]:
    resized, (height, width) = transform.resize(image, transform.covering(image, 256 / 224)), transform.size
    bottom, right = resized.shape[0] - height, resized.shape[1] - width
    corners = ((0, 0), (0, right), (bottom, 0), (bottom, right), (bottom // 2, right // 2))
    yield np.stack([resized[top : top + height, left : left + width] for top, left in corners])


def _multi_scale(image: np.ndarray, transform: Transform) -> Iterator[np.ndarray]:
    for side in (224, 256, 384, 480, 640):
        yield transform.resize(image, transform.covering(image, side / 224))[None]


# The views of an image in Deep Residual Learning, section 3.4, and the largest zoom that they need.
# Each is also mirrored, and their probabilities are averaged.
VIEWS: dict[str, tuple[Callable[[np.ndarray, Transform], Iterator[np.ndarray]], float]] = {
    "ten_crop": (_ten_crop, 256 / 224),
    "multi_scale": (_multi_scale, 640 / 224),
}


def evaluate(
    model: ResNet | PathLike,
    data: Any,
    *,
    weights: PathLike | None = None,
    split: str | None = None,
    views: str = "center",
    precision: str = "float32",
    confusion: PathLike | None = None,
) -> Evaluation:
    """Score a model on labelled images. Labels are matched with the model's classes by name.

    Args:
        model: Anything that `load_model` takes.
        data: Anything that `load_data` takes.
        weights: Weights for a model given by name.
        split: By default the test split, or else the validation split, or else all the images.
        views: `"center"` is the model's own transform. `"ten_crop"` and `"multi_scale"` are the paper's.
        precision: `"float32"`, or as for `train`.
        confusion: A `.png`, `.svg` or `.pdf` file to draw the confusion matrix into.
    """
    check_choice("views", views, ("center", *VIEWS))
    if confusion:
        check_choice("picture format", Path(confusion).suffix.lower(), (".png", ".svg", ".pdf", ".jpg"))
    model, data = load_trained(model, weights), load_data(data)
    if split is None and list(data.splits) == ["train"]:
        note(f"{data.name} has no test or validation split, so all its images are scored, trained on or not.")
    scored = for_model(model, data, data.split(split))
    guesses, truths, done = [], [], 0
    for probabilities in class_probabilities(model, scored.images, views, precision):
        labels, done = scored.labels[done : done + len(probabilities)], done + len(probabilities)
        guesses.append(np.argsort(-probabilities, axis=1, kind="stable")[:, :5].copy())
        truths.append(probabilities[np.arange(len(labels)), labels])
    result = _summary(scored.labels, np.concatenate(guesses), np.concatenate(truths), output_names(model))
    if confusion:
        figures.save(result.plot(), Path(confusion))
    return result


def class_probabilities(model: ResNet, sources: Any, views: str, precision: str) -> Iterator[np.ndarray]:
    """The probability of each class, a batch of images at a time."""
    forward, channels = predictor(model, precision), model.architecture.input_shape[2]

    def probabilities(batch: np.ndarray) -> np.ndarray:
        logits = forward(batch).astype(np.float64)
        if not np.isfinite(logits).all():
            raise UsageError("The model's outputs are NaN or infinite. Its weights are damaged or have diverged.")
        return softmax(logits, axis=1)

    if views == "center":
        (images,), size = decode((sources, centre_reader(model.transform, channels))), batch_size_for(model)
        yield from map(probabilities, track(images.batches(size), "Predicting", -(-len(images) // size)))
        return
    cut, zoom = VIEWS[views]
    (images,) = decode((sources, whole_reader(model.transform, channels, zoom)))
    for image in track(ahead(images.__getitem__, range(len(images)), images.threads), "Predicting", len(images)):
        seen = [probabilities(np.concatenate([view, view[:, :, ::-1]])) for view in cut(image, model.transform)]
        yield np.concatenate(seen).mean(axis=0, keepdims=True)


def _summary(labels: np.ndarray, guesses: np.ndarray, truths: np.ndarray, names: list[str]) -> Evaluation:
    from sklearn.metrics import precision_recall_fscore_support

    occurring, (rows, columns) = np.unique([labels, guesses[:, 0]], return_inverse=True)
    confusion = np.zeros((len(occurring),) * 2, np.int64)
    np.add.at(confusion, (rows, columns), 1)
    scores = precision_recall_fscore_support(labels, guesses[:, 0], labels=occurring, zero_division=0)
    return Evaluation(
        accuracy=float(np.mean(guesses[:, 0] == labels)),
        top5_accuracy=float(np.mean((guesses == labels[:, None]).any(axis=1))),
        loss=float(-np.log(np.maximum(truths, 1e-300)).mean()),
        images=len(labels),
        per_class={
            names[label]: {"images": int(count), "precision": float(p), "recall": float(r), "f1": float(f1)}
            for label, p, r, f1, count in zip(occurring, *scores, strict=True)
            if count
        },
        classes=[names[label] for label in occurring],
        confusion=confusion,
    )
