"""A caller's `tf.data.Dataset`, read once into a temporary file so that it can be read in any order."""

import hashlib
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from keras_resnets._support.progress import track
from keras_resnets.data.arrays import as_pixels, white_of
from keras_resnets.errors import UsageError
from keras_resnets.images.pixels import Pixels, eight_bits, keeps_own_scale
from keras_resnets.images.reading import Record


class Spool:
    """Images in a file that vanishes with this object."""

    def __init__(self, white: int) -> None:
        self._file, self._white = tempfile.TemporaryFile(), white  # noqa: SIM115
        self._places: list[tuple[int, int, np.dtype, tuple[int, ...]]] = []
        self._lock = threading.Lock()

    def add(self, values: np.ndarray) -> Record:
        self._places.append((self._file.tell(), values.nbytes, values.dtype, values.shape))
        self._file.write(values.tobytes())
        return Record(self, len(self._places) - 1)

    def __call__(self, number: int) -> Pixels:
        offset, size, dtype, shape = self._places[number]
        with self._lock:
            self._file.seek(offset)
            return as_pixels(np.frombuffer(self._file.read(size), dtype).reshape(shape), self._white)


def read_dataset(dataset: Any) -> tuple[list[Record], np.ndarray]:
    """The images and labels of a dataset of `(image, label)` pairs or `{"image", "label"}` dicts, batched or not."""
    import tensorflow as tf

    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise UsageError("The dataset never ends. Remove its repeat(): the trainer repeats it itself.")
    low, high, dtype = 0, 255, np.dtype(_pair(dataset.element_spec)[0].dtype.as_numpy_dtype)
    if dtype != np.uint8:
        ranges = np.array([(image.min(), image.max()) for image, _ in _examples(dataset)] or [(low, high)], float)
        low, high = ranges.min(), ranges.max()
    white = white_of(low, high, dtype)
    needs_bits = white == 65535 or not keeps_own_scale(low, high, white)
    spool, rows = Spool(white), []
    for image, label in _examples(dataset):
        pixels = as_pixels(image, white)
        values = image if needs_bits else eight_bits(pixels)
        rows.append((hashlib.sha256(values.tobytes()).digest(), spool.add(values), label))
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
