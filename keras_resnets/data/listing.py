"""What a folder holds, as a user sees it."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from keras_resnets._support import figures, records
from keras_resnets._support.progress import note
from keras_resnets.errors import some
from keras_resnets.images.formats import has_image_suffix
from keras_resnets.images.reading import measure

# What file managers leave behind, besides the names that begin with a dot.
CLUTTER = frozenset({"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "icon\r"})


def image_files(folder: Path) -> list[Path]:
    """The images in and below a folder."""
    images: list[Path] = []
    others: list[Path] = []
    for file in walk(folder):
        (images if _is_image(file) else others).append(Path(file.path))
    if others:
        note(f"Left out, as they are not images: {some(others)}")
    return images


def _is_image(file: os.DirEntry[str]) -> bool:
    """Whether its suffix or its content says so. A broken link counts, so that it is reported."""
    if not file.is_file() and Path(file).exists():
        return False
    return has_image_suffix(file.name) or measure(Path(file)) is not None


def walk(folder: Path) -> Iterator[os.DirEntry[str]]:
    for entry in listing(folder):
        yield from walk(Path(entry)) if entry.is_dir() else [entry]


def listing(folder: Path) -> list[os.DirEntry[str]]:
    """What a folder holds, without clutter, our own outputs, and links that lead back to where we came from.

    The entries know their kind, which saves a system call or two for each of a million files.
    """
    entries = {entry.name: entry for entry in os.scandir(folder)}
    ours = {
        name
        for kind in (records.RUN, records.SEARCH)
        if kind.record in entries and kind.holds_one(folder)
        for name in (kind.record, records.FOLDS, *kind.outputs)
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


def folders_with_images(folder: Path) -> Iterator[Path]:
    return filter(has_images, (Path(entry) for entry in listing(folder) if entry.is_dir()))


def has_images(folder: Path) -> bool:
    return any(map(_is_image, walk(folder)))
