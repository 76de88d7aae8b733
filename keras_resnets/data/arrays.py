"""Images and labels as arrays: given directly, in an .npz file, or scikit-learn's digits."""

import os
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_resnets._support.files import as_path
from keras_resnets._support.progress import note
from keras_resnets.data.labelling import Target, joined, labelled
from keras_resnets.data.sets import Data
from keras_resnets.data.splits import SPLIT_NAMES, Split
from keras_resnets.errors import UsageError, some
from keras_resnets.images.pixels import HighBitDepth, Pixels, has_channels_first
from keras_resnets.images.reading import Source


def digits() -> Data:
    """1,797 handwritten digits of 8 x 8 pixels, from the UCI set by Alpaydin and Kaynak."""
    from sklearn.datasets import load_digits

    source = load_digits()
    whole = Split(list(np.rint(source.images[..., None] * 255 / 16).astype(np.uint8)), source.target)
    counts = np.bincount(whole.labels)
    is_test = whole.ranks() < (np.rint(counts * 0.2) / counts)[whole.labels]  # a fifth of each class, once and for all
    return Data("digits", {"train": whole.take(~is_test), "test": whole.take(is_test)}, tuple("0123456789"))


def read_npz(path: Path, target: Target) -> Data:
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = {key.lower(): archive[key] for key in archive}
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise UsageError(f"{path} is not an .npz file of plain arrays (pickles are never read): {error}") from error
    keys = {split: (f"x_{name}", f"y_{name}") for name, split in SPLIT_NAMES.items() if f"x_{name}" in arrays}
    keys = keys or {"train": ("x", "y")}
    if any(key not in arrays for pair in keys.values() for key in pair):
        raise UsageError(f"{path} needs pairs such as x_train and y_train, but holds: {some(arrays) or 'nothing'}.")
    names = arrays.get("class_names")
    parts = {split: labelled(as_images(arrays[x]), arrays[y], target, names) for split, (x, y) in keys.items()}
    return joined(path.stem, parts, target)


def as_images_or_paths(given: Any) -> list[Source]:
    items = list(given) if isinstance(given, Iterator) else given
    if isinstance(next(iter(items), None) if isinstance(items, Iterable) else None, str | os.PathLike):
        return [as_path(path) for path in ([items] if isinstance(items, str) else items)]
    return as_images(items)


def as_images(array: Any) -> list[Source]:
    """Images with their channels last, from a batch or from a list of any sizes."""
    items = list(array) if isinstance(array, Iterator | list | tuple) else None
    if items and all(isinstance(item, Image.Image) for item in items):
        return items
    batches = [np.asarray(item)[None] for item in items] if items else [np.asarray(array)]
    for batch in batches:
        if batch.ndim not in (3, 4) or not batch.size or batch.dtype.kind not in "buif":
            raise UsageError(
                f"Images must be numbers of shape (count, height, width, channels), not {batch.dtype} {batch.shape}."
            )
    white = 255
    if others := [batch for batch in batches if batch.dtype != np.uint8]:
        white = white_of(np.min([b.min() for b in others]), np.max([b.max() for b in others]), others[0].dtype)
    return [as_pixels(image, white) for batch in batches for image in batch]


def white_of(low: float, high: float, dtype: np.dtype) -> int:
    """The value that stands for white among numbers of this range. Resizing may have overshot a little."""
    if low >= -0.02 and high <= 1.02:
        note("The images lie between 0 and 1, so they are multiplied by 255. Models take 0 to 255.")
        return 1
    if low >= -0.02 * high and high <= 260:
        return 255
    if dtype.kind != "f":
        return 65535
    if low >= 0 and np.isfinite(high):
        return 1  # as in a file of floats, which only a model's own range can scale
    raise UsageError(
        f"The images range from {low:g} to {high:g}. Give them as 0 to 255 or 0 to 1, and not normalised: "
        "the model does that itself."
    )


def as_pixels(image: np.ndarray, white: int) -> Pixels:
    image = np.atleast_3d(image)
    if has_channels_first(image.shape):
        raise UsageError(f"Images of shape {image.shape} have their channels first. Transpose them to come last.")
    return image if image.dtype == np.uint8 else HighBitDepth(image, white)
