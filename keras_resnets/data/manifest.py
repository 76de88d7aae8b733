"""The manifest: one row for each image, with what it is known by, its label, its group and its split."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_resnets._support import caches
from keras_resnets.data.scanning import is_read
from keras_resnets.data.splits import Split, strata_of
from keras_resnets.images import identity
from keras_resnets.images.reading import Record
from keras_resnets.metadata import Seen

SPLITS = ("train", "val", "test")
# Why an image is in no split.
LEAKS = "leaks"  # it would train, and is like a held-out image
SEEN = "seen"  # it would be scored, and is like an image that the weights learn


@dataclass(frozen=True, eq=False)
class Manifest:
    """Plain data, in the order of the splits that it was made from. A run stores all but the sources.

    Attributes:
        scans: A row of `scanning.SCAN` for each image.
        groups: The hash of each image's group, or 0.
        given: The split that the data gave it, and `splits` the one that it has now, or `LEAKS` or `SEEN`.
        clusters: 64 bits that it shares with its copies and look-alikes, and theirs.
        order: What a split is sorted by. It is the digest, so that neither names nor sources decide.
        threshold: Look-alikes differ in fewer bits than this.
        column: The table's column of the groups, if those are numbers.
    """

    sources: np.ndarray
    scans: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    given: np.ndarray
    splits: np.ndarray
    clusters: np.ndarray
    order: np.ndarray
    threshold: int = identity.THRESHOLD
    column: str = ""

    @classmethod
    def of(cls, splits: Mapping[str, Split], scans: Mapping[str, np.ndarray], column: str = "") -> "Manifest":
        sizes = list(map(len, splits.values()))
        rows = np.concatenate([scans[name] for name in splits])
        return cls(
            np.fromiter((image for split in splits.values() for image in split.images), object, len(rows)),
            rows,
            np.concatenate([split.labels for split in splits.values()]),
            np.concatenate([_hashed_groups(split) for split in splits.values()]),
            np.repeat(["train" if split.is_drawn else name for name, split in splits.items()], sizes).astype("U5"),
            np.repeat(list(splits), sizes).astype("U5"),
            clusters=rows["digest"],
            order=rows["digest"],
            column=column if all(map(_has_numbered_groups, splits.values())) else "",
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def digests(self) -> np.ndarray:
        return self.scans["digest"]

    @property
    def signatures(self) -> np.ndarray:
        return self.scans["signature"]

    @property
    def is_held_out(self) -> np.ndarray:
        return np.isin(self.splits, SPLITS[1:])

    @property
    def counts(self) -> dict[str, int]:
        """The images of each split that has any."""
        return {name: count for name in SPLITS if (count := int(np.sum(self.splits == name)))}

    def take(self, chosen: np.ndarray) -> "Manifest":
        """The rows with these numbers, or those of a mask."""
        columns = {name: values[chosen] for name, values in vars(self).items() if isinstance(values, np.ndarray)}
        return replace(self, **columns)

    def joined(self, other: "Manifest") -> "Manifest":
        names = [name for name, values in vars(self).items() if isinstance(values, np.ndarray)]
        columns: dict[str, Any] = {name: np.concatenate([vars(self)[name], vars(other)[name]]) for name in names}
        return replace(self, **columns)

    def rows_of(self, name: str) -> np.ndarray:
        rows = np.flatnonzero(self.splits == name)
        return rows[np.lexsort((strata_of(self.labels)[rows], self.order[rows]))]

    def split(self, name: str) -> "Manifest":
        return self.take(self.rows_of(name))

    def moving(self, chosen: np.ndarray, name: str) -> "Manifest":
        """With the images of a mask in another split."""
        return replace(self, splits=np.where(chosen, name, self.splits))

    def seen(self, ranked: bool = False) -> Seen:
        """What weights remember of it: the training images, the splits that we drew, and whether `val` chose them."""
        trains = self.splits == "train"
        is_recorded = self.given == "train"
        parts = {name: np.unique(self.digests[is_recorded & (self.splits == name)]) for name in SPLITS}
        if ranked:
            parts["ranked"] = np.unique(self.digests[self.splits == "val"])
        groups = np.setdiff1d(self.groups[trains], np.zeros(1, np.uint64))
        return Seen(
            {name: digests for name, digests in parts.items() if len(digests)},
            identity.distinct(self.signatures[trains]),
            {self.column: groups} if len(groups) else {},
            self.threshold,
        )

    def as_seen(self) -> Seen:
        """As if weights had learned all of it."""
        trains = np.full(len(self), "train")
        return replace(self, given=trains, splits=trains).seen()

    def is_seen(self, seen: Seen) -> np.ndarray:
        """Whether the weights have learned each image, a look-alike of it, or its group."""
        found = seen.holds(self.digests, "train") | seen.holds_groups(self.groups, self.column)
        threshold = min(self.threshold, seen.threshold)
        found[~found] = identity.look_like(self.signatures[~found], seen.signatures, threshold)
        return found

    def look_alikes(self) -> list[np.ndarray]:
        """The rows of each cluster that has several."""
        _, numbers, sizes = np.unique(self.clusters, return_inverse=True, return_counts=True)
        rows = np.flatnonzero(sizes[numbers] > 1)
        rows = rows[np.argsort(numbers[rows], kind="stable")]
        return np.split(rows, np.cumsum(sizes[sizes > 1]))[:-1]

    def conflicts(self) -> list[np.ndarray]:
        """Those of the clusters whose labels differ, exact copies first. Each begins with a row for each label."""
        found = []
        for rows in self.look_alikes():
            if (self.labels[rows] != self.labels[rows[0]]).any():
                _, firsts = np.unique(self.labels[rows], axis=0, return_index=True)
                found.append(np.concatenate([rows[firsts], np.delete(rows, firsts)]))
        return sorted(found, key=lambda rows: len(set(self.digests[rows])) / len(rows))

    def fingerprint(self, classes: Sequence[str]) -> str:
        """A digest of the classes, and of each image's content, label, group and split."""
        content = hashlib.sha256(repr(tuple(classes)).encode())
        for name in self.counts:
            split = self.split(name)
            columns = (split.digests.astype("<u8"), split.labels.astype("<f8"), np.sort(split.groups).astype("<u8"))
            content.update(name.encode() + b"".join(column.tobytes() for column in columns))
        return content.hexdigest()[:16]

    def save(self, path: Path) -> None:
        caches.write(path, {name: np.asarray(value) for name, value in vars(self).items() if name != "sources"})

    @classmethod
    def load(cls, path: Path) -> "Manifest | None":
        stored: dict[str, Any] = caches.read(path)
        if stored.keys() != {field.name for field in fields(cls)} - {"sources"}:
            return None
        stored |= {"threshold": int(stored["threshold"]), "column": str(stored["column"])}
        return cls(deleted(len(stored["labels"])), **stored)

    def found_in(self, present: "Manifest", may_lack_some: bool) -> "Manifest | None":
        """A stored manifest with the present sources of its images, or `None` if these are other images."""
        present = present.take(is_read(present.scans))
        free = defaultdict(list)
        for row, key in enumerate(self._keys()):
            free[key].append(row)
        try:
            rows = np.array([free[key].pop() for key in reversed(present._keys())], int)[::-1]
        except IndexError:
            return None
        is_lacking = ~np.isin(np.arange(len(self)), rows)
        lacking = self.splits[is_lacking & is_read(self.scans)]  # and not already when it was stored
        allowed = {name: may_lack_some * may_fail(count) for name, count in self.counts.items()}
        if any(np.sum(lacking == name) > most for name, most in allowed.items()):
            return None
        columns = {name: getattr(self, name).copy() for name in ("sources", "scans", "groups")}
        columns["sources"][:] = deleted(len(self))
        for name, values in columns.items():
            values[rows] = getattr(present, name)
        columns["scans"]["signature"] = self.signatures
        columns["scans"]["shape"][is_lacking] = 0
        return replace(self, column=present.column, **columns)

    def _keys(self) -> list[bytes]:
        labels = self.labels.reshape(len(self), self.labels[:1].size)
        columns = (self.digests[:, None], self.given[:, None], labels)
        keys = np.hstack([np.ascontiguousarray(column).view(np.uint8) for column in columns])
        return list(map(bytes, keys))


def may_fail(images: int) -> int:
    """How many of a split. More means that its disk is gone, or that it is other data, and not that a file went bad."""
    return min(max(10, images // 100), images // 2)


def deleted(count: int) -> np.ndarray:
    """Sources that cannot be read."""
    return np.full(count, Record(_raise_deleted, 0), object)


def _raise_deleted(number: int) -> bytes:
    raise FileNotFoundError("it has been damaged or deleted since the run began")


def _has_numbered_groups(split: Split) -> bool:
    return split.groups is None or all(re.fullmatch(r"[\d.]*", str(name)) for name in set(split.groups.tolist()))


def _hashed_groups(split: Split) -> np.ndarray:
    """Case and stray spaces make no other group, nor does a number that is written as 7, 007 or 7.0."""
    if split.groups is None:
        return np.zeros(len(split), np.uint64)
    if split.groups.dtype == np.uint64:
        return split.groups
    import pandas as pd

    names = pd.Series(split.groups, dtype=object).str.strip().str.normalize("NFC").str.casefold()
    names = names.str.replace(r"^0*([0-9]+)(\.0)?$", r"\1", regex=True).to_numpy(object)
    return np.where(names == "", np.uint64(0), pd.util.hash_array(names))
