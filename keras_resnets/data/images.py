"""An image from any source: its pixels, and the digest that it is known by. Every command reads here."""

import hashlib
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from keras_resnets.data import formats
from keras_resnets.data.formats import Header
from keras_resnets.data.pixels import Deep, Pixels, Range, eight_bits

# A JPEG of twice this size or more is known by its pixels at a reduced scale, which decode several times sooner.
DIGEST_SIZE = 512


@dataclass(frozen=True, slots=True)
class Record:
    """An image that is fetched by its number from some store, as pixels or as an encoded file."""

    store: Callable[[int], Pixels | bytes]
    number: int


Source = Path | Record | Image.Image | Pixels


def load(source: Source, channels: int | None = None, at_least: int | None = None) -> Pixels:
    """Upright pixels of shape (height, width, channels), with all their bits and bands."""
    content = source.store(source.number) if isinstance(source, Record) else source
    if isinstance(content, Path | bytes):
        with _open(content) as file:
            return formats.decode(file, channels, at_least)
    return formats.from_pillow(content) if isinstance(content, Image.Image) else content


def read(source: Source, channels: int, at_least: int | None = None, pixel_range: Range | None = None) -> np.ndarray:
    """Pixels of type uint8, with so many channels.

    A large JPEG is decoded at a reduced scale, which is much faster, if `at_least` gives a size that will do.
    """
    pixels = eight_bits(load(source, channels, at_least), pixel_range)
    check_channels(pixels, channels)
    if pixels.shape[2] == channels:
        return pixels
    if channels == 3:
        return np.repeat(pixels, 3, axis=2)
    return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]


def check_channels(pixels: Pixels, channels: int) -> None:
    """Only grey and RGB can become each other."""
    if (found := pixels.shape[2]) != channels and {found, channels} != {1, 3}:
        raise ValueError(f"it has {found} channels, but the model takes {channels}")


def digest(source: Source) -> int:
    """64 bits that follow from the pixels alone, whatever the name, the format or the type of the numbers."""
    image = load(source, at_least=DIGEST_SIZE)
    pixels = image.values.astype("<f4") if isinstance(image, Deep) and not image.is_eight_bit() else eight_bits(image)
    if all((rows == rows[..., :1]).all() for rows in (pixels[len(pixels) // 2], pixels)):
        pixels = pixels[..., :1]  # grey, however it is stored
    content = hashlib.sha256(repr(pixels.shape).encode())
    content.update(np.ascontiguousarray(pixels).data)
    return int.from_bytes(content.digest()[:8])


def measure(source: Source) -> Header | None:
    """What the header says, or `None` if it cannot be read."""
    try:
        content = source.store(source.number) if isinstance(source, Record) else source
        if not isinstance(content, Path | bytes):
            return Header.of(load(content))
        with _open(content) as file:
            return formats.header(file)
    except Exception:  # decoders raise all kinds; `read` will report the file
        return None


def _open(content: Path | bytes) -> IO[bytes]:
    if isinstance(content, bytes):
        return io.BytesIO(content)
    if content.exists() and not content.is_file():
        raise ValueError("it is a pipe or a device, not a file")
    return content.open("rb")


def name_of(sources: Sequence[Source], number: int) -> str:
    return str(source) if isinstance(source := sources[number], Path) else f"image {number}"
