"""From an image's source to its pixels. Every command reads here."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from keras_resnets._backend.resources import CORES
from keras_resnets._backend.threads import ahead
from keras_resnets._support.progress import note, track
from keras_resnets.errors import Failure, UnreadableError
from keras_resnets.images import formats
from keras_resnets.images.formats import Decoded, Header
from keras_resnets.images.pixels import Pixels, Range, eight_bits
from keras_resnets.images.transform import Transform

SPARE = 2  # a large JPEG is decoded at a reduced scale that keeps this many times the needed size
SCAN_SIZE = 512  # and for its digest, at one that keeps this size
_CHUNK = 16
_TINY = 64 * 64  # pixels. Such an image is mostly Python's work, so threads would only hold each other up
_LONG_WAIT = 5000  # images


@dataclass(frozen=True, slots=True)
class Record:
    """An image that is fetched by its number from some store, as pixels or as an encoded file."""

    store: Callable[[int], Pixels | bytes]
    number: int


Content = Path | bytes | Image.Image | Pixels
Source = Content | Record


def fetch(source: Source) -> Content:
    return source.store(source.number) if isinstance(source, Record) else source


def decode(source: Source, channels: int | None = None, at_least: int | None = None) -> Decoded:
    content = fetch(source)
    if isinstance(content, Path | bytes):
        with _open(content) as file:
            return formats.decode(file, channels, at_least)
    return formats.from_pillow(content) if isinstance(content, Image.Image) else Decoded(content, content)


def load(source: Source, channels: int | None = None, at_least: int | None = None) -> Pixels:
    """Pixels as a viewer shows them, of shape (height, width, channels), with all their bits and bands."""
    return decode(source, channels, at_least).shown


def read(source: Source, channels: int, at_least: int | None = None, pixel_range: Range | None = None) -> np.ndarray:
    """Pixels of type uint8, with so many channels.

    A large JPEG is decoded at a reduced scale, which is much faster, if `at_least` gives a size that will do.
    """
    pixels = eight_bits(load(source, channels, at_least), pixel_range)
    if not can_convert(pixels.shape[2], channels):
        raise ValueError(f"it has {pixels.shape[2]} channels, but the model takes {channels}")
    if pixels.shape[2] == channels:
        return pixels
    if channels == 3:
        return np.repeat(pixels, 3, axis=2)
    return np.asarray(Image.fromarray(pixels).convert("L"))[..., None]


def can_convert(found: Any, channels: int) -> Any:
    """Only grey and RGB can become each other. `found` may be an array."""
    return (found == channels) | ((found == 4 - channels) & (channels in (1, 3)))


def measure(source: Source) -> Header | None:
    """What the header says, or `None` if it cannot be read."""
    try:
        content = fetch(source)
        if not isinstance(content, Path | bytes):
            return Header.of(load(content))
        with _open(content) as file:
            return formats.header(file)
    except Exception:  # decoders raise all kinds; `read` will report the file
        return None


def _open(content: Path | bytes) -> IO[bytes]:
    if isinstance(content, bytes):
        return io.BytesIO(content)
    if not content.is_file() and content.exists():
        raise ValueError("it is a pipe or a device, not a file")
    return content.open("rb")


@dataclass(frozen=True)
class Reader:
    """Reads an image as a model is evaluated on it or, with a `zoom`, whole and no larger than crops at that need."""

    transform: Transform
    channels: int
    zoom: float | None = None

    def __call__(self, source: Source) -> np.ndarray:
        image = read(source, self.channels, self.at_least, self.transform.pixel_range)
        if not self.zoom:
            return self.transform(image)
        is_larger = self.transform.covering(image, self.zoom)[0] < image.shape[0]
        return self.transform.zoomed(image, self.zoom) if is_larger or self.transform.mode != "crop" else image

    @property
    def at_least(self) -> int:
        """The pixels a side that a large JPEG keeps as it is decoded."""
        return round(SPARE * max(self.transform.size) / self.transform.crop_fraction * (self.zoom or 1))

    def decodes_the_same(self, scanned: Pixels) -> bool:
        """Whether it is sure to start from the pixels that a scan decoded, which can then stand for the file."""
        if not (isinstance(scanned, np.ndarray) and self.channels in (1, 3) and scanned.shape[2] in (1, 3)):
            return False
        below = 2 * self.at_least if self.at_least < SCAN_SIZE else SCAN_SIZE
        return self.at_least == SCAN_SIZE or min(scanned.shape[:2]) < below


class TrainingReader(Reader):
    """Decodes as a scan does wherever that is enough for the crops, so that one decoding serves both."""

    @property
    def at_least(self) -> int:
        return max(SCAN_SIZE, round(max(self.transform.size) * max(self.zoom or 1, SPARE)))


def attempts[R](function: Callable[[Source], R], sources: Sequence[Source], description: str) -> Iterator[R | Failure]:
    """The function's result for each image, or why there is none."""
    return attempts_at(lambda number: function(sources[number]), sources, range(len(sources)), description)


def attempts_at[R](
    function: Callable[[int], R], sources: Sequence[Source], numbers: Sequence[int], description: str
) -> Iterator[R | Failure]:
    """The same for a function of some images' numbers. Threads work ahead of the caller."""
    if len(numbers) == 1:  # an upload, which takes no longer than starting a thread
        return iter([attempt(function, sources, numbers[0])])
    first = measure(sources[numbers[0]]) if len(numbers) > _LONG_WAIT else None
    threads = 1 if first and first.height * first.width <= _TINY else CORES
    chunks = batched(numbers, min(1 + len(numbers) // (64 * CORES), _CHUNK))  # all cores end together
    results = ahead(lambda chunk: [attempt(function, sources, number) for number in chunk], chunks, threads)
    return track(chain.from_iterable(results), description, len(numbers))


def each[R](function: Callable[[Source], R], sources: Sequence[Source], description: str) -> Iterator[R]:
    """The function's result for each image. At the first that cannot be read, one error names all such."""
    results = attempts(function, sources, description)
    for result in results:
        if isinstance(result, Failure):
            if len(sources) > _LONG_WAIT:
                note(f"Cannot read {result}. Looking for others.")
            raise UnreadableError([result, *(other for other in results if isinstance(other, Failure))])
        yield result


def attempt[R](function: Callable[[int], R], sources: Sequence[Source], number: int) -> R | Failure:
    try:
        return function(number)
    except Exception as error:  # decoders raise all kinds
        unknown = isinstance(error, UnidentifiedImageError)
        cause = "not an image, or one of an unknown format" if unknown else str(error)
        return Failure(name_of(sources, number), cause)


def name_of(sources: Sequence[Source], number: int) -> str:
    return str(source) if isinstance(source := sources[number], Path) else f"image {number}"
