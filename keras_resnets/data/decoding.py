"""Decoding many images: once and into memory if they fit, and otherwise each time that they are needed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import numpy as np
from PIL import UnidentifiedImageError

from keras_resnets._backend.startup import CORES
from keras_resnets._support.progress import track
from keras_resnets.data.images import Source, name_of, read
from keras_resnets.data.transform import Transform
from keras_resnets.errors import Failure, UnreadableError

T = TypeVar("T")
R = TypeVar("R")
Reader = Callable[[Source], np.ndarray]

MEMORY_PER_SPLIT = 160 * 2**20  # CIFAR's 50,000 training images take 146 MiB
THREADS = CORES
SPARE = 2  # a large JPEG is decoded at a reduced scale that keeps this many times the needed size
_CHUNK = 16


def attempts(function: Callable[[Source], R], sources: Sequence[Source], description: str) -> Iterator[R | Failure]:
    """The function's result for each image, or why there is none. Threads work ahead of the caller."""
    chunks = ahead(
        lambda chunk: [_attempt(function, sources, number) for number in chunk], batched(range(len(sources)), _CHUNK)
    )
    return track(chain.from_iterable(chunks), description, len(sources))


def each(function: Callable[[Source], R], sources: Sequence[Source], description: str) -> Iterator[R]:
    """The function's result for each image. At the first that cannot be read, one error names all such."""
    results = attempts(function, sources, description)
    for result in results:
        if isinstance(result, Failure):
            raise UnreadableError([result, *(other for other in results if isinstance(other, Failure))])
        yield result


def _attempt(function: Callable[[Source], R], sources: Sequence[Source], number: int) -> R | Failure:
    try:
        return function(sources[number])
    except Exception as error:  # decoders raise all kinds
        unknown = isinstance(error, UnidentifiedImageError)
        cause = "not an image, or one of an unknown format" if unknown else str(error)
        return Failure(name_of(sources, number), cause)


class Decoded:
    """The pixels of some images, by number."""

    def __init__(self, sources: Sequence[Source], reader: Reader) -> None:
        self._sources, self._reader = sources, reader
        self._held: list[np.ndarray] = []
        size = 0
        for pixels in each(reader, sources, "Reading images"):
            if (size := size + pixels.nbytes) > MEMORY_PER_SPLIT:
                self._held.clear()
                break
            self._held.append(np.ascontiguousarray(pixels))

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, number: int) -> np.ndarray:
        result = self._held[number] if self._held else _attempt(self._reader, self._sources, number)
        if isinstance(result, Failure):
            raise UnreadableError([result])
        return result

    @property
    def threads(self) -> int:
        return 1 if self._held else THREADS


def centre_reader(transform: Transform, channels: int) -> Reader:
    """Reads an image as a model is evaluated on it."""
    at_least = round(SPARE * max(transform.size) / transform.crop_fraction)
    return lambda source: transform(read(source, channels, at_least, transform.pixel_range))


def whole_reader(transform: Transform, channels: int, zoom: float, spare: float = SPARE) -> Reader:
    """Reads a whole image, no larger than crops at this zoom need."""

    def reader(source: Source) -> np.ndarray:
        image = read(source, channels, round(spare * max(transform.size) * zoom), transform.pixel_range)
        is_larger = transform.covering(image, zoom)[0] < image.shape[0]
        return transform.zoomed(image, zoom) if is_larger or transform.mode != "crop" else image

    return reader


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def ahead(function: Callable[[T], R], items: Iterable[T], threads: int = THREADS) -> Iterator[R]:
    """`map`, in threads that keep a few results ready. `Executor.map` would compute them all at once."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
