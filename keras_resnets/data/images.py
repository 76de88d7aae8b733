"""From a file, a record or an array to upright pixels. Training, evaluation and prediction all read here."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageOps

from keras_resnets.errors import UsageError

MAX_PIXELS = 250_000_000  # the largest phone sensors have 200 million
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "HEIF", "AVIF", "PPM", "JPEG2000")

pillow_heif.register_heif_opener()
SUFFIXES = frozenset(suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS)
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


@dataclass(frozen=True, slots=True)
class Record:
    """An image that is fetched by its number from some store, as pixels or as an encoded file."""

    store: Callable[[int], np.ndarray | bytes]
    number: int

    def __str__(self) -> str:
        return f"image {self.number}"


Source = Path | Record | np.ndarray


def read(source: Source, channels: int, at_least: int | None = None) -> np.ndarray:
    """Pixels of shape (height, width, channels) and type uint8.

    A large JPEG is decoded at a reduced scale, which is much faster, if `at_least` gives a size that will do.
    """
    content = _fetch(source)
    if isinstance(content, np.ndarray):
        return _with_channels(content, channels)
    with _open(content) as image:
        if at_least:
            image.draft(None, (at_least, at_least))
        return _with_channels(_pixels(ImageOps.exif_transpose(image)), channels)


def measure(source: Source) -> tuple[int, ...] | None:
    """Height, width and channels from the header alone, or `None` if it cannot be read."""
    content = _fetch(source)
    if isinstance(content, np.ndarray):
        return content.shape
    try:
        with _open(content) as image:
            return image.height, image.width, 1 if _is_grey(image) else 3
    except Exception:  # decoders raise all kinds; `read` will report the file
        return None


def _fetch(source: Source) -> Path | bytes | np.ndarray:
    return source.store(source.number) if isinstance(source, Record) else source


def _open(content: Path | bytes) -> Image.Image:
    image = Image.open(io.BytesIO(content) if isinstance(content, bytes) else content, formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise ValueError(f"{image.width} x {image.height} is past the limit of {MAX_PIXELS:,} pixels")
    return image


def _is_grey(image: Image.Image) -> bool:
    return Image.getmodebase(image.mode) == "L"


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        values, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its values, from {values.min()} to {values.max()}, are not within 0 to {white}")
        return np.rint(values * np.float32(255 / white)).astype(np.uint8)[..., None]
    mode = "L" if _is_grey(image) else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image.convert(mode)))


def _with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    found = pixels.shape[2]
    if found == channels:
        return pixels
    if (found, channels) == (1, 3):
        return np.repeat(pixels, 3, axis=2)
    if (found, channels) == (3, 1):
        return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    raise UsageError(f"The images have {found} channels, but the model takes {channels}.")
