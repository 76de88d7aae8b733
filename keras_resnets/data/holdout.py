"""Which images train and which are held out, as pure functions of a manifest and of what the weights have seen."""

import warnings
from collections import defaultdict
from dataclasses import replace

import numpy as np

from keras_resnets.data.clusters import units_of, with_look_alikes
from keras_resnets.data.manifest import LEAKS, SEEN, Manifest
from keras_resnets.data.splits import memberships
from keras_resnets.errors import UsageError
from keras_resnets.images.identity import THRESHOLD, look_like
from keras_resnets.metadata import Seen

HELD_OUT_SHARE = 0.2  # of data without splits, under every recipe and in a search
RANKING_SHARE = 0.1


def for_training(manifest: Manifest, seen: Seen, validation: float | None, stays_whole: bool = False) -> Manifest:
    """The splits of a run. `validation` is the share to draw as a validation split, if there is none.

    With `None`, nothing is drawn. A benchmark that `stays_whole` keeps the look-alikes between its splits.
    """
    given = manifest.counts
    if stays_whole:
        scans = manifest.scans.copy()
        scans["signature"] = 0
        manifest = replace(manifest, scans=scans)
    manifest = with_look_alikes(manifest, threshold_for(manifest, seen))
    seen = replace(seen, threshold=manifest.threshold)
    manifest = without_seen(manifest, seen)
    if not stays_whole:
        manifest = _without_leaks(manifest)
    if validation is None:
        return manifest
    if len(given) == 1 or (validation and "val" not in given):
        share = max(HELD_OUT_SHARE, validation) if len(given) == 1 else validation
        manifest = hold_out(manifest, "val" if validation else "test", share, seen)
    if not manifest.is_held_out.any():
        cause = "the weights, or their teacher, have learned these images or their groups" if seen else _TOO_FEW
        raise UsageError(f"No image can be held out for scoring, as {cause}. Add images.")
    return manifest


_TOO_FEW = "each class has only one image, one set of look-alikes or one group"


def threshold_for(manifest: Manifest, seen: Seen) -> int:
    """That of the weights' last run, if it had to be lowered and these are more images of the same scene."""
    is_lowered = seen.threshold < THRESHOLD
    return (
        seen.threshold
        if is_lowered and look_like(manifest.signatures, seen.signatures, THRESHOLD).mean() > 0.5
        else THRESHOLD
    )


def for_search(manifest: Manifest) -> Manifest:
    """A validation split to rank on. Data without splits keeps half of its usual held-out images for a last score."""
    is_whole = len(manifest.counts) == 1
    manifest = for_training(manifest, Seen(), RANKING_SHARE)
    return manifest.moving(draw(manifest, "val", 0.5, Seen()), "test") if is_whole else manifest


def folds_of(manifest: Manifest, count: int) -> np.ndarray:
    """Each image's fold. Look-alikes and groups stay whole, and an image of several classes goes by its rarest."""
    from sklearn.model_selection import StratifiedGroupKFold

    images, classes = memberships(manifest.labels)
    _, units = np.unique(units_of(manifest), return_inverse=True)
    order = np.argsort(-np.bincount(classes)[classes], kind="stable")
    strata, folds = np.zeros((2, len(manifest)), int)
    strata[images[order]] = classes[order]
    if min(units.max() + 1, np.bincount(strata).max()) >= count:
        with warnings.catch_warnings(action="ignore"):  # that a class has fewer images than folds
            for fold, (_, rows) in enumerate(StratifiedGroupKFold(count).split(strata, strata, units)):
                folds[rows] = fold
    if len(np.unique(folds)) < count:
        raise UsageError(f"There are too few images, groups or sets of look-alikes for {count} folds. Ask for fewer.")
    return folds


def hold_out(manifest: Manifest, name: str, share: float, seen: Seen) -> Manifest:
    """With about this share of each class's training images in a new split."""
    held = draw(manifest, "train", share, seen)
    return _without_leaks(manifest.moving(held, name), held)


def without_seen(manifest: Manifest, seen: Seen) -> Manifest:
    """Without the held-out images that some weights have learned."""
    chosen = manifest.is_held_out & bool(seen)
    chosen[chosen] = manifest.take(chosen).is_seen(seen)
    return manifest.moving(chosen, SEEN)


def _without_leaks(manifest: Manifest, held: np.ndarray | None = None) -> Manifest:
    """Without the training images that are copies or look-alikes of held-out ones, or of their groups."""
    held_out = manifest.take(manifest.is_held_out if held is None else held)
    if not len(held_out):
        return manifest
    trains = manifest.splits == "train"
    leaks = trains.copy()
    leaks[trains] = manifest.take(trains).is_seen(held_out.as_seen())
    if (leaks == trains).all():
        raise UsageError(
            "Every training image is a copy or a look-alike of a held-out one, or of its group, so none is left to "
            "learn. Give each image, and each group, to one split."
        )
    return manifest.moving(leaks, LEAKS)


def draw(manifest: Manifest, source: str, share: float, seen: Seen) -> np.ndarray:
    """Which images of a split to hold out: about this share of each class, and none that the weights have learned.

    Each unit has a place that follows from its content, and each class gives up its first ones. So an image moves only
    if it is near its class's boundary as others come or go. What the weights' last run held out is held out again.
    """
    held = manifest.splits == source
    pool = manifest.take(held)
    _, units = np.unique(units_of(pool), return_inverse=True)
    learned = set(units[pool.is_seen(seen)].tolist())
    earlier = set(units[seen.holds(pool.digests, "val", "test")].tolist()) - learned
    tally = _Tally(units, pool.labels)
    for unit in sorted(earlier):
        if tally.can_spare(unit):
            tally.hold(unit)
    free = [unit for unit in range(units.max() + 1) if unit not in learned and unit not in earlier]
    tally.aim_at(share, free)
    tally.cover_each_class(free)
    for unit in free:
        if tally.gain(unit) > 0 and tally.can_spare(unit):
            tally.hold(unit)
    held[held] = np.isin(units, list(tally.held))
    return held


class _Tally:
    """Counts each class's images on both sides, as whole units are held out."""

    def __init__(self, units: np.ndarray, labels: np.ndarray) -> None:
        images, classes = memberships(labels)
        self._images = np.bincount(classes).tolist()
        pairs, counts = np.unique(units[images] * len(self._images) + classes, return_counts=True)
        self._contents: list[list[tuple[int, int]]] = [[] for _ in range(units.max() + 1)]  # a class and its images
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            self._contents[pair // len(self._images)].append((pair % len(self._images), count))
        self._left = list(self._images)
        self._wanted = [0.0] * len(self._images)  # to hold out, less those that are
        self.held: set[int] = set()

    def aim_at(self, share: float, units: list[int]) -> None:
        """At this share of the images in these units, besides those that are held out already."""
        self._wanted = [0.0] * len(self._images)
        for unit in units:
            for label, count in self._contents[unit]:
                self._wanted[label] += share * count

    def hold(self, unit: int) -> None:
        self.held.add(unit)
        for label, count in self._contents[unit]:
            self._left[label] -= count
            self._wanted[label] -= count

    def can_spare(self, unit: int) -> bool:
        """Whether each of its classes would keep an image to train on."""
        return unit not in self.held and all(count < self._left[label] for label, count in self._contents[unit])

    def gain(self, unit: int) -> float:
        """By how much holding it out lowers the squared gaps to the wanted counts, each over its class's size."""
        contents = self._contents[unit]
        return sum(count * (2 * self._wanted[label] - count) / self._images[label] for label, count in contents)

    def cover_each_class(self, units: list[int]) -> None:
        """From the class with the fewest units on, hold out its first that fits, or else the least harmful."""
        by_class = defaultdict(list)
        for unit in units:
            for label, _ in self._contents[unit]:
                by_class[label].append(unit)
        for label, own in sorted(by_class.items(), key=lambda item: (len(item[1]), item[1])):
            if self._left[label] < self._images[label]:
                continue
            fitting = next((unit for unit in own if self.gain(unit) > 0 and self.can_spare(unit)), None)
            chosen = max(filter(self.can_spare, own), key=self.gain, default=None) if fitting is None else fitting
            if chosen is not None:
                self.hold(chosen)
