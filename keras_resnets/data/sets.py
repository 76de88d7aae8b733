"""A data set as the rest of the library sees it: its splits, its classes and its task."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keras_resnets._backend.workers import ALONE, Workers
from keras_resnets.data import holdout
from keras_resnets.data.clusters import with_look_alikes
from keras_resnets.data.manifest import SPLITS, Manifest
from keras_resnets.data.scanning import Keep, scan
from keras_resnets.data.splits import SPLIT_NAMES, Split
from keras_resnets.errors import Failure, UnreadableError, UsageError, check_choice
from keras_resnets.images.formats import Header
from keras_resnets.images.reading import measure
from keras_resnets.metadata import Card, Seen
from keras_resnets.tasks import CLASSIFICATION, Task

SAMPLE = 256  # images, to tell what the others are like
_SAMPLE_FOR_COLOUR = 4096  # if those are mostly grey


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
        group: The column that the groups came from, if any.
    """

    name: str
    splits: dict[str, Split]
    classes: tuple[str, ...]
    named: bool = True
    is_public: bool = False
    task: Task = field(default=CLASSIFICATION, repr=False)
    label: tuple[str, ...] = ()
    separator: str | None = None
    group: str = ""

    def split(self, name: str | None = None, preferred: Sequence[str] = ("test", "val", "train")) -> Split:
        """The split of this name, or else the first of the preferred ones that exists."""
        return self.splits[self.name_of(name, preferred)]

    def name_of(self, name: str | None = None, preferred: Sequence[str] = ("test", "val", "train")) -> str:
        name = SPLIT_NAMES.get(name, name) if name else next(key for key in preferred if key in self.splits)
        check_choice(f"split of {self.name}", name, self.splits)
        return name

    def hold_out(self, name: str, fraction: float) -> "Data":
        """Move about this share of each class's training images to a new split. Look-alikes and groups stay whole."""
        check_choice("split to hold out", name, [key for key, split in SPLIT_NAMES.items() if split != "train"])
        train = self.only(self.name_of("train"))
        manifest = holdout.hold_out(with_look_alikes(train.scanned()), SPLIT_NAMES[name], fraction, Seen())
        if not manifest.is_held_out.any():
            raise UsageError("Each class has only one image, so none can be held out. Add images.")
        return replace(self, splits=self.splits | train.arranged(manifest).splits)

    def scan(self, keep: Keep | None = None, workers: Workers = ALONE) -> tuple[Manifest, list[Failure]]:
        """Its manifest, and why some of the images could not be read."""
        scans, failures = scan(self.splits, keep, workers)
        return Manifest.of(self.splits, scans, self.group), failures

    def scanned(self, keep: Keep | None = None) -> Manifest:
        """Its manifest. One error names all the images that cannot be read."""
        manifest, failures = self.scan(keep)
        if failures:
            raise UnreadableError(failures)
        return manifest

    def arranged(self, manifest: Manifest) -> "Data":
        """With the splits of its manifest, in their order."""
        splits = {}
        starts = dict(zip(self.splits, np.cumsum([0, *map(len, self.splits.values())]).tolist(), strict=False))
        for name in SPLITS:
            if len(rows := manifest.rows_of(name)):
                source = name if name in self.splits else "train"
                split = self.splits[source].take(rows - starts[source])
                splits[name] = replace(split, is_drawn=split.is_drawn or source != name, scans=manifest.scans[rows])
        return replace(self, splits=splits)

    @property
    def has_groups(self) -> bool:
        return any(split.groups is not None for split in self.splits.values())

    def grouped(self, values: Any) -> "Data":
        """With a group for each image of the first split that has so many, by any value."""
        import pandas as pd

        values = pd.Series(values)
        fitting = [name for name in SPLITS if len(self.splits.get(name, ())) == len(values)]
        name = self.name_of(preferred=[*fitting, *SPLITS])
        split = self.splits[name]
        if len(values) != len(split) or values.isna().any():
            raise UsageError(f"group needs a value for each of the {len(split):,} images of {name}.")
        split = replace(split, groups=values.astype(str).to_numpy(object))
        return replace(self, splits=self.splits | {name: split}, group="")

    def grouped_as(self, card: Card) -> "Data":
        """With the groups of the column that a model remembers, if it has that column and no other groups."""
        key = column_key(card.group)
        if self.has_groups or not any(key in split.columns for split in self.splits.values()):
            return self
        splits = {name: replace(split, groups=split.columns.get(key)) for name, split in self.splits.items()}
        return replace(self, splits=splits, group=key)

    def only(self, *names: str) -> "Data":
        return replace(self, splits={name: split for name, split in self.splits.items() if name in names})

    def subset(self, **counts: int) -> "Data":
        """Stratified samples of some splits, as in `subset(train=5000, test=1000)`. The others stay whole."""
        return replace(self, splits=self.splits | {k: self.split(k).sample(n) for k, n in counts.items()})

    def headers(self) -> list[Header]:
        """Those of a sample of the images."""
        images = self.split(preferred=SPLITS).sample(SAMPLE).images
        return [header for image in images if (header := measure(image))] or [Header(1, 1, 3, False)]

    def channels(self, headers: Sequence[Header]) -> int:
        """The usual number, but three if a few images among grey ones are in colour."""
        channels = int(np.bincount([header.channels for header in headers]).argmax())
        if channels != 1:
            return channels
        more = map(measure, self.split(preferred=SPLITS).sample(_SAMPLE_FOR_COLOUR).images)
        return 3 if any(header and header.channels == 3 for header in more) else 1


def column_key(name: str) -> str:
    """`Patient_ID` is `patient id`."""
    return " ".join(name.casefold().replace("_", " ").split())
