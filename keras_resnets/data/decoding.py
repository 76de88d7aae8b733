"""Decoding many images: once and into memory if they fit, and otherwise each time that they are needed."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np
from PIL import UnidentifiedImageError

from keras_resnets.data.images import Source, read
from keras_resnets.errors import UsageError
from keras_resnets.progress import track
from keras_resnets.transform import Transform

T = TypeVar("T")
R = TypeVar("R")
Reader = Callable[[Source], np.ndarray]

MEMORY_PER_SPLIT = 160 * 2**20  # CIFAR's 50,000 training images take 146 MiB
THREADS = min(16, os.cpu_count() or 1)
_CHUNK = 16


class Decoded:
    """The pixels of some images, by number."""

    def __init__(self, sources: Sequence[Source], reader: Reader) -> None:
        self._sources, self._reader = sources, reader
        self._held: list[np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, number: int) -> np.ndarray:
        return self._held[number] if self._held else self._reader(self._sources[number])

    def batches(self, size: int) -> Iterator[np.ndarray]:
        spans = (range(start, min(start + size, len(self))) for start in range(0, len(self), size))
        return ahead(lambda span: np.stack([self[number] for number in span]), spans, self.threads)

    @property
    def threads(self) -> int:
        return 1 if self._held else THREADS

    def check(self) -> list[str]:
        """Read every image, keep them if they fit, and say which could not be read."""
        chunks = [self._sources[start : start + _CHUNK] for start in range(0, len(self), _CHUNK)]
        results = ahead(lambda chunk: [self._attempt(source) for source in chunk], chunks, THREADS)
        held, size, failures = [], 0, []
        for chunk in track(results, "Reading images", len(chunks)):
            for result in chunk:
                if isinstance(result, str):
                    failures.append(result)
                elif (size := size + result.nbytes) <= MEMORY_PER_SPLIT:
                    held.append(np.ascontiguousarray(result))
                else:
                    held.clear()
        self._held = held
        return failures

    def _attempt(self, source: Source) -> np.ndarray | str:
        try:
            return self._reader(source)
        except UsageError:
            raise
        except UnidentifiedImageError:
            return f"{source}: not an image, or one of an unknown format"
        except Exception as error:  # decoders raise all kinds
            return f"{source}: {error}"


def decode(*jobs: tuple[Sequence[Source], Reader]) -> list[Decoded]:
    """Check sets of images, each with its own reader. One error names every image that cannot be read."""
    sets = [Decoded(sources, reader) for sources, reader in jobs]
    if failures := [failure for images in sets for failure in images.check()]:
        raise UsageError("\n  ".join([f"Cannot read {len(failures)} of the images. Fix or remove:", *failures]))
    return sets


def centre_reader(transform: Transform, channels: int) -> Reader:
    """Reads an image as a model is evaluated on it."""
    return lambda source: transform(read(source, channels))


def whole_reader(transform: Transform, channels: int, zoom: float) -> Reader:
    """Reads a whole image, no larger than crops at this zoom need."""
    load = partial(read, channels=channels, at_least=round(max(transform.size) * zoom))

    def reader(source: Source) -> np.ndarray:
        image = load(source)
        size = transform.covering(image, zoom)
        return transform.resize(image, size) if size[0] < image.shape[0] else image

    return reader


def ahead(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """`map`, in threads that keep a few results ready. `Executor.map` would compute them all at once."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
