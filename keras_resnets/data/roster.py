"""Which images a run began with, so that it can go on after a few have been deleted."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_resnets._support import caches
from keras_resnets.data.images import Record
from keras_resnets.data.shelf import may_fail
from keras_resnets.data.splits import Data, Split


def save(data: Data, path: Path) -> None:
    caches.write(path, {_key(name): _rows(split) for name, split in data.splits.items()})


def completed(data: Data, path: Path) -> Data:
    """The data as it was saved, if it only lacks a few images. Those are then images that cannot be read."""
    saved = caches.read(path)
    return replace(data, splits={name: _completed(split, saved.get(_key(name))) for name, split in data.splits.items()})


def _completed(split: Split, saved: np.ndarray | None) -> Split:
    if saved is None or not 0 < len(saved) - len(split) <= may_fail(len(saved)):
        return split
    if not Counter(map(bytes, _rows(split))) < Counter(map(bytes, saved)):
        return split
    present = dict(zip(split.digests.tolist(), split.images, strict=True))
    images = [present.get(digest, Record(_deleted, 0)) for digest in saved["digest"].tolist()]
    groups = None if split.groups is None else saved["group"].copy()
    return Split(images, saved["label"].copy(), split.is_drawn, saved["digest"].copy(), groups)


def _rows(split: Split) -> np.ndarray:
    label = ("label", split.labels.dtype, split.labels.shape[1:])
    rows = np.zeros(len(split), [("digest", "<u8"), ("group", "<u8"), label])
    rows["digest"], rows["label"] = split.digests, split.labels
    rows["group"] = 0 if split.groups is None else split.groups
    return rows


def _key(split: str) -> str:
    return f"version2.{split}"


def _deleted(number: int) -> bytes:
    raise FileNotFoundError("it has been deleted since the run began")
