"""Images without labels, of which one that cannot be read costs only itself."""

import inspect
import io
import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import batched
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from keras_resnets._backend.resources import CORES
from keras_resnets._support import files
from keras_resnets._support.progress import note
from keras_resnets.data.arrays import as_images
from keras_resnets.data.listing import image_files
from keras_resnets.errors import Failure, UnreadableError, UsageError, some
from keras_resnets.images.formats import suffixes
from keras_resnets.images.pixels import Pixels
from keras_resnets.images.reading import SCAN_SIZE, Reader, Source, attempts_at, load, name_of
from keras_resnets.images.transform import Transform

_MEANWHILE_BYTES = 2**29

AnyImage = files.PathLike | bytes | IO[bytes] | Image.Image | np.ndarray


def as_sources(images: Any) -> Sequence[Source]:
    """Each image of what a caller gives. A file that is named by itself must be read, whatever it looks like."""
    if _is_one_image(images):
        images = [images]
    items = images if hasattr(images, "shape") else list(images)
    named = list(map(_is_one_image, items))
    if len(items) and not any(named):
        rank = 1 + np.ndim(items[0])
        is_one = rank == 2 or (rank == 3 and np.shape(items[0])[1] <= 4)
        return as_images(np.asarray(items)[None] if is_one else items)
    given = [files.as_path(item) if isinstance(item, str | os.PathLike) else item for item in items]
    if missing := [item for item in given if isinstance(item, Path) and not item.exists()]:
        raise UsageError(f"{some(missing)} does not exist.")
    found: list[Source] = []
    for item in given:
        if isinstance(item, Path):
            found += image_files(item) if item.is_dir() else [item]
        elif _is_encoded(item):
            found.append(_content(item))
        else:
            found += as_images([item])
    if not found:
        raise UsageError(f"There are no images in {some(given) or 'an empty list'}.")
    return found


def _is_one_image(item: Any) -> bool:
    """As a list or an array may not be."""
    return isinstance(item, str | os.PathLike | Image.Image) or _is_encoded(item)


def _is_encoded(item: Any) -> bool:
    return isinstance(item, bytes | bytearray | memoryview) or hasattr(item, "read")


def _content(item: Any) -> bytes:
    """An open file is read from its start, as Pillow does."""
    if not hasattr(item, "read"):
        return bytes(item)
    if isinstance(item, io.TextIOBase) or inspect.iscoroutinefunction(item.read) or getattr(item, "closed", False):
        raise UsageError('A file must be open and give bytes, as under mode "rb". Of an upload, pass its content.')
    with suppress(AttributeError, OSError):  # a stream
        item.seek(0)
    return item.read()


@contextmanager
def decoding_meanwhile(sources: Sequence[Source]) -> Iterator[dict[int, Pixels]]:
    """Importing Keras and loading a model keep only one core busy. Another decodes the first files, as a scan would."""
    decoded: dict[int, Pixels] = {}
    is_over = threading.Event()

    def decode() -> None:
        room = _MEANWHILE_BYTES
        for number, source in enumerate(sources):
            if is_over.is_set() or room < 0:
                return
            with suppress(Exception):  # reading it again will say why
                decoded[number] = load(source, at_least=SCAN_SIZE)
                room -= 4 * math.prod(decoded[number].shape[:2])

    thread = threading.Thread(target=decode)
    if len(sources) > 1 and isinstance(sources[0], Path) and CORES > 1:
        suffixes()  # which imports the decoders, as two threads must not import at once
        thread.start()
    try:
        yield decoded
    finally:
        is_over.set()
        if thread.ident:
            thread.join()


class Readable:
    def __init__(
        self, sources: Sequence[Source], transform: Transform, channels: int, decoded: dict[int, Pixels] | None = None
    ) -> None:
        self._decoded = decoded or {}
        self.sources, self._read = sources, Reader(transform, channels)
        self.failures: dict[int, Failure] = {}

    def name(self, number: int) -> str:
        return name_of(self.sources, number)

    def batches(self, size: int, description: str) -> Iterator[tuple[Sequence[int], np.ndarray]]:
        """The numbers and the pixels of the images that can be read. If there are none, that is an error."""
        for batch in batched(self._each(description), size):
            numbers, pixels = zip(*batch, strict=True)
            yield numbers, np.stack(pixels)
        if len(self.failures) == len(self.sources):
            raise UnreadableError(list(self.failures.values()))
        for failure in self.failures.values():
            note(f"Cannot read {failure}")

    def _pixels(self, number: int) -> np.ndarray:
        decoded = self._decoded.pop(number, None)
        if decoded is not None and self._read.decodes_the_same(decoded):
            return self._read(decoded)
        return self._read(self.sources[number])

    def _each(self, description: str) -> Iterator[tuple[int, np.ndarray]]:
        for number, image in enumerate(attempts_at(self._pixels, self.sources, range(len(self.sources)), description)):
            if isinstance(image, Failure):
                self.failures[number] = image
            else:
                yield number, image
