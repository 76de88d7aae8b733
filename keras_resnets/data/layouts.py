"""The root of a download: whether its labels are in class folders or in tables, and which split each table is."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from keras_resnets.data.listing import folders_with_images, listing
from keras_resnets.data.splits import SPLIT_NAMES, split_in, words_of
from keras_resnets.errors import UsageError, some

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".jsonl", ".parquet")

_OUR_RESULT = re.compile(rb'\xef\xbb\xbffile,"?(problem,|label,predicted,|label_|(labels,)?class_1,|value_of_)')

Layout = Callable[[Path], Iterator[tuple[str | None, Path]]]
Tables = dict[str | None, list[Path]]
"""By their split, if their place or their name says. Several of one split are its shards."""


def tables_of(root: Path, layouts: Sequence[Layout] = ()) -> Tables:
    """Those of the first layout that has any."""
    for layout in layouts or LAYOUTS:
        found = defaultdict(list)
        for split, path in layout(root):
            found[split].append(path)
        if found:
            return dict(found)
    return {}


def one_table(paths: list[Path], columns: Sequence[str]) -> list[Path]:
    """A table or its shards, among those that could be meant. A column that is asked for tells CSV files apart."""
    if len(paths) > 1 and columns:
        paths = [path for path in paths if columns[0].encode() in _first_line(path)] or paths
    if len(paths) > 1 and any(path.suffix != ".parquet" for path in paths):
        raise UsageError(f"The labels could be in any of {some(paths)}. Give the right one in place of the folder.")
    return paths


def unwrapped(root: Path, classes: Sequence[str]) -> Path:
    """Without the folders that an archive has put around a data set, unless one is named as a known class."""
    while len(inner := list(islice(folders_with_images(root), 2))) == 1:
        if inner[0].name.lower() in SPLIT_NAMES or inner[0].name in classes or tables_of(root):
            break
        if not (tables_of(inner[0]) or any(folders_with_images(inner[0]))):
            break
        root = inner[0]
    return root


def _inside_split_folders(root: Path) -> Iterator[tuple[str | None, Path]]:
    """As Roboflow's `train/_classes.csv`, and Hugging Face's `train/metadata.jsonl`."""
    for folder in (Path(entry) for entry in listing(root) if entry.is_dir() and split_in(entry.name)):
        yield from ((split_in(folder.name), path) for path in _tables_in(folder))


def named_after_splits(root: Path) -> Iterator[tuple[str | None, Path]]:
    """As Kaggle's `train.csv`, and Hugging Face's `data/train-00000-of-00002.parquet`."""
    return ((split_in(path.stem), path) for path in _tables_near(root) if split_in(path.stem))


def _one_for_all(root: Path) -> Iterator[tuple[str | None, Path]]:
    """As `labels.csv`."""
    return ((None, path) for path in _tables_near(root))


def _shards_further_down(root: Path) -> Iterator[tuple[str | None, Path]]:
    """As Hugging Face's `plain_text/train-00000-of-00001.parquet`, and `data/train/0000.parquet`."""
    paths = sorted([*root.glob("*/*.parquet"), *root.glob("*/*/*.parquet")])
    return ((split_in(path.stem) or split_in(path.parent.name), path) for path in paths)


LAYOUTS: tuple[Layout, ...] = (
    _inside_split_folders,
    named_after_splits,
    _one_for_all,
    _shards_further_down,
)


def _tables_near(root: Path) -> list[Path]:
    folders = (root, *(root / name for name in ("data", "annotations", "labels", "metadata")))
    return [path for folder in folders if folder.is_dir() for path in _tables_in(folder)]


def _tables_in(folder: Path) -> list[Path]:
    """A text file there is mostly a README or a licence."""
    suffixes = tuple(set(TABLE_SUFFIXES) - {".txt"})
    paths = (Path(entry) for entry in listing(folder) if entry.name.lower().endswith(suffixes) and entry.is_file())
    others = (path for path in paths if "submission" not in words_of(path.stem) and not path.name.startswith("~$"))
    return [path for path in others if not _OUR_RESULT.match(_first_line(path))]


def _first_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(2**16)
