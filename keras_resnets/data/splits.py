"""Data as the rest of the library sees it: images that can be read in any order, and their labels."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from keras_resnets.data.images import Source, measure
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


@dataclass(frozen=True)
class Split:
    images: Sequence[Source] = field(repr=False)
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, indices: np.ndarray) -> "Split":
        return Split([self.images[i] for i in indices], self.labels[indices])

    def sample(self, count: int, seed: int = 0) -> "Split":
        """At most `count` images in random order, with the classes in their own proportions."""
        return self.take(np.argsort(self._ranks(seed), kind="stable")[:count])

    def divide(self, fraction: float, seed: int = 0) -> tuple["Split", "Split"]:
        """What is left, and this share of each class. Every class keeps an image, however small it is."""
        counts = np.bincount(self.labels)
        held = np.minimum(np.maximum(np.rint(counts * fraction), counts >= 3), counts - 1)
        if held.max() < 1:
            held = np.minimum(1, counts - 1)
        chosen = self._ranks(seed) < (held / np.maximum(counts, 1))[self.labels]
        if not chosen.any():
            raise UsageError("Each class has only one image, so none can be held out. Add images.")
        return self.take(np.flatnonzero(~chosen)), self.take(np.flatnonzero(chosen))

    def _ranks(self, seed: int) -> np.ndarray:
        """Each image's place, from 0 to 1, in a shuffle of its own class."""
        order = np.lexsort((np.random.default_rng(seed).random(len(self)), self.labels))
        counts, ranks = np.bincount(self.labels), np.empty(len(self))
        labels = self.labels[order]
        ranks[order] = (np.arange(len(self)) - (np.cumsum(counts) - counts)[labels] + 0.5) / counts[labels]
        return ranks


@dataclass(frozen=True)
class Data:
    """Labelled images.

    Attributes:
        name: A short name, for run folders and reports.
        splits: Some of `"train"`, `"val"` and `"test"`.
        classes: The name of each label.
        named: False if the labels came as bare numbers.
    """

    name: str
    splits: dict[str, Split]
    classes: tuple[str, ...]
    named: bool = True

    def split(self, name: str | None = None, preferred: Sequence[str] = ("test", "val", "train")) -> Split:
        """The split of this name, or else the first of the preferred ones that exists."""
        name = SPLIT_NAMES.get(name, name) if name else next(key for key in preferred if key in self.splits)
        check_choice(f"split of {self.name}", name, self.splits)
        return self.splits[name]

    def hold_out(self, name: str, fraction: float) -> "Data":
        """Move a stratified share of the training images to a new split. The draw is the same for every run."""
        train, held = self.split("train").divide(fraction)
        return replace(self, splits=self.splits | {"train": train, name: held})

    def only(self, *names: str) -> "Data":
        return replace(self, splits={name: split for name, split in self.splits.items() if name in names})

    def subset(self, **counts: int) -> "Data":
        """Stratified samples of some splits, as in `subset(train=5000, test=1000)`. The others stay whole."""
        return replace(self, splits=self.splits | {k: self.split(k).sample(n) for k, n in counts.items()})

    def image_shape(self) -> tuple[tuple[int, int] | None, int, int]:
        """The size that a sample of the images shares, if any; their median shorter side; and the channels."""
        split = self.split(preferred=("train", "val", "test"))
        shapes = np.array([shape for image in split.sample(256).images if (shape := measure(image))] or [(1, 1, 3)])
        channels = int(shapes[:, 2].max())
        if channels == 1 and any((measure(image) or (0, 0, 1))[2] > 1 for image in split.images):
            channels = 3
        same = (shapes[:, :2] == shapes[0, :2]).all()
        size = (int(shapes[0, 0]), int(shapes[0, 1])) if same else None
        return size, int(np.median(shapes[:, :2].min(axis=1))), channels

    def fingerprint(self) -> str:
        """A digest that tells other data from the same data in another place. Files count by name and size."""
        digest = hashlib.sha256(repr(self.classes).encode())
        for name, split in sorted(self.splits.items()):
            digest.update(name.encode() + split.labels.astype("<i8").tobytes())
            for image in split.images:
                if isinstance(image, np.ndarray):
                    digest.update(image.tobytes())
                elif isinstance(image, Path) and image.exists():
                    digest.update(ascii((image.name, image.stat().st_size)).encode())
        return digest.hexdigest()[:16]
