"""Which images a model may be scored on: those that its weights never trained on, nor on their like."""

from dataclasses import replace

import numpy as np

from keras_resnets._support.progress import note
from keras_resnets.data import Data, Split
from keras_resnets.data.manifest import Manifest
from keras_resnets.data.scanning import Keep
from keras_resnets.data.splits import SPLIT_NAMES
from keras_resnets.errors import UsageError
from keras_resnets.metadata import Card, Seen
from keras_resnets.migration.runs import seen_by


def unseen(data: Data, card: Card, name: str | None = None, keep: Keep | None = None) -> Split:
    """Of the split of this name, or the default one. Only the split that is asked for as `"train"` is scored whole."""
    name = name and SPLIT_NAMES.get(name, name)
    if name == "train":
        return data.split(name)
    seen = seen_by(card.seen, data)
    was_drawn = name not in data.splits and name in seen.digests and "train" in data.splits
    source = data.name_of("train" if was_drawn else name)
    split = data.split(source)
    if not seen:
        return split
    manifest = data.only(source).scanned(keep)
    if manifest.column not in seen.groups:  # the caller says that it stands for the one that the model knows
        manifest = replace(manifest, column="")
    chosen = seen.holds(manifest.digests, name) if name and was_drawn else np.ones(len(manifest), bool)
    if not chosen.any():
        raise UsageError(f"{data.name} has no {name} split, and none of the images that the model's run drew as one.")
    if seen.groups and split.groups is None:
        column = f"a column {card.group!r}" if card.group else "group="
        note(
            f"The model learned groups, and these images have none. Give {column}, or new ones of those may be scored."
        )
    chosen = _unlearned(manifest, chosen, seen, name or data.name)
    ranked = seen.holds(manifest.digests, "ranked")
    if name is None and (chosen & ~ranked).any():
        chosen &= ~ranked
    elif (chosen & ranked).any():
        note("A search or a callback chose this model by these images, so their score flatters it.")
    return replace(split, scans=manifest.scans).take(chosen)


def _unlearned(manifest: Manifest, chosen: np.ndarray, seen: Seen, name: str) -> np.ndarray:
    learned = chosen & manifest.is_seen(seen)
    alike = np.sum(learned & ~seen.holds(manifest.digests, "train"))
    like = f" ({alike:,} as look-alikes or by their group)" if alike else ""
    if (learned == chosen).all():
        raise UsageError(
            f"The model was trained on all {chosen.sum():,} of these images{like}, so they cannot show how good it is. "
            "Give it others, or ask for the training images with --split train."
        )
    if learned.any():
        counts = f"{learned.sum():,} of the {chosen.sum():,} images of {name}"
        note(f"The weights were trained on {counts}{like}. Those are not scored.")
    return chosen & ~learned
