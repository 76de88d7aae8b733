"""From an image file to upright pixels. Pillow reads what it can keep whole, tifffile and imagecodecs the rest.

Others decode a JPEG up to a fifth sooner than Pillow. But imagecodecs fills a cut-off file up in silence, and OpenCV
prints libjpeg's warnings, without the file's name.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from keras_resnets._support.extras import require_extra
from keras_resnets.images.pixels import HighBitDepth, Pixels

MAX_PIXELS = 250_000_000  # the largest phone sensors have 200 million
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "HEIF", "AVIF", "PPM", "JPEG2000")


class Header(NamedTuple):
    height: int
    width: int
    channels: int
    has_high_bit_depth: bool
    is_plain_jpeg: bool = False  # which any decoder shows as we do

    @classmethod
    def of(cls, pixels: Pixels) -> "Header":
        height, width, channels = pixels.shape
        return cls(height, width, channels, isinstance(pixels, HighBitDepth))


@cache
def suffixes() -> frozenset[str]:
    import pillow_heif

    pillow_heif.register_heif_opener()
    return frozenset(suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS)


def decode(file: IO[bytes], channels: int | None = None, at_least: int | None = None) -> Pixels:
    """`channels` is how many the model takes. A JPEG is decoded at the smallest scale that keeps `at_least` pixels."""
    if (bands := _tiff_bands(file, channels)) is not None:
        return bands
    with _open(file) as image:
        if _is_16_bit_colour_png(image):
            require_extra("A 16-bit colour PNG", "codecs", ("imagecodecs",))
            import imagecodecs

            orientation = _orientation(image)
            file.seek(0)
            values = imagecodecs.png_decode(file.read())
            return HighBitDepth(
                _upright(_on_white(values, 65535) if values.shape[2] != 3 else values, orientation), 65535
            )
        if at_least:
            image.draft(None, (at_least, at_least))
        return from_pillow(image)


def header(file: IO[bytes]) -> Header:
    if (bands := _tiff_bands(file)) is not None:
        return Header.of(bands)
    with _open(file) as image:
        has_high_bit_depth = image.mode.startswith(("I", "F")) or _is_16_bit_colour_png(image)
        is_plain_jpeg = image.format == "JPEG" and image.mode in ("L", "RGB") and _orientation(image) == 1
        return Header(image.height, image.width, 1 if _is_grey(image) else 3, has_high_bit_depth, is_plain_jpeg)


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def from_pillow(image: Image.Image) -> Pixels:
    if _orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        return HighBitDepth(np.asarray(image)[..., None], 1 if image.mode == "F" else 65535)
    mode = "L" if _is_grey(image) else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


_readers: list[int | None] = []  # for each thread that is reading, the limit that Pillow had before the first
_lock = threading.Lock()


@contextmanager
def _open(file: IO[bytes]) -> Iterator[Image.Image]:
    """Pillow's limit on pixels holds for the whole process, so ours takes its place only while we read."""
    suffixes()
    with _lock:
        _readers.append(_readers[0] if _readers else Image.MAX_IMAGE_PIXELS)
        Image.MAX_IMAGE_PIXELS = _readers[0] and max(_readers[0], MAX_PIXELS)
    try:
        with Image.open(file, formats=FORMATS) as image:
            _check_size(image.height, image.width)
            yield image
    finally:
        with _lock:
            before = _readers.pop()
            if not _readers:
                Image.MAX_IMAGE_PIXELS = before


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is past the limit of {MAX_PIXELS:,} pixels")


def _is_grey(image: Image.Image) -> bool:
    return Image.getmodebase(image.mode) == "L"


def _is_16_bit_colour_png(image: Any) -> bool:
    """Pillow keeps only the upper 8 bits of these."""
    return image.format == "PNG" and image.mode.startswith("RGB") and "16" in image.tile[0].args


def _tiff_bands(file: IO[bytes], channels: int | None = None) -> Pixels | None:
    """The pixels of a TIFF with more bits or bands than Pillow keeps, and `None` for any other file."""
    magic = file.read(4)
    file.seek(0)
    if magic not in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
        return None
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        series, page = tiff.series[0], tiff.pages.first
        is_plain = page.bitspersample <= 8 and page.samplesperpixel in (1, 3) and len(series.pages) == 1
        if is_plain or page.photometric.name not in ("MINISBLACK", "RGB"):  # type: ignore[attr-defined]
            return None
        _check_size(page.imagelength, page.imagewidth)
        if series.ndim > 3 or series.size > 4 * MAX_PIXELS:
            raise ValueError(f"it holds a stack of shape {series.shape}, not one image")
        if page.compression not in tifffile.TIFF.DECOMPRESSORS or page.bitspersample % 8 or page.predictor == 3:
            require_extra("A TIFF that is packed in this way", "codecs", ("imagecodecs",))
        values = np.atleast_3d(series.asarray())
        values = np.moveaxis(values, series.axes.index("S") if "S" in series.axes else int(np.argmin(values.shape)), 2)
        values = _upright(values, page.tags.valueof("Orientation", 1))
    white = 1 if values.dtype.kind == "f" else 255 if values.dtype == np.uint8 else 65535
    if 8 < page.bitspersample < 16:
        values = np.rint(values * (white / (2**page.bitspersample - 1))).astype(np.uint16)
    # Most programs declare any fourth band as alpha. True transparency is mostly all or nothing.
    has_alpha = any(page.extrasamples) and values.shape[2] in {2, 4} - {channels}
    if has_alpha and np.isin(values[..., -1], (0, white)).mean() > 0.5:
        values = _on_white(values, white)
    return values if values.dtype == np.uint8 else HighBitDepth(values, white)


def _on_white(values: np.ndarray, white: float) -> np.ndarray:
    opacity = values[..., -1:] / np.float32(white)
    blend = values[..., :-1] * opacity + white * (1 - opacity)
    return (blend if values.dtype.kind == "f" else np.rint(blend)).astype(values.dtype)


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation."""
    values = values.swapaxes(0, 1) if orientation >= 5 else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
