"""Which images a model may be scored on: those that its weights never trained on, nor on their like."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keras_resnets._support.progress import note
from keras_resnets.data import Data, Split
from keras_resnets.data.clusters import units_of, with_look_alikes
from keras_resnets.data.manifest import Manifest
from keras_resnets.data.scanning import Keep
from keras_resnets.data.splits import SPLIT_NAMES
from keras_resnets.errors import UsageError
from keras_resnets.metadata import Card, Seen
from keras_resnets.migration.runs import seen_by


class Unseen(NamedTuple):
    """Attributes:
    units: For each image, a number that it shares with its group and its look-alikes.
    scorers: For each contender and image, the first of the contender's models that has not learned it.
    chose_a_model: Whether a search or a callback chose one of them by some of these images.
    """

    split: Split
    units: np.ndarray
    scorers: np.ndarray
    chose_a_model: bool


def unseen(
    data: Data, contenders: Sequence[Sequence[Card]], name: str | None = None, keep: Keep | None = None
) -> Unseen:
    """Of the split of this name, or the default one. Only the split that is asked for as `"train"` is scored whole.

    A contender is one model, or a cross-validated one and then those of its folds.
    """
    name = name and SPLIT_NAMES.get(name, name)
    seens = [[Seen() if name == "train" else seen_by(card.seen, data) for card in cards] for cards in contenders]
    first = seens[0][0]
    was_drawn = name not in data.splits and name in first.digests and "train" in data.splits
    source = data.name_of("train" if was_drawn else name)
    split, manifest = data.split(source), data.only(source).scanned(keep)
    chosen = first.holds(manifest.digests, name) if name and was_drawn else np.ones(len(manifest), bool)
    if not chosen.any():
        raise UsageError(f"{data.name} has no {name} split, and none of the images that the model's run drew as one.")
    for own, cards in zip(seens, contenders, strict=True):
        note_unknown_groups(own[0], cards[0].group, split.groups is not None)
    learned = [np.array([_is_seen(manifest, seen) for seen in own]) for own in seens]
    scorers = np.array([flags.argmin(axis=0) for flags in learned])
    chosen = _unlearned(
        manifest, chosen, np.any([flags.all(axis=0) for flags in learned], axis=0), first, name or data.name
    )
    ranked = np.any([own[0].holds(manifest.digests, "ranked") for own in seens], axis=0)
    if name is None and (chosen & ~ranked).any() and (count := np.sum(chosen & ranked)):
        note(
            f"A search, a callback or shrink chose the model by {count:,} of the images. Only --split val scores those."
        )
        chosen &= ~ranked
    if chose_a_model := bool((chosen & ranked).any()):
        note("A search, a callback or shrink chose this model by these images, so their score is optimistic.")
    units = units_of(with_look_alikes(manifest.take(chosen), first.threshold))
    return Unseen(replace(split, scans=manifest.scans).take(chosen), units, scorers[:, chosen], chose_a_model)


def note_unknown_groups(seen: Seen, column: str, are_known: bool) -> None:
    if seen.groups and not are_known:
        how = f"a column {column!r}" if column else "group="
        note(f"The model learned groups, and these images have none of that kind. Give {how}, or those may be scored.")


def _is_seen(manifest: Manifest, seen: Seen) -> np.ndarray:
    """A column that the model does not know stands for the one that it does."""
    return (manifest if manifest.column in seen.groups else replace(manifest, column="")).is_seen(seen)


def _unlearned(manifest: Manifest, chosen: np.ndarray, learned: np.ndarray, seen: Seen, name: str) -> np.ndarray:
    learned = chosen & learned
    others = np.sum(learned & ~seen.holds(manifest.digests, "train"))
    like = f" ({others:,} as look-alikes, by their group or in the other model)" if others else ""
    if (learned == chosen).all():
        raise UsageError(
            f"The model was trained on all {chosen.sum():,} of these images{like}, so they cannot show how good it is. "
            "Give it others, or ask for the training images with --split train."
        )
    if learned.any():
        counts = f"{learned.sum():,} of the {chosen.sum():,} images of {name}"
        note(f"The weights were trained on {counts}{like}. Those are not scored.")
    return chosen & ~learned
