"""The images of a run: each is decoded when it is first needed, and stays in memory while there is room."""

import threading
from collections.abc import Callable, Sequence

import numpy as np

from keras_resnets._backend import allowance
from keras_resnets._support.progress import note
from keras_resnets.data.decoding import Reader, attempt
from keras_resnets.data.images import Source, measure
from keras_resnets.data.pixels import Pixels
from keras_resnets.errors import Failure, UnreadableError

MEMORY_SHARE = 0.25
_SLAB = 2**26  # bytes


def may_fail(images: int) -> int:
    """How many of a split. More means that its disk is gone, or that it is other data, and not that a file went bad."""
    return min(max(10, images // 100), images // 2)


class Shelf:
    """Resized images by their use and their source. What is here first stays, as all are needed equally often.

    Each thread copies them into large slabs of its own. NumPy asks for huge pages for those, and lets other threads run
    while it fills them, whereas Pillow's arrays would meet each fresh page under Python's lock.
    """

    def __init__(self) -> None:
        self.room = int(MEMORY_SHARE * allowance.memory())
        self._held: dict[tuple[str, int], tuple[Source, np.ndarray]] = {}
        self._lock, self._slab = threading.Lock(), threading.local()

    def get(self, use: str, source: Source) -> np.ndarray | None:
        return held[1] if (held := self._held.get((use, id(source)))) else None

    def put(self, use: str, source: Source, pixels: np.ndarray) -> None:
        size = 0 if pixels is source else pixels.nbytes
        with self._lock:
            fits, self.room = size <= self.room, max(self.room - size, 0)
        if fits:
            self._held[use, id(source)] = source, self._copy(pixels) if size else pixels

    def offer(self, source: Source, digested: Pixels, reader: Reader) -> None:
        """Spare the reader a second decoding, if it can start from the pixels that a digest was taken of."""
        if self.room and reader.decodes_the_same(digested):
            self.put(reader.use, source, reader(digested))

    def _copy(self, pixels: np.ndarray) -> np.ndarray:
        if len(getattr(self._slab, "rest", ())) < pixels.size:
            self._slab.rest = np.empty(max(pixels.size, _SLAB), np.uint8)
        place, self._slab.rest = self._slab.rest[: pixels.size], self._slab.rest[pixels.size :]
        (copy := place.reshape(pixels.shape))[:] = pixels
        return copy


class Decoded:
    """The pixels of some images by number, and `None` for one that can no longer be read."""

    def __init__(
        self,
        sources: Sequence[Source],
        reader: Callable[[Source], np.ndarray],
        shelf: Shelf | None = None,
        use: str = "centre",
    ) -> None:
        self._sources, self._reader, self._shelf, self._use = sources, reader, shelf or Shelf(), use
        self.failures: dict[int, Failure] = {}

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, number: int) -> np.ndarray | None:
        if (held := self._shelf.get(self._use, source := self._sources[number])) is not None:
            return held
        if not isinstance(result := attempt(self._reader, self._sources, number), Failure):
            self._shelf.put(self._use, source, result)
            self.failures.pop(number, None)
            return result
        if self.failures.setdefault(number, result) is result:
            note(f"Cannot read {result}. The run goes on without it.")
        if len(self.failures) > may_fail(len(self)):
            raise UnreadableError(list(self.failures.values()), "Restore them, and the same command continues the run")
        return None

    def readable(self, number: int) -> tuple[int, np.ndarray]:
        """This image, or else the next that can be read, with its number."""
        while (pixels := self[number]) is None:
            number = (number + 1) % len(self)
        return number, pixels

    def still_readable(self) -> np.ndarray:
        """A mask of the images whose files have not failed, and whose headers can be read now."""
        return np.array([n not in self.failures and bool(measure(source)) for n, source in enumerate(self._sources)])

    @property
    def threads(self) -> int:
        """That are worth starting: with nothing to decode, they would only wait for each other."""
        is_held = all(self._shelf.get(self._use, source) is not None for source in self._sources)
        return 1 if is_held else allowance.CORES
