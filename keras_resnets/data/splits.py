"""Data as the rest of the library sees it: images that can be read in any order, and their labels."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from keras_resnets.data.decoding import ahead, each
from keras_resnets.data.images import Source, digest, load, measure
from keras_resnets.data.memory import Memory
from keras_resnets.data.pixels import Range, choose_range
from keras_resnets.errors import UsageError, check_choice
from keras_resnets.tasks import CLASSIFICATION, Task

SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_SAMPLE = 256  # images, to tell what the others are like
_SAMPLE_FOR_COLOUR = 4096  # if those are mostly grey


@dataclass(frozen=True)
class Split:
    images: Sequence[Source] = field(repr=False)
    labels: np.ndarray
    is_drawn: bool = False  # by us, from the training images
    _digests: np.ndarray | None = field(default=None, repr=False)
    groups: np.ndarray | None = field(default=None, repr=False)  # 64 bits for each image, which its group shares

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def digests(self) -> np.ndarray:
        """What each image is known by. The first use reads them all."""
        identify(self)
        assert self._digests is not None
        return self._digests

    @cached_property
    def kin(self) -> np.ndarray:
        """64 bits that an image shares with all that must stay on its side: its copies, its group, and theirs."""
        if self.groups is None:
            return self.digests
        from scipy import sparse

        keys, (groups, images) = np.unique(np.stack([self.groups, self.digests]), return_inverse=True)
        links = sparse.coo_array((np.ones(len(self)), (groups, images)), (len(keys), len(keys)))
        count, parts = sparse.csgraph.connected_components(links, directed=False)
        least = np.full(count, np.iinfo(np.uint64).max)
        np.minimum.at(least, parts[groups], self.groups)
        return least[parts[groups]]

    @property
    def places(self) -> np.ndarray:
        """For each image a number from 0 to 1, which is as good as random, and is the same for its kin."""
        return self.kin / 2.0**64

    @property
    def strata(self) -> np.ndarray:
        """Each image's class, if it has just one. Other labels make all images one stratum."""
        return self.labels if self.labels.ndim == 1 else np.zeros(len(self), int)

    @property
    def present(self) -> np.ndarray:
        """The numbers of the classes that have images, or of all targets."""
        if self.labels.ndim == 1:
            return np.unique(self.labels)
        return np.flatnonzero(self.labels.any(axis=0) | (self.labels.dtype.kind == "f"))

    def relabelled(self, numbers: np.ndarray, count: int) -> "Split":
        """With a new number, below `count`, for each class that is present."""
        if self.labels.ndim == 1:
            return replace(self, labels=numbers[self.labels])
        labels = np.zeros((len(self), count), self.labels.dtype)
        labels[:, numbers[self.present]] = self.labels[:, self.present]
        return replace(self, labels=labels)

    def take(self, chosen: np.ndarray) -> "Split":
        """The images with these numbers, or those of a mask."""
        numbers = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        known = (None if values is None else values[numbers] for values in (self._digests, self.groups))
        return Split([self.images[number] for number in numbers.tolist()], self.labels[numbers], self.is_drawn, *known)

    def sample(self, count: int, seed: int = 0) -> "Split":
        """At most `count` images in random order, with the classes in their own proportions."""
        return self.take(np.argsort(self.ranks(seed), kind="stable")[:count])

    def ranks(self, seed: int = 0) -> np.ndarray:
        """Each image's place, from 0 to 1, in a shuffle of its own class."""
        order = np.lexsort((np.random.default_rng(seed).random(len(self)), self.strata))
        counts, ranks = np.bincount(self.strata), np.empty(len(self))
        labels = self.strata[order]
        ranks[order] = (np.arange(len(self)) - (np.cumsum(counts) - counts)[labels] + 0.5) / counts[labels]
        return ranks

    def by_content(self) -> "Split":
        """The images in an order that neither their names nor their source decide."""
        return self.take(np.lexsort((self.strata, self.digests)))

    def draw(self, fraction: float, memory: Memory) -> np.ndarray:
        """Which images to hold out: about this share, and none that the weights have learned.

        An image's content or its group decides its side, so that it keeps it whatever else comes or goes. There are two
        exceptions, for tiny sets: each class keeps one image to train on, and one image at least is held out.
        """
        kin, strata = self.kin, self.strata
        unlearned = ~np.isin(kin, kin[memory.holds(self.digests, "train")])
        held = unlearned & ((self.places < fraction) | np.isin(kin, kin[memory.holds(self.digests, "val", "test")]))
        last = np.zeros(strata.max() + 1, np.uint64)
        np.maximum.at(last, strata, kin)
        held &= ~np.isin(kin, last[np.setdiff1d(strata, strata[~held])])
        if not held.any() and (spare := unlearned & ~np.isin(kin, last)).any():
            return kin == kin[spare].min()
        return held

    def pixel_range(self) -> Range | None:
        """The range to stretch the deep images over, if they need one."""
        deep = [image for image in self.sample(_SAMPLE).images if (header := measure(image)) and header.is_deep]
        return choose_range(ahead(load, deep))


def identify(
    *splits: Split, by: Callable[[Source], int] = digest, recall: Callable[[Source], int | None] = lambda source: None
) -> None:
    """Read the images whose digests are neither known nor recalled. One error names all that cannot be read."""
    if unknown := [split for split in splits if split._digests is None]:
        images = [image for split in unknown for image in split.images]
        recalled = list(map(recall, images))  # which is mostly Python, so threads would only hold each other up
        others = [image for image, found in zip(images, recalled, strict=True) if found is None]
        read = each(by, others, "Reading images")
        digests = (next(read) if found is None else found for found in recalled)
        for split in unknown:
            object.__setattr__(split, "_digests", np.fromiter(digests, np.uint64, len(split)))


@dataclass(frozen=True)
class Data:
    """Labelled images.

    Attributes:
        name: A short name, for run folders and reports.
        splits: Some of `"train"`, `"val"` and `"test"`.
        classes: The name of each label, or of each number to predict.
        named: False if the labels came as bare numbers.
        is_public: Whether it is a known benchmark, on which nobody wants to be handed pretrained weights.
        task: What the labels are, with its `name`.
        label: The columns that they came from, if from a table.
        separator: What stood between the names in those cells.
    """

    name: str
    splits: dict[str, Split]
    classes: tuple[str, ...]
    named: bool = True
    is_public: bool = False
    task: Task = field(default=CLASSIFICATION, repr=False)
    label: tuple[str, ...] = ()
    separator: str | None = None

    def split(self, name: str | None = None, preferred: Sequence[str] = ("test", "val", "train")) -> Split:
        """The split of this name, or else the first of the preferred ones that exists."""
        name = SPLIT_NAMES.get(name, name) if name else next(key for key in preferred if key in self.splits)
        check_choice(f"split of {self.name}", name, self.splits)
        return self.splits[name]

    def hold_out(self, name: str, fraction: float) -> "Data":
        """Move about this share of the training images to a new split. Their content decides which."""
        if not (held := self.split("train").draw(fraction, Memory())).any():
            raise UsageError("Each class has only one image, so none can be held out. Add images.")
        return self.moving(held, name)

    def moving(self, chosen: np.ndarray, name: str, source: str = "train") -> "Data":
        """The data with the images of a mask moved to a new split."""
        split = self.split(source)
        splits = self.splits | {source: split.take(~chosen), name: replace(split.take(chosen), is_drawn=True)}
        return replace(self, splits={key: part for key, part in splits.items() if len(part)})

    def grouped(self, values: Any) -> "Data":
        """With a group for each training image, by any value."""
        import pandas as pd

        values, train = pd.Series(values), self.split("train")
        if len(values) != len(train) or values.isna().any():
            raise UsageError(f"group needs a value for each of the {len(train):,} training images.")
        groups = pd.util.hash_array(values.astype(str).to_numpy(object))
        return replace(self, splits=self.splits | {"train": replace(train, groups=groups)})

    def only(self, *names: str) -> "Data":
        return replace(self, splits={name: split for name, split in self.splits.items() if name in names})

    def subset(self, **counts: int) -> "Data":
        """Stratified samples of some splits, as in `subset(train=5000, test=1000)`. The others stay whole."""
        return replace(self, splits=self.splits | {k: self.split(k).sample(n) for k, n in counts.items()})

    def image_shape(self) -> tuple[tuple[int, int] | None, int, int]:
        """The size that a sample of the images shares, if any; their median shorter side; and the channels."""
        split = self.split(preferred=("train", "val", "test"))
        headers = [header for image in split.sample(_SAMPLE).images if (header := measure(image))]
        shapes = np.array([header[:3] for header in headers] or [(1, 1, 3)])
        channels = int(np.bincount(shapes[:, 2]).argmax())
        more = map(measure, split.sample(_SAMPLE_FOR_COLOUR).images)
        if channels == 1 and any(header and header.channels == 3 for header in more):
            channels = 3
        same = (shapes[:, :2] == shapes[0, :2]).all()
        size = (int(shapes[0, 0]), int(shapes[0, 1])) if same else None
        return size, int(np.median(shapes[:, :2].min(axis=1))), channels

    def parts(self) -> dict[str, np.ndarray]:
        """What weights remember of these splits: the digests of the training images, and of those that we drew."""
        return {name: split.digests for name, split in self.splits.items() if name == "train" or split.is_drawn}

    def fingerprint(self) -> str:
        """A digest of the classes, and of each image's content, label and split."""
        content = hashlib.sha256(repr(self.classes).encode())
        for name, split in sorted(self.splits.items()):
            labels = split.labels.astype("<i8") if split.labels.ndim == 1 else split.labels
            content.update(name.encode() + labels.tobytes() + split.digests.astype("<u8").tobytes())
        return content.hexdigest()[:16]
