"""Data as the rest of the library sees it: images that can be read in any order, and their labels."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from keras_resnets.data.decoding import ahead, each
from keras_resnets.data.images import Source, digest, load, measure
from keras_resnets.data.memory import Memory
from keras_resnets.data.pixels import Range, choose_range
from keras_resnets.errors import UsageError, check_choice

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


@dataclass(frozen=True)
class Split:
    images: Sequence[Source] = field(repr=False)
    labels: np.ndarray
    is_drawn: bool = False  # by us, from the training images
    _digests: np.ndarray | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def digests(self) -> np.ndarray:
        """What each image is known by. The first use reads them all."""
        identify(self)
        assert self._digests is not None
        return self._digests

    @property
    def places(self) -> np.ndarray:
        """For each image a number from 0 to 1, which is as good as random, and is the same for its copies."""
        return self.digests / 2.0**64

    def take(self, chosen: np.ndarray) -> "Split":
        """The images with these numbers, or those of a mask."""
        numbers = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        digests = None if self._digests is None else self._digests[numbers]
        return Split([self.images[number] for number in numbers.tolist()], self.labels[numbers], self.is_drawn, digests)

    def sample(self, count: int, seed: int = 0) -> "Split":
        """At most `count` images in random order, with the classes in their own proportions."""
        return self.take(np.argsort(self.ranks(seed), kind="stable")[:count])

    def ranks(self, seed: int = 0) -> np.ndarray:
        """Each image's place, from 0 to 1, in a shuffle of its own class."""
        order = np.lexsort((np.random.default_rng(seed).random(len(self)), self.labels))
        counts, ranks = np.bincount(self.labels), np.empty(len(self))
        labels = self.labels[order]
        ranks[order] = (np.arange(len(self)) - (np.cumsum(counts) - counts)[labels] + 0.5) / counts[labels]
        return ranks

    def by_content(self) -> "Split":
        """The images in an order that neither their names nor their source decide."""
        return self.take(np.lexsort((self.labels, self.digests)))

    def draw(self, fraction: float, memory: Memory) -> np.ndarray:
        """Which images to hold out: about this share, and none that the weights have learned.

        An image's content decides its side, so that it keeps it whatever else comes or goes. There are two
        exceptions, for tiny sets: each class keeps one image to train on, and one image at least is held out.
        """
        digests, unlearned = self.digests, ~memory.holds(self.digests, "train")
        held = unlearned & ((self.places < fraction) | memory.holds(digests, "val", "test"))
        last = np.zeros(self.labels.max() + 1, np.uint64)
        np.maximum.at(last, self.labels, digests)
        held &= ~np.isin(digests, last[np.setdiff1d(self.labels, self.labels[~held])])
        if not held.any() and (spare := unlearned & ~np.isin(digests, last)).any():
            return digests == digests[spare].min()
        return held

    def pixel_range(self) -> Range | None:
        """The range to stretch the deep images over, if they need one."""
        deep = [image for image in self.sample(_SAMPLE).images if (header := measure(image)) and header.is_deep]
        return choose_range(ahead(load, deep))


def identify(*splits: Split) -> None:
    """Read the images whose digests are not yet known. One error names all that cannot be read."""
    if unknown := [split for split in splits if split._digests is None]:
        digests = each(digest, [image for split in unknown for image in split.images], "Checking images")
        for split in unknown:
            object.__setattr__(split, "_digests", np.fromiter(digests, np.uint64, len(split)))


@dataclass(frozen=True)
class Data:
    """Labelled images.

    Attributes:
        name: A short name, for run folders and reports.
        splits: Some of `"train"`, `"val"` and `"test"`.
        classes: The name of each label.
        named: False if the labels came as bare numbers.
        is_public: Whether it is a known benchmark, on which nobody wants to be handed pretrained weights.
    """

    name: str
    splits: dict[str, Split]
    classes: tuple[str, ...]
    named: bool = True
    is_public: bool = False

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
        if channels == 1 and any(header and header.channels == 3 for header in map(measure, split.images)):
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
            content.update(name.encode() + split.labels.astype("<i8").tobytes() + split.digests.astype("<u8").tobytes())
        return content.hexdigest()[:16]
