"""A caller's `tf.data.Dataset`, read once into a temporary file so that it can be read in any order."""

import hashlib
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_resnets.data.arrays import as_pixels, pixel_scale
from keras_resnets.data.images import Record
from keras_resnets.errors import UsageError
from keras_resnets.progress import track


class Spool:
    """Images in a file that vanishes with this object."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._places: list[tuple[int, tuple[int, ...]]] = []
        self._lock = threading.Lock()

    def add(self, pixels: np.ndarray) -> Record:
        self._places.append((self._file.tell(), pixels.shape))
        self._file.write(pixels.tobytes())
        return Record(self, len(self._places) - 1)

    def __call__(self, number: int) -> np.ndarray:
        offset, shape = self._places[number]
        with self._lock:
            self._file.seek(offset)
            return np.frombuffer(self._file.read(int(np.prod(shape))), np.uint8).reshape(shape)


def read_dataset(dataset: Any) -> tuple[list[Record], np.ndarray]:
    """The images and labels of a dataset of `(image, label)` pairs or `{"image", "label"}` dicts, batched or not."""
    import tensorflow as tf

    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise UsageError("The dataset never ends. Remove its repeat(): the trainer repeats it itself.")
    scale = 1
    if _pair(dataset.element_spec)[0].dtype != tf.uint8:
        ranges = np.array([(image.min(), image.max()) for image, _ in _examples(dataset)] or [(0, 255)])
        scale = pixel_scale(ranges.min(), ranges.max())
    spool, rows = Spool(), []
    for image, label in _examples(dataset):
        pixels = as_pixels(image, scale)
        rows.append((hashlib.sha256(pixels.tobytes()).digest(), spool.add(pixels), label))
    if not rows:
        raise UsageError("The dataset is empty.")
    # A dataset may shuffle itself differently each time. Sorting by content lets a run resume exactly.
    rows.sort(key=lambda row: row[0])
    return [record for _, record, _ in rows], np.array([label for *_, label in rows])


def _pair(element: Any) -> tuple[Any, Any]:
    if isinstance(element, dict) and {"image", "label"} <= element.keys():
        return element["image"], element["label"]
    if isinstance(element, tuple) and len(element) == 2:
        return element
    raise UsageError('A dataset must give (image, label) pairs, or dicts with "image" and "label".')


def _examples(dataset: Any) -> Iterator[tuple[np.ndarray, Any]]:
    for element in track(dataset.as_numpy_iterator(), "Reading the dataset"):
        image, label = map(np.asarray, _pair(element))
        if image.ndim not in (2, 3, 4):
            raise UsageError(f"The dataset gives images of shape {image.shape}, not (height, width, channels).")
        # Three axes are one image, or a batch of grey ones with a label each.
        is_batch = image.ndim == 4 or (image.ndim == 3 and image.shape[2] > 4 and label.shape[:1] == image.shape[:1])
        yield from zip(image, label, strict=True) if is_batch else [(image, label)]
