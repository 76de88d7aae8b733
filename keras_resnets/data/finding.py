"""From the names in a table to its image files."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from unicodedata import normalize

from keras_resnets.data.listing import walk
from keras_resnets.data.splits import split_in
from keras_resnets.errors import UsageError, some
from keras_resnets.images.formats import has_image_suffix

SAMPLE = 200  # rows, to find the delimiter, the header and the column of files
_FOR_TABLES = ("annotations", "labels", "meta", "metadata", "splits", "csv")  # folders that lie beside the images'


class Files(Sequence[Path]):
    """Paths below a folder, each made when it is asked for."""

    def __init__(self, folder: Path, names: list[str]) -> None:
        self._folder, self.names = folder, names

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return Files(self._folder, self.names[number])
        return _path(self._folder, self.names[number])


class Finder:
    """A table's names are paths from its folder. Only if none of them is, the images below are searched for them."""

    def __init__(self, folder: Path, may_search: bool = True) -> None:
        self.folder, self._may_search = folder, may_search

    def is_path(self, cell: str) -> bool:
        return os.path.isfile(_path(self.folder, cell))  # noqa: PTH113 (a cell may be too long for a path)

    def is_name(self, cell: str) -> bool:
        """Whether the search finds an image by it."""
        return bool(parts := _parts(cell)) and parts[-1] in self._by_name

    def files(self, cells: list[str], splits: Sequence[str | None], source: str) -> Files:
        """`splits` says which split each row is of, if that is known. A split that has a folder keeps to it.

        A file that is not found keeps its name.
        """
        if any(map(self.is_path, cells[:: 1 + len(cells) // SAMPLE])):
            return Files(self.folder, cells)
        names = list(map(_parts, cells))
        found = [self._best(name) for name in names]
        own = [
            [path for path in paths if split in map(split_in, path[:-1])]
            for (_, paths), split in zip(found, splits, strict=True)
        ]
        with_folders = {split for split, paths in zip(splits, own, strict=True) if split and paths}
        found = [
            (shared * bool(paths), paths) if split in with_folders else (shared, others)
            for (shared, others), paths, split in zip(found, own, splits, strict=True)
        ]
        # A file that is gone must not be replaced by its namesake from another folder.
        fits = Counter((shared, len(name) - shared) for name, (shared, _) in zip(names, found, strict=True) if shared)
        usually_shared, usually_dropped = max(fits, key=fits.__getitem__, default=(1, 0))
        paths = []
        for cell, name, (shared, candidates) in zip(cells, names, found, strict=True):
            is_found = shared >= usually_shared or (shared and len(name) - shared <= usually_dropped)
            if is_found and len(candidates) > 1:
                raise UsageError(
                    f"{cell!r} in {source} could be any of {some((self.folder / '/'.join(c) for c in candidates), 4)}. "
                    "Name the right folder with --images, or put full paths into the table."
                )
            paths.append("/".join(candidates[0]) if is_found else cell)
        return Files(self.folder, paths)

    def _best(self, name: tuple[str, ...]) -> tuple[int, list[tuple[str, ...]]]:
        """The files whose paths end most like the name, and in how many parts."""
        candidates = self._by_name.get(name[-1], []) if name else []
        shared = [1 + _common_end(name[:-1], _parts("/".join(candidate[:-1]))) for candidate in candidates]
        best = [candidate for candidate, count in zip(candidates, shared, strict=True) if count == max(shared)]
        return max(shared, default=0), best

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[str, ...]]]:
        """The parts of each image's path from the folder, by its name with and without the suffix."""
        up = (os.pardir,) if self.folder.resolve().name.lower() in _FOR_TABLES else ()
        root = self.folder.joinpath(*up)
        found = defaultdict(list)
        for entry in walk(root) if self._may_search else ():
            if has_image_suffix(entry.name):
                parts = (*up, *os.path.relpath(entry.path, root).split(os.sep))  # noqa: PTH206
                name = normalize("NFC", entry.name)
                for key in (name, name.rpartition(".")[0]):
                    found[key].append(parts)
        return dict(found)


def _path(folder: Path, cell: str) -> Path:
    return folder / os.path.expanduser(cell.strip().replace("\\", "/"))  # noqa: PTH111


def _parts(cell: str) -> tuple[str, ...]:
    return tuple(part for part in normalize("NFC", cell).strip().replace("\\", "/").split("/") if part not in ("", "."))


def _common_end(one: tuple[str, ...], other: tuple[str, ...]) -> int:
    pairs = zip(reversed(one), reversed(other), strict=False)
    return next((count for count, (a, b) in enumerate(pairs) if a != b), min(len(one), len(other)))
