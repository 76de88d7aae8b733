"""The images and labels that an analysis works on."""

from typing import Any

import numpy as np

from keras_resnets.data import Data, Split, load_data
from keras_resnets.data.labelling import flat_labels
from keras_resnets.errors import UsageError
from keras_resnets.images.reading import Reader, each
from keras_resnets.inference.labels import for_model
from keras_resnets.inference.unseen import unseen
from keras_resnets.nets.model import ResNet, require_ours
from keras_resnets.tasks import CLASSIFICATION


def sample(model: ResNet, data: Any, count: int = 1000, split: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """A stratified sample of some data, as the images and labels that the other functions take.

    `split` is as for `evaluate`: by default, images that the model was not trained on.
    """
    return read_sample(model, to_analyse(model, load_data(data, card=require_ours(model).card), split), count)


def to_analyse(model: ResNet, data: Data, split: str | None = None) -> Split:
    if (card := require_ours(model).card).task != CLASSIFICATION.name or model.architecture.classes == 1:
        raise UsageError("The analyses measure the error rate, so they need a single-label classifier.")
    return for_model(card, model.architecture.classes, data, unseen(data, [[card]], split).split)


def read_sample(model: ResNet, split: Split, count: int) -> tuple[np.ndarray, np.ndarray]:
    chosen, read = split.sample(count), Reader(model.transform, model.architecture.input_shape[2])
    return np.stack(list(each(read, chosen.images, "Reading images"))), chosen.labels


def checked_images(model: ResNet, images: Any) -> np.ndarray:
    images, shape = np.asarray(images), require_ours(model).architecture.input_shape
    fits = images.ndim == 4 and all(
        wanted in (None, found) for wanted, found in zip(shape, images.shape[1:], strict=True)
    )
    if not fits or not len(images):
        raise UsageError(f"The model takes a batch of images of shape {shape}, not an array of shape {images.shape}.")
    return images


def checked_labels(model: ResNet, labels: Any, count: int) -> np.ndarray:
    labels = flat_labels(np.asarray(labels), count)
    arch = model.architecture
    if not arch.include_top:
        raise UsageError("This needs a model with include_top=True.")
    if labels.dtype.kind != "i" or labels.max() >= model.card.classes_of(arch.classes):
        raise UsageError(f"Labels must be the numbers of the model's outputs, from 0 to {arch.classes - 1}.")
    return labels.astype(np.int32)
