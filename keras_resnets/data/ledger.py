"""The digests of the files that a run has read, so that it need not read them all again in order to continue."""

import hashlib
import os
from pathlib import Path

import numpy as np

from keras_resnets._support import caches
from keras_resnets.data.images import Record, Source

_ROWS = "version2"  # a file without this array is of no use, and is replaced


class Ledger:
    """For each file, by a hash of its path: a hash of its size and times, and its digest at those times."""

    def __init__(self, path: Path | None = None) -> None:
        rows = caches.read(path).get(_ROWS, np.empty((0, 3))).tolist() if path else []
        self._entries: dict[int, tuple[int, int]] = {key: (stamp, digest) for key, stamp, digest in rows}
        self._is_saved = True

    def recall(self, source: Source, even_if_changed: bool = False) -> int | None:
        """The digest that an image had when it was last read, if its file is still the same."""
        if self._entries and (place := _place(source)) and (entry := self._entries.get(hash_of(*place))):
            return entry[1] if even_if_changed or entry[0] == _stamp(place[0]) else None
        return None

    def enter(self, source: Source, stamp: int, digest: int) -> None:
        """The stamp must be from before the file was read."""
        if place := _place(source):
            self._entries[hash_of(*place)], self._is_saved = (stamp, digest), False

    def save(self, path: Path) -> None:
        if not self._is_saved:
            rows = np.array([(key, *entry) for key, entry in self._entries.copy().items()], np.uint64)
            caches.write(path, {_ROWS: rows})


def stamp_of(source: Source) -> int:
    """It changes with an image's file, also if a tool then sets the time of the last change back."""
    return _stamp(place[0]) if (place := _place(source)) else 0


def _stamp(path: str) -> int:
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:  # reading will say why
        return 0
    return hash_of(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _place(source: Source) -> tuple[str, int] | None:
    """The file that holds an image, and its number there."""
    if isinstance(source, Record) and hasattr(source.store, "file_of"):
        return str(source.store.file_of(source.number)), source.number
    return (os.path.abspath(source), 0) if isinstance(source, Path) else None  # noqa: PTH100


def hash_of(*values: object) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(values).encode(), digest_size=8).digest())
