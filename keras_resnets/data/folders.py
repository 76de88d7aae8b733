"""Folders of class folders, optionally under train/, val/ and test/."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from keras_resnets.data.images import SUFFIXES, measure
from keras_resnets.data.splits import SPLIT_NAMES, Data, Split
from keras_resnets.errors import UsageError, some
from keras_resnets.progress import note

# What file managers leave behind, besides the names that begin with a dot.
CLUTTER = frozenset({"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "icon\r"})


def read_folder(root: Path) -> Data:
    found = {name: _classes(folder) for name, folder in _split_folders(root).items()}
    found = {name: classes for name, classes in found.items() if classes}
    if not found:
        raise UsageError(f"{root} holds no class folders with images, such as {root / 'cats' / '1.jpg'}.")
    classes = sorted({name for split in found.values() for name in split})
    labels = {name: label for label, name in enumerate(classes)}
    splits = {
        split: Split(
            [path for paths in files.values() for path in paths],
            np.repeat([labels[name] for name in files], [len(paths) for paths in files.values()]),
        )
        for split, files in found.items()
    }
    return Data(root.resolve().name, splits, tuple(classes))


def image_files(paths: Iterable[Path]) -> list[Path]:
    """The images in and below these paths. A file is one if its suffix or its content says so."""
    images: list[Path] = []
    others: list[Path] = []
    for file in _walk(paths):
        is_image = file.suffix.lower() in SUFFIXES or (file.is_file() and measure(file))
        (images if is_image else others).append(file)
    if others:
        note(f"Left out, as they are not images: {some(others)}")
    return images


def _walk(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        yield from _walk(_entries(path)) if path.is_dir() else [path]


def _entries(folder: Path) -> list[Path]:
    names = sorted(os.listdir(folder))  # noqa: PTH208 (sorting names is much faster than sorting paths)
    return [folder / name for name in names if not name.startswith(".") and name.lower() not in CLUTTER]


def _split_folders(root: Path) -> dict[str, Path]:
    """The folder of each split. A `train` folder that holds only images is a class, as in bus, car, train."""
    folders = [path for path in _entries(root) if path.is_dir()]
    named = [path for path in folders if path.name.lower() in SPLIT_NAMES]
    with_classes = [path for path in named if any(entry.is_dir() for entry in _entries(path))]
    if not with_classes:
        return {"train": root}
    splits: dict[str, Path] = {}
    for path in with_classes:
        first = splits.setdefault(SPLIT_NAMES[path.name.lower()], path)
        if first != path:
            raise UsageError(f"{first} and {path} are the same split. Merge them, or move one away.")
    others = [path for path in folders if path not in with_classes]
    if len(splits) == 1 and any(path not in named for path in others):
        raise UsageError(
            f"{with_classes[0]} could be a split, or a class beside {some(path.name for path in others)}. "
            "Put the classes under a train folder, or move the other folders away."
        )
    if others:
        note(f"Left out, as they are not splits with class folders: {some(others)}")
    return splits


def _classes(folder: Path) -> dict[str, list[Path]]:
    classes: dict[str, list[Path]] = {}
    left_out = []
    for entry in _entries(folder):
        if entry.is_dir() and (images := image_files([entry])):
            # macOS stores an accent apart from its letter, and other systems store them as one character.
            classes.setdefault(unicodedata.normalize("NFC", entry.name), []).extend(images)
        elif entry.is_dir() or entry.suffix.lower() in SUFFIXES:
            left_out.append(entry)
    if classes and left_out:
        note(f"Left out, as they are not class folders with images: {some(left_out)}")
    return classes
