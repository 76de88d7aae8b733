"""One split of a data set: images that can be read in any order, and their labels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from keras_resnets.images.reading import Source

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def words_of(name: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_in(name: str) -> str | None:
    """The one split that a name such as `train_images` or `testSet` speaks of."""
    found = {SPLIT_NAMES[word] for word in words_of(name) if word in SPLIT_NAMES}
    return found.pop() if len(found) == 1 else None


@dataclass(frozen=True)
class Split:
    """Attributes:
    groups: Each image's group, as text or as its hash.
    columns: A table's other columns, by name. A model may remember one of them as that of its groups.
    is_drawn: Whether we drew it from the training images.
    scans: What a scan found in each image, so that no second one is needed.
    """

    images: Sequence[Source] = field(repr=False)
    labels: np.ndarray
    groups: np.ndarray | None = field(default=None, repr=False)
    columns: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    is_drawn: bool = False
    scans: np.ndarray | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def present(self) -> np.ndarray:
        return present_in(self.labels)

    def relabelled(self, numbers: np.ndarray, count: int) -> "Split":
        """With a new number, below `count`, for each class that is present."""
        if self.labels.ndim == 1:
            return replace(self, labels=numbers[self.labels])
        labels = np.zeros((len(self), count), self.labels.dtype)
        used = np.flatnonzero((self.labels.any(axis=0) | (self.labels.dtype.kind == "f")) & (numbers >= 0))
        labels[:, numbers[used]] = self.labels[:, used]
        return replace(self, labels=labels)

    def take(self, chosen: np.ndarray) -> "Split":
        """The images with these numbers, or those of a mask."""
        numbers = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        return Split(
            [self.images[number] for number in numbers.tolist()],
            self.labels[numbers],
            None if self.groups is None else self.groups[numbers],
            {name: cells[numbers] for name, cells in self.columns.items()},
            self.is_drawn,
            None if self.scans is None else self.scans[numbers],
        )

    def sample(self, count: int, seed: int = 0) -> "Split":
        """At most `count` images in random order, with the classes in their own proportions."""
        return self.take(np.argsort(self.ranks(seed), kind="stable")[:count])

    def ranks(self, seed: int = 0) -> np.ndarray:
        """Each image's place, from 0 to 1, in a shuffle of its own class."""
        strata = strata_of(self.labels)
        order = np.lexsort((np.random.default_rng(seed).random(len(self)), strata))
        counts = np.bincount(strata)
        labels = strata[order]
        ranks = np.empty(len(self))
        ranks[order] = (np.arange(len(self)) - (np.cumsum(counts) - counts)[labels] + 0.5) / counts[labels]
        return ranks


def strata_of(labels: np.ndarray) -> np.ndarray:
    """Each image's class, if it has just one. Other labels make all images one stratum."""
    return labels if labels.ndim == 1 else np.zeros(len(labels), int)


def present_in(labels: np.ndarray) -> np.ndarray:
    """The numbers of the classes that have images, or of all targets."""
    if labels.ndim == 1:
        return np.unique(labels)
    return np.flatnonzero((labels > 0).any(axis=0) | (labels.dtype.kind == "f"))


def memberships(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An image's number and a class's for each label. Numbers to predict are one class, and so is having no label."""
    if labels.ndim == 1 or labels.dtype.kind == "f":
        return np.arange(len(labels)), strata_of(labels)
    has = labels > 0
    images, classes = np.nonzero(np.column_stack([has, ~has.any(axis=1)]))
    return images, classes
