"""Images of more than 8 bits, and how they become the 0 to 255 that a model takes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

Range = tuple[float, float]


class HighBitDepth(NamedTuple):
    """Values of shape (height, width, channels) that are not uint8, and the value that their form means as white."""

    values: np.ndarray
    white: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def is_eight_bit(self) -> bool:
        """Whether it is an 8-bit image in another type."""
        levels = self.values.astype(np.float32) * np.float32(255 / self.white)
        return bool((np.abs(levels - np.rint(levels).clip(0, 255)) < 1e-3).all())


Pixels = np.ndarray | HighBitDepth


def eight_bits(image: Pixels, pixel_range: Range | None = None) -> np.ndarray:
    """The image as uint8. One of more bits is stretched over a model's range, or else from 0 to its own white."""
    if not isinstance(image, HighBitDepth):
        return image
    low, high = pixel_range or (0, image.white)
    values = np.where(np.isnan(image.values), low, image.values) if image.values.dtype.kind == "f" else image.values
    if not (pixel_range or _within(values.min(), values.max(), high)):
        raise ValueError(f"its values, from {values.min():g} to {values.max():g}, are not within 0 to {high:g}")
    levels = np.subtract(values, low, dtype=np.float64).astype(np.float32) * np.float32(255 / (high - low))
    return np.rint(levels).clip(0, 255).astype(np.uint8)


def choose_range(images: Iterable[Pixels]) -> Range | None:
    """The range that keeps the content of these images, or `None` if their own scale does."""
    samples, extremes, white, all_eight_bit = [], [], 1.0, True
    for image in images:
        if isinstance(image, HighBitDepth) and (values := image.values[np.isfinite(image.values)]).size:
            samples.append(values[:: 1 + values.size // 10_007].astype(np.float64))
            extremes += [float(values.min()), float(values.max())]
            white, all_eight_bit = image.white, all_eight_bit and image.is_eight_bit()
    if all_eight_bit:
        return None
    low, high = min(extremes), max(extremes)
    if low == high:
        return None
    first, last = np.quantile(np.concatenate(samples), (0.002, 0.998)).tolist()
    span = last - first or np.inf  # a few dead or hot pixels must not squeeze all others into one level
    kept = max(low, first - span), min(high, last + span)
    return None if _within(low, high, white) and keeps_own_scale(*kept, white) else kept


def keeps_own_scale(low: float, high: float, white: float) -> bool:
    """Whether such values get enough of the 256 levels as they are."""
    return _within(low, high, white) and high - low > white / 4


def _within(low: float, high: float, white: float) -> bool:
    """Resizing may have overshot a little."""
    return low >= -0.02 * white and high <= 1.02 * white


def has_channels_first(shape: tuple[Any, ...]) -> bool:
    """Whether an image's shape is much likelier (channels, height, width) than a strip with many bands."""
    if len(shape) != 3 or shape[0] not in (1, 2, 3, 4):
        return False
    return shape[2] is None or (shape[2] > 4 and 4 < (shape[1] or shape[2]) <= 4 * shape[2])
