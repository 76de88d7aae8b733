"""Folders of class folders, optionally under train/, val/ and test/."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from keras_resnets._support import figures, records
from keras_resnets._support.progress import note
from keras_resnets.data.sets import Data
from keras_resnets.data.splits import SPLIT_NAMES, Split
from keras_resnets.errors import UsageError, some
from keras_resnets.images.formats import suffixes
from keras_resnets.images.reading import measure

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
    is_imagenet = all(re.fullmatch(r"n\d{8}", name) for name in classes)
    return Data(root.resolve().name, splits, tuple(classes), is_public=is_imagenet)


def image_files(folder: Path) -> list[Path]:
    """The images in and below a folder."""
    images: list[Path] = []
    others: list[Path] = []
    for file in _walk(folder):
        (images if _is_image(file) else others).append(Path(file.path))
    if others:
        note(f"Left out, as they are not images: {some(others)}")
    return images


def _is_image(file: os.DirEntry[str]) -> bool:
    """Whether its suffix or its content says so. A broken link counts, so that it is reported."""
    if not file.is_file() and Path(file).exists():
        return False
    return os.path.splitext(file.name)[1].lower() in suffixes() or measure(Path(file)) is not None  # noqa: PTH122


def _walk(folder: Path) -> Iterator[os.DirEntry[str]]:
    for entry in _listing(folder):
        yield from _walk(Path(entry)) if entry.is_dir() else [entry]


def _listing(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds, without clutter, our own outputs, and links that lead back to where we came from.

    The entries know their kind, which saves a system call or two for each of a million files.
    """
    entries = {entry.name: entry for entry in os.scandir(folder)}
    ours = {
        name
        for kind in (records.RUN, records.SEARCH)
        if kind.record in entries and kind.holds_one(folder)
        for name in (kind.record, *kind.outputs)
    }
    return [
        entries[name]
        for name in sorted(entries)
        if not (name.startswith(".") or name.lower() in CLUTTER or name in ours)
        and not (name.endswith("-gradcam.png") and figures.GRAD_CAM.is_ours(folder / name))
        and not (entries[name].is_symlink() and _leads_back(folder / name))
    ]


def _leads_back(link: Path) -> bool:
    return link.is_dir() and any(passed.resolve().is_relative_to(link.resolve()) for passed in _passed(link))


def _passed(link: Path) -> Iterable[Path]:
    """The folders on the way to a link from which the way could go on to it: its own, and those of earlier links."""
    return (link.parent, *(folder.parent for folder in link.parents if folder.is_symlink()))


def _split_folders(root: Path) -> dict[str, Path]:
    """The folder of each split. A `train` folder that holds only images is a class, as in bus, car, train."""
    folders = list(_folders_with_images(root))
    named = [path for path in folders if path.name.lower() in SPLIT_NAMES]
    with_classes = [path for path in named if any(_folders_with_images(path))]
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


def _folders_with_images(folder: Path) -> Iterator[Path]:
    return filter(_has_images, (Path(entry) for entry in _listing(folder) if entry.is_dir()))


def _has_images(folder: Path) -> bool:
    return any(map(_is_image, _walk(folder)))


def _classes(folder: Path) -> dict[str, list[Path]]:
    classes: dict[str, list[Path]] = {}
    left_out = []
    for entry in map(Path, _listing(folder)):
        if entry.is_dir() and _has_images(entry):
            # macOS stores an accent apart from its letter, and other systems store them as one character.
            classes.setdefault(unicodedata.normalize("NFC", entry.name), []).extend(image_files(entry))
        elif entry.is_dir() or entry.suffix.lower() in suffixes():
            left_out.append(entry)
    if classes and left_out:
        note(f"Left out, as they are not class folders with images: {some(left_out)}")
    return classes
