"""The images that an export is calibrated and checked on, and how far its outputs lie from the original's."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_resnets._support import files
from keras_resnets.data import Data, Split
from keras_resnets.data.listing import folders_with_images
from keras_resnets.data.sources import load_data
from keras_resnets.errors import UsageError
from keras_resnets.exporting.formats import Runner
from keras_resnets.inference.forward import as_arrays
from keras_resnets.inference.reading import Readable, as_sources
from keras_resnets.nets.net import Net

CALIBRATION_IMAGES, CHECK_IMAGES, SCORED_IMAGES = 128, 128, 2000
_ROUNDING = 1e-5  # of float32, as a share of the outputs' size
_LEAST_SPREAD = 0.1  # of probabilities, which do not vary if all images are of one class


class Samples(NamedTuple):
    checked: np.ndarray
    calibration: np.ndarray | None = None
    scored: Data | None = None  # if there are labels for the model's task


class Comparison(NamedTuple):
    """Attributes:
    difference: The mean error of the outputs, as a share of how much they vary from image to image.
    agreement: The share of the images that keep their best class.
    shift: By how much the distances of the detector have grown.
    """

    difference: float
    agreement: float
    shift: float


def patterns(net: Net) -> Samples:
    """Smooth random pictures, which drive a net more as photos do than noise would."""
    transform = net.card.transform
    coarse = np.random.default_rng(0).integers(256, size=(4, 6, 6, net.input_shape[2]), dtype=np.uint8)
    return Samples(np.stack([transform.resize(image, transform.size) for image in coarse]))


def samples_of(net: Net, source: Any, folder_of_table: files.PathLike | None) -> Samples:
    """Training images to calibrate on and to choose a scheme by, and held-out ones to score."""
    split, data = _load(net, source, folder_of_table)
    sources = split.sample(CALIBRATION_IMAGES + CHECK_IMAGES).images
    readable = Readable(sources, net.card.transform, net.input_shape[2])
    images = np.array([image for _, (image,) in readable.batches(1, "Reading images")])
    if len(images) < 2:
        raise UsageError(f"Calibration needs at least two images, and {source} has {len(images)}.")
    scored = data and replace(data, splits={data.name_of(): data.split().sample(SCORED_IMAGES)})
    return Samples(images[: len(images) // 2], images[len(images) // 2 :], scored)


def _load(net: Net, source: Any, folder_of_table: files.PathLike | None) -> tuple[Split, Data | None]:
    """A folder needs no classes, and labels need not be of the model's task."""
    path = files.as_path(source) if isinstance(source, str | Path) else None
    if path and path.is_dir() and not any(folders_with_images(path)):
        found = as_sources(path)
        return Split(found, np.zeros(len(found), int)), None
    try:
        data = labelled = load_data(source, images=folder_of_table, card=net.card)
    except UsageError:
        data, labelled = load_data(source, images=folder_of_table), None
    return data.split(preferred=("train", "val", "test")), labelled


class Reference:
    """What the original gives for some images."""

    def __init__(self, net: Net, images: np.ndarray, tolerance: float) -> None:
        # A runtime gets one image and then larger batches, to show that the batch size is free.
        self._batches = [part for part in np.split(np.float32(images), range(1, len(images), 8)) if len(part)]
        with keras.device("cpu:0"):  # a GPU's TF32 would fail the check
            results = [as_arrays(net.forward(keras.ops.array(batch))) for batch in self._batches]
        self._outputs = np.concatenate([result.outputs for result in results])
        detector = net.detector
        self._distances = detector and detector.distances(np.concatenate([result.features for result in results]))
        least = _LEAST_SPREAD if net.gives_probabilities else _ROUNDING / tolerance
        spread = np.abs(self._outputs - self._outputs.mean(axis=0)).mean()
        self._spread = max(spread, least * np.abs(self._outputs).mean(), 1e-30)

    def compare(self, runner: Runner) -> Comparison:
        with keras.device("cpu:0"):
            outputs, *others = map(np.concatenate, zip(*map(runner, self._batches), strict=True))
        return Comparison(
            float(np.abs(outputs - self._outputs).mean() / self._spread),
            float(np.mean(outputs.argmax(axis=-1) == self._outputs.argmax(axis=-1))),
            float(np.median(others[1] - self._distances)) if len(others) > 1 else 0.0,
        )
