"""Folders of class folders, optionally under train/, val/ and test/."""

import re
import unicodedata
from pathlib import Path

import numpy as np

from keras_resnets._support.progress import note
from keras_resnets.data.listing import folders_with_images, has_images, image_files, listing
from keras_resnets.data.sets import Data
from keras_resnets.data.splits import SPLIT_NAMES, Split, split_in, words_of
from keras_resnets.errors import UsageError, some
from keras_resnets.images.formats import has_image_suffix

# Words that say what a folder holds, and not of which class.
_NO_CLASS = frozenset({"image", "images", "img", "imgs", "photos", "jpg", "jpeg", "png", "data", "dataset", "files"})
_FEW = 20  # classes, among which a copy of them all is looked for


def has_classes(root: Path) -> bool:
    """Whether its folders' names are labels, rather than those of splits, of places for images or of patients."""
    splits = _split_folders(root, quietly=True)
    names = {split: {folder.name for folder in folders_with_images(path)} for split, path in splits.items()}
    train = names.pop("train", set())
    has_others = any(len(own) > 1 and not own & train for own in names.values())
    return len(set(map(_label_in, train)) - {""}) > 1 and not has_others


def _label_in(name: str) -> str:
    """`real_images` says "real", and `train_images` nothing."""
    words = words_of(name)
    rest = [word for word in words if word not in _NO_CLASS and word not in SPLIT_NAMES]
    return name if rest == words else " ".join(rest)


def read_folder(root: Path) -> Data:
    found = {name: _classes(folder, is_root=folder == root) for name, folder in _split_folders(root).items()}
    found = {name: classes for name, classes in found.items() if classes}
    if not found:
        raise UsageError(f"{root} holds no class folders with images, such as {root / 'cats' / '1.jpg'}, and no table.")
    known = found.get("train", {}).keys()
    for name in [name for name, own in found.items() if known and len(own) == 1 and not own.keys() & known]:
        if _is_place(only := next(iter(found[name]))) or only.lower() in ("unknown", "unlabeled", "unlabelled"):
            note(f"Left out, as its images have no labels: the {name} split of {root}")
            del found[name]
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


def _is_place(name: str) -> bool:
    return not _label_in(name)


def _split_folders(root: Path, quietly: bool = False) -> dict[str, Path]:
    """The folder of each split. Names such as `seg_train` count if there are two, or else they could be classes."""
    folders = list(folders_with_images(root))
    named = [path for path in folders if path.name.lower() in SPLIT_NAMES]
    if {"train"} < {split_in(path.name) for path in folders} - {None} and not named:
        named = [path for path in folders if split_in(path.name)]
    with_classes = [path for path in named if any(folders_with_images(path))]
    if not with_classes:
        return {"train": root}
    splits: dict[str, Path] = {}
    for path in with_classes:
        first = splits.setdefault(str(split_in(path.name)), path)
        if first != path:
            raise UsageError(f"{first} and {path} are the same split. Merge them, or move one away.")
    others = [path for path in folders if path not in with_classes]
    if len(splits) == 1 and any(path not in named for path in others) and not quietly:
        raise UsageError(
            f"{with_classes[0]} could be a split, or a class beside {some(path.name for path in others)}. "
            "Put the classes under a train folder, or move the other folders away."
        )
    if others and not quietly:
        note(f"Left out, as they are not splits with class folders: {some(others)}")
    return {name: _inner(path) for name, path in splits.items()}


def _inner(folder: Path) -> Path:
    """An archive may have put `train/train/CLASS` or `train/images/CLASS`."""
    inner = list(folders_with_images(folder))
    is_wrapped = (
        len(inner) == 1
        and (inner[0].name == folder.name or _is_place(inner[0].name))
        and any(folders_with_images(inner[0]))
    )
    return inner[0] if is_wrapped else folder


def _classes(folder: Path, is_root: bool) -> dict[str, list[Path]]:
    entries = [Path(entry) for entry in listing(folder)]
    folders = [entry for entry in entries if entry.is_dir() and has_images(entry)]
    if is_root:
        folders = _without_splits(folders)
    classes: dict[str, list[Path]] = {}
    for entry in folders:
        # macOS stores an accent apart from its letter, and other systems store them as one character.
        classes.setdefault(unicodedata.normalize("NFC", entry.name), []).extend(image_files(entry))
    used = set(folders)
    left_out = [entry for entry in entries if entry not in used and (has_image_suffix(entry.name) or entry.is_dir())]
    if classes and left_out:
        note(f"Left out, as they are not class folders with images: {some(left_out)}")
    return classes


def _without_splits(folders: list[Path]) -> list[Path]:
    """Of a root's folders. Neither a split without labels nor a second copy of the classes is a class.

    Only a `train` among other things is one, as in bus, car, train.
    """
    names = {folder.name for folder in folders}
    if {"train"} < {split_in(name) for name in names} - {None}:
        raise UsageError(
            f"{some(folders)} look like splits without labels, and not like classes. Put each class into a folder of "
            "its own under them, or give the table that has the labels."
        )
    if len(names) == 2 and (places := [folder for folder in folders if folder.name.lower() in _NO_CLASS]):
        raise UsageError(f"{places[0]} does not look like a class. Give the folder that holds the class folders.")

    def is_a_copy(folder: Path) -> bool:
        return 2 < len(names) <= _FEW and {inner.name for inner in folders_with_images(folder)} == names - {folder.name}

    return [
        folder
        for folder in folders
        if SPLIT_NAMES.get(folder.name.lower(), "train") == "train" and not is_a_copy(folder)
    ]
