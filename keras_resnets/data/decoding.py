"""Decoding many images, on all cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeVar

import numpy as np
from PIL import UnidentifiedImageError

from keras_resnets._backend.allowance import CORES
from keras_resnets._support.progress import note, track
from keras_resnets.data.images import DIGEST_SIZE, Source, name_of, read
from keras_resnets.data.pixels import Pixels
from keras_resnets.data.transform import Transform
from keras_resnets.errors import Failure, UnreadableError

T = TypeVar("T")
R = TypeVar("R")

SPARE = 2  # a large JPEG is decoded at a reduced scale that keeps this many times the needed size
_CHUNK = 16
_LONG_WAIT = 5000  # images


def attempts(function: Callable[[Source], R], sources: Sequence[Source], description: str) -> Iterator[R | Failure]:
    """The function's result for each image, or why there is none. Threads work ahead of the caller."""
    numbers = batched(range(len(sources)), min(1 + len(sources) // (64 * CORES), _CHUNK))  # all cores end together
    chunks = ahead(lambda chunk: [attempt(function, sources, number) for number in chunk], numbers)
    return track(chain.from_iterable(chunks), description, len(sources))


def each(function: Callable[[Source], R], sources: Sequence[Source], description: str) -> Iterator[R]:
    """The function's result for each image. At the first that cannot be read, one error names all such."""
    results = attempts(function, sources, description)
    for result in results:
        if isinstance(result, Failure):
            if len(sources) > _LONG_WAIT:
                note(f"Cannot read {result}. Looking for others.")
            raise UnreadableError([result, *(other for other in results if isinstance(other, Failure))])
        yield result


def attempt(function: Callable[[Source], R], sources: Sequence[Source], number: int) -> R | Failure:
    try:
        return function(sources[number])
    except Exception as error:  # decoders raise all kinds
        unknown = isinstance(error, UnidentifiedImageError)
        cause = "not an image, or one of an unknown format" if unknown else str(error)
        return Failure(name_of(sources, number), cause)


@dataclass(frozen=True)
class Reader:
    """Reads an image as a model is evaluated on it or, with a `zoom`, whole and no larger than crops at that need.

    A large JPEG is decoded at a reduced scale that keeps `at_least` pixels a side.
    """

    transform: Transform
    channels: int
    at_least: int
    zoom: float | None = None

    def __call__(self, source: Source) -> np.ndarray:
        transform, image = self.transform, read(source, self.channels, self.at_least, self.transform.pixel_range)
        if not self.zoom:
            return transform(image)
        is_larger = transform.covering(image, self.zoom)[0] < image.shape[0]
        return transform.zoomed(image, self.zoom) if is_larger or transform.mode != "crop" else image

    @property
    def use(self) -> str:
        return "whole" if self.zoom else "centre"

    def decodes_the_same(self, digested: Pixels) -> bool:
        """Whether it is sure to start from the pixels that a digest was taken of, which can then stand for the file."""
        if not (self.channels in (1, 3) and isinstance(digested, np.ndarray)):
            return False
        below = 2 * self.at_least if self.at_least < DIGEST_SIZE else DIGEST_SIZE
        return self.at_least == DIGEST_SIZE or min(digested.shape[:2]) < below


def centre_reader(transform: Transform, channels: int) -> Reader:
    return Reader(transform, channels, round(SPARE * max(transform.size) / transform.crop_fraction))


def whole_reader(transform: Transform, channels: int, zoom: float, spare: float = SPARE) -> Reader:
    return Reader(transform, channels, round(spare * max(transform.size) * zoom), zoom)


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def ahead(function: Callable[[T], R], items: Iterable[T], threads: int = CORES) -> Iterator[R]:
    """`map`, in threads that keep a few results ready. `Executor.map` would compute them all at once."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
