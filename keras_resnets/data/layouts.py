"""The root of a download: whether its labels are in class folders or in tables, and which split each table is."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from keras_resnets.data.listing import folders_with_images, listing
from keras_resnets.data.splits import split_in, words_of
from keras_resnets.errors import UsageError, some

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".jsonl", ".parquet")

Tables = dict[str | None, list[Path]]
"""By their split, if their place or their name says. Several of one split are its shards."""


def tables_of(root: Path) -> Tables:
    """Those of the first layout that has any."""
    for layout in LAYOUTS:
        found = defaultdict(list)
        for split, path in layout(root):
            found[split].append(path)
        if found:
            return {split: _one_table(paths) for split, paths in found.items()}
    return {}


def unwrapped(root: Path) -> Path:
    """Without the folders that an archive has put around a data set."""
    while len(inner := list(folders_with_images(root))) == 1 and not (split_in(inner[0].name) or tables_of(root)):
        has_splits = any(split_in(folder.name) for folder in folders_with_images(inner[0]))
        if not (has_splits or tables_of(inner[0])):
            break
        root = inner[0]
    return root


def _inside_split_folders(root: Path) -> Iterator[tuple[str | None, Path]]:
    """As Roboflow's `train/_classes.csv`, and Hugging Face's `train/metadata.jsonl`."""
    for folder in (Path(entry) for entry in listing(root) if entry.is_dir() and split_in(entry.name)):
        yield from ((split_in(folder.name), path) for path in _tables_in(folder))


def _named_after_splits(root: Path) -> Iterator[tuple[str | None, Path]]:
    """As Kaggle's `train.csv`, and Hugging Face's `data/train-00000-of-00002.parquet`."""
    return ((split_in(path.stem), path) for path in _tables_near(root) if split_in(path.stem))


def _one_for_all(root: Path) -> Iterator[tuple[str | None, Path]]:
    """As `labels.csv`."""
    return ((None, path) for path in _tables_near(root))


LAYOUTS: tuple[Callable[[Path], Iterator[tuple[str | None, Path]]], ...] = (
    _inside_split_folders,
    _named_after_splits,
    _one_for_all,
)


def _tables_near(root: Path) -> list[Path]:
    folders = (root, *(root / name for name in ("data", "annotations", "labels", "metadata")))
    return [path for folder in folders if folder.is_dir() for path in _tables_in(folder)]


def _tables_in(folder: Path) -> list[Path]:
    """A text file there is mostly a README or a licence."""
    suffixes = tuple(set(TABLE_SUFFIXES) - {".txt"})
    paths = (Path(entry) for entry in listing(folder) if entry.name.lower().endswith(suffixes) and entry.is_file())
    return [path for path in paths if "submission" not in words_of(path.stem) and not path.name.startswith("~$")]


def _one_table(paths: list[Path]) -> list[Path]:
    if len(paths) > 1 and any(path.suffix != ".parquet" for path in paths):
        raise UsageError(f"The labels could be in any of {some(paths)}. Give the right one in place of the folder.")
    return paths
