"""The digests of the files that a run has read, so that it need not read them all again in order to continue."""

import hashlib
import os
import zipfile
from pathlib import Path

import numpy as np

from keras_resnets._support import files
from keras_resnets.data.images import Record, Source

_ROWS = "version2"  # a file without this array is of no use, and is replaced


class Ledger:
    """For each file, by a hash of its path: a hash of its size and times, and its digest at those times."""

    def __init__(self, path: Path | None = None) -> None:
        self._entries: dict[int, tuple[int, int]] = {}
        self._is_saved = True
        if path and path.exists():
            try:
                with np.load(path) as archive:
                    self._entries = {key: (stamp, digest) for key, stamp, digest in archive[_ROWS].tolist()}
            except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
                pass  # it only saves time

    def look_up(self, source: Source) -> tuple[int | None, bool]:
        """The digest that an image had when it was last read, and whether its file is still the same."""
        if not (self._entries and (place := _place(source)) and (entry := self._entries.get(_hash(*place)))):
            return None, False
        return entry[1], entry[0] == stamp_of(source)

    def enter(self, source: Source, stamp: int, digest: int) -> None:
        """The stamp must be from before the file was read."""
        if place := _place(source):
            self._entries[_hash(*place)], self._is_saved = (stamp, digest), False

    def save(self, path: Path) -> None:
        if not self._is_saved:
            rows = np.array([(key, *entry) for key, entry in self._entries.copy().items()], np.uint64)
            with files.replacing(path) as partial:
                np.savez(partial, **{_ROWS: rows})  # type: ignore[arg-type]


def stamp_of(source: Source) -> int:
    """It changes with an image's file, also if a tool then sets the time of the last change back."""
    try:
        status = (place := _place(source)) and os.stat(place[0])  # noqa: PTH116
    except OSError:  # reading will say why
        return 0
    return _hash(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino) if status else 0


def _place(source: Source) -> tuple[str, int] | None:
    """The file that holds an image, and its number there."""
    if isinstance(source, Record) and hasattr(source.store, "file_of"):
        return str(source.store.file_of(source.number)), source.number
    return (os.path.abspath(source), 0) if isinstance(source, Path) else None  # noqa: PTH100


def _hash(*values: object) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(values).encode(), digest_size=8).digest())
