"""From a split's rows in the manifest to its pixels, through one cache and with one policy for a bad file."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnets._backend import resources, startup
from keras_resnets._support.progress import note
from keras_resnets.data.manifest import Manifest, may_fail
from keras_resnets.errors import Failure, UnreadableError
from keras_resnets.images.pixels import Pixels
from keras_resnets.images.reading import Reader, attempt, fetch, measure

MEMORY_SHARE = 0.25
_SLAB = 2**26  # bytes


class Cache:
    """Resized images by their reader and their digest. What is here first stays, as all are needed equally often.

    Each thread copies them into large slabs of its own. NumPy asks for huge pages for those, and lets other threads run
    while it fills them, whereas Pillow's arrays would meet each fresh page under Python's lock.
    """

    def __init__(self) -> None:
        self.room = int(MEMORY_SHARE * resources.memory())
        self._images: dict[Reader, dict[int, np.ndarray]] = {}
        self._lock = threading.Lock()
        self._slab = threading.local()

    def of(self, reader: Reader) -> dict[int, np.ndarray]:
        return self._images.setdefault(reader, {})

    def put(self, reader: Reader, digest: int, pixels: np.ndarray, is_shared: bool = False) -> None:
        """Pixels that are the caller's own array take no room."""
        size = 0 if is_shared else pixels.nbytes
        with self._lock:
            if digest in (images := self.of(reader)):
                return
            fits = size <= self.room
            self.room = max(self.room - size, 0)
        if fits:
            images[digest] = pixels if is_shared else self._copy(pixels)

    def offer(self, reader: Reader, digest: int, scanned: Pixels) -> None:
        """Spare the reader a second decoding, if it can start from the pixels that a scan has decoded."""
        if self.room and reader.decodes_the_same(scanned):
            pixels = reader(scanned)
            self.put(reader, digest, pixels, is_shared=pixels is scanned and pixels.flags.writeable)

    def _copy(self, pixels: np.ndarray) -> np.ndarray:
        if len(getattr(self._slab, "rest", ())) < pixels.size:
            self._slab.rest = np.empty(max(pixels.size, _SLAB), np.uint8)
        copy = self._slab.rest[: pixels.size].reshape(pixels.shape)
        self._slab.rest = self._slab.rest[pixels.size :]
        copy[:] = pixels
        return copy


class Dataset:
    """The pixels of a split by number. A file that can no longer be read is named once, and the next stands in.

    One that `streams` has tf.data decode just the crop of a plain JPEG, each time that it is needed. One that
    `is_a_sample` of another leaves it to that one to report bad files.
    """

    def __init__(
        self, rows: Manifest, reader: Reader, cache: Cache, streams: bool = False, is_a_sample: bool = False
    ) -> None:
        self._is_a_sample = is_a_sample
        self.labels, self.reader = rows.labels, reader
        self.failures: dict[int, Failure] = {}
        self._sources: list[Any] = rows.sources.tolist()
        self.digests: list[int] = rows.digests.tolist()
        self._jpeg_sizes = rows.scans["jpeg_size"]
        self._is_streamed = (self._jpeg_sizes[:, 0] > 0) & streams
        self._cache, self._cached = cache, cache.of(reader)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, number: int) -> np.ndarray | None:
        if (cached := self._cached.get(self.digests[number])) is not None:
            return cached
        result = attempt(lambda number: self.reader(self._sources[number]), self._sources, number)
        if not isinstance(result, Failure):
            self._cache.put(self.reader, self.digests[number], result, is_shared=result is self._sources[number])
            self.failures.pop(number, None)
            return result
        if self.failures.setdefault(number, result) is result and not self._is_a_sample:
            note(f"Cannot read {result}. The run goes on without it.")
        if len(self.failures) > (len(self) - 1 if self._is_a_sample else may_fail(len(self))):
            raise UnreadableError(
                list(self.failures.values()), "Restore them, and run the same command again to resume"
            )
        return None

    def readable(self, number: int) -> tuple[int, np.ndarray]:
        """This image, or else the next that can be read, with its number."""
        while (pixels := self[number]) is None:
            number = (number + 1) % len(self)
        return number, pixels

    def images(self, numbers: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of these images or of their stand-ins, and their pixels."""
        found, pixels = zip(*map(self.readable, numbers), strict=True)
        return np.array(found), np.stack(pixels)

    def crops(self, numbers: Sequence[int], zooms: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same for a crop of each, at a zoom and at a position from (0, 0), top left, to (1, 1)."""
        if self._is_streamed[numbers].any():
            with suppress(Exception):  # of whatever a file holds now. Our own reader then names it
                return self._crops(numbers, self._is_streamed[numbers].tolist(), zooms, positions)
        return self._crops(numbers, [False] * len(numbers), zooms, positions)

    def _crops(
        self, numbers: Sequence[int], streamed: list[bool], zooms: np.ndarray, positions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        pairs = [
            (number, fetch(self._sources[number])) if streams and number not in self.failures else self.readable(number)
            for number, streams in zip(numbers, streamed, strict=True)
        ]
        found = np.array([number for number, _ in pairs])
        images: list[np.ndarray | Path | bytes] = [image for _, image in pairs]  # type: ignore[misc]
        transform = self.reader.transform
        sizes = self._jpeg_sizes[found].astype(float)
        for place, image in enumerate(images):
            if isinstance(image, np.ndarray):
                sizes[place] = image.shape[:2]
        boxes = transform.boxes(sizes, zooms, positions)
        if not has_tf_data():
            return found, np.stack(list(map(transform.crop, images, boxes)))  # type: ignore[arg-type]
        from keras_resnets._backend import cropping

        return found, cropping.crop(images, sizes, boxes, (*transform.size, self.reader.channels))

    def still_readable(self) -> np.ndarray:
        """A mask of the images whose files have not failed, and whose headers can be read now."""
        return np.array([n not in self.failures and bool(measure(source)) for n, source in enumerate(self._sources)])

    @property
    def threads(self) -> int:
        """That are worth starting: with nothing to decode in Python, they would only wait for each other."""
        is_ready = np.fromiter((digest in self._cached for digest in self.digests), bool) | self._is_streamed
        if self.reader.zoom and not has_tf_data():
            return resources.CORES
        return (2 if self.reader.zoom else 1) if is_ready.all() else resources.CORES


def has_tf_data() -> bool:
    return startup.backend() == "tensorflow"
