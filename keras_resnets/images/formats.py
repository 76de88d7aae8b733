"""From an image file to upright pixels. Pillow reads what it can keep whole, and other libraries the rest.

Others decode a JPEG up to a fifth sooner than Pillow. But imagecodecs fills a cut-off file up in silence, and OpenCV
prints libjpeg's warnings, without the file's name.
"""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps

from keras_resnets._support.extras import require_extra
from keras_resnets.images import dicom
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


class Decoded(NamedTuple):
    """An image as a viewer shows it, and as it is stored, which is what its digest is of."""

    shown: Pixels
    stored: Pixels


@cache
def suffixes() -> frozenset[str]:
    import pillow_heif

    pillow_heif.register_heif_opener()
    return frozenset(
        {".dcm", ".dicom", *(suffix for suffix, name in Image.registered_extensions().items() if name in FORMATS)}
    )


def has_image_suffix(name: str) -> bool:
    return "." in name and f".{name.strip().lower().rpartition('.')[2]}" in suffixes()


def decode(file: IO[bytes], channels: int | None = None, at_least: int | None = None) -> Decoded:
    """`channels` is how many the model takes. A JPEG is decoded at the smallest scale that keeps `at_least` pixels."""
    if (decoded := _beyond_pillow(file, channels)) is not None:
        return decoded
    with _open(file) as image:
        if _is_16_bit_colour_png(image):
            require_extra("A 16-bit colour PNG", "codecs", ("imagecodecs",))
            import imagecodecs

            orientation = _orientation(image)
            file.seek(0)
            values = imagecodecs.png_decode(file.read())
            pixels = HighBitDepth(
                _upright(_on_white(values, 65535) if values.shape[2] != 3 else values, orientation), 65535
            )
            return Decoded(pixels, pixels)
        if at_least:
            image.draft(None, (at_least, at_least))
        image.decodermaxblock = 2**23  # after each block, a thread must wait for Python's lock
        return from_pillow(image)


def _beyond_pillow(file: IO[bytes], channels: int | None = None) -> Decoded | None:
    start = file.read(132)
    file.seek(0)
    if start[128:] == b"DICM":
        pixels = dicom.decode(file, MAX_PIXELS)
        return Decoded(pixels, pixels)
    return _tiff_bands(file, channels) if start[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+") else None


def header(file: IO[bytes]) -> Header:
    if (decoded := _beyond_pillow(file)) is not None:
        return Header.of(decoded.shown)
    with _open(file) as image:
        has_high_bit_depth = image.mode.startswith(("I", "F")) or _is_16_bit_colour_png(image)
        is_plain_jpeg = image.format == "JPEG" and image.mode in ("L", "RGB") and _orientation(image) == 1
        is_plain_jpeg = is_plain_jpeg and not _to_srgb(image.info.get("icc_profile"), image.mode)
        return Header(image.height, image.width, 1 if _is_grey(image) else 3, has_high_bit_depth, is_plain_jpeg)


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def from_pillow(image: Image.Image) -> Decoded:
    if _orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    stored = _pixels(image)
    if image.mode == "P" and image.info.get("icc_profile"):
        image = image.convert("RGBA")
    conversion = _to_srgb(image.info.get("icc_profile"), image.mode)
    return Decoded(_pixels(conversion.apply(image)) if conversion else stored, stored)


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes | None, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is broken or not of these pixels, which viewers ignore too."""
    if not profile or mode not in ("RGB", "RGBA", "CMYK"):
        return None
    try:
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if (own.profile.profile_description or "").startswith("sRGB"):
            return None
        return ImageCms.buildTransform(own, ImageCms.createProfile("sRGB"), mode, "RGBA" if mode == "RGBA" else "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None


def _pixels(image: Image.Image) -> Pixels:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these at 255
        return HighBitDepth(np.asarray(image)[..., None], 1 if image.mode == "F" else 65535)
    mode = "L" if _is_grey(image) else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


_readers: list[int | None] = []  # for each thread that is reading, the limit that Pillow had before the first
_lock = threading.Lock()


@contextmanager
def _open(file: IO[bytes]) -> Iterator[ImageFile.ImageFile]:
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


def _tiff_bands(file: IO[bytes], channels: int | None) -> Decoded | None:
    """A TIFF with more bits or bands than Pillow keeps, and `None` for any other."""
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        series, page = tiff.series[0], tiff.pages.first
        is_plain = page.bitspersample <= 8 and page.samplesperpixel in (1, 3) and len(series.pages) == 1
        if is_plain or page.photometric.name not in ("MINISBLACK", "MINISWHITE", "RGB"):  # type: ignore[attr-defined]
            file.seek(0)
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
    is_negative = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
    shown = values if not is_negative else white - values if values.dtype.kind == "f" else ~values
    return Decoded(*(own if own.dtype == np.uint8 else HighBitDepth(own, white) for own in (shown, values)))


def _on_white(values: np.ndarray, white: float) -> np.ndarray:
    opacity = values[..., -1:] / np.float32(white)
    blend = values[..., :-1] * opacity + white * (1 - opacity)
    return (blend if values.dtype.kind == "f" else np.rint(blend)).astype(values.dtype)


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation."""
    values = values.swapaxes(0, 1) if orientation >= 5 else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
