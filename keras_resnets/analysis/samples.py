"""The images and labels that an analysis works on."""

from typing import Any

import numpy as np

from keras_resnets.data import Data, Split, holdout, load_data
from keras_resnets.data.decoding import centre_reader, each
from keras_resnets.data.labelling import flat_labels
from keras_resnets.errors import UsageError
from keras_resnets.inference.labels import for_model
from keras_resnets.nets.model import ResNet, require_ours
from keras_resnets.tasks import CLASSIFICATION


def sample(model: ResNet, data: Any, count: int = 1000, split: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """A stratified sample of some data, as the images and labels that the other functions take.

    `split` is as for `evaluate`: by default, images that the model was not trained on.
    """
    return read_sample(model, unseen(model, load_data(data, card=require_ours(model).card), split), count)


def unseen(model: ResNet, data: Data, split: str | None = None) -> Split:
    if (card := require_ours(model).card).task != CLASSIFICATION.name or model.architecture.classes == 1:
        raise UsageError("The analyses count wrong classes, so they need one label an image and an output for each.")
    return for_model(card, model.architecture.classes, data, holdout.for_scoring(data, card.memory, split))


def read_sample(model: ResNet, split: Split, count: int) -> tuple[np.ndarray, np.ndarray]:
    chosen, read = split.sample(count), centre_reader(model.transform, model.architecture.input_shape[2])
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
    labels, net = flat_labels(np.asarray(labels), count), model.architecture
    if not net.include_top:
        raise UsageError("This needs a model with include_top=True.")
    if labels.dtype.kind != "i" or labels.max() >= model.card.classes_of(net.classes):
        raise UsageError(f"Labels must be the numbers of the model's outputs, from 0 to {net.classes - 1}.")
    return labels.astype(np.int32)
