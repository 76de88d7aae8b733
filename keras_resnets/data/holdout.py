"""Which images train and which are scored. A score is only ever of images that the weights never trained on."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from keras_resnets._support.progress import note
from keras_resnets.data import version1
from keras_resnets.data.decoding import attempts
from keras_resnets.data.images import Source, digest
from keras_resnets.data.memory import Memory
from keras_resnets.data.splits import SPLIT_NAMES, Data, Split, identify
from keras_resnets.errors import Failure, UsageError

HELD_OUT_SHARE = 0.2  # of data without splits, under every recipe and in a search
RANKING_SHARE = 0.1


def for_training(data: Data, memory: Memory, validation: float) -> Data:
    """The splits of a run. `validation` is the share to draw as a validation split, if there is none."""
    identify(*data.splits.values())
    is_whole = len(data.splits) == 1
    data = _without_copies(data, [split.digests for name, split in data.splits.items() if name != "train"])
    _note_shared_groups(data)
    if is_whole or (validation and "val" not in data.splits):
        share = max(HELD_OUT_SHARE, validation) if is_whole else validation
        data = data.moving(data.split("train").draw(share, memory), "val" if validation else "test")
    held_out = {name: _unlearned(split, memory, name) for name, split in data.splits.items() if name != "train"}
    splits = {name: split.by_content() for name, split in (data.splits | held_out).items() if len(split)}
    if len(splits) == 1:
        cause = "the weights have learned all that could be" if memory else "each class has only one, or one group"
        raise UsageError(f"No image of {data.name} can be held out for scoring, as {cause}. Add images.")
    return replace(data, splits=splits)


def for_search(data: Data) -> Data:
    """A validation split to rank on. Data without splits keeps half of its usual held-out images for a last score."""
    if len(data.splits) == 1:
        data = for_training(data, Memory(), 0.0)
        places = data.split("test").places
        return data.moving((places < RANKING_SHARE) | (places == places.min()), "val", source="test")
    if "test" in data.splits:  # it is never scored, so a file that cannot be read is no obstacle
        found = attempts(digest, data.split("test").images, "Checking images")
        data = _without_copies(data, [np.array([d for d in found if not isinstance(d, Failure)], np.uint64)])
    return for_training(data.only("train", "val"), Memory(), RANKING_SHARE)


def for_scoring(data: Data, memory: Memory, name: str | None = None, by: Callable[[Source], int] = digest) -> Split:
    """The images to score some weights on. Only the split that is asked for as `"train"` is scored whole."""
    name = name and SPLIT_NAMES.get(name, name)
    if name == "train":
        return data.split(name)
    if name not in data.splits and (name or list(data.splits) == ["train"]):
        memory = version1.recall(memory, data)
    if name and name not in data.splits and name in memory.digests and "train" in data.splits:
        identify(pool := data.split("train"), by=by)
        if not len(split := pool.take(memory.holds(pool.digests, name))):
            raise UsageError(
                f"{data.name} has no {name} split, and none of the images that the model's run drew as one."
            )
    else:
        split = data.split(name)
    if memory:
        identify(split, by=by)
    if not len(unlearned := _unlearned(split, memory, name or data.name)):
        raise UsageError(
            f"The model was trained on all {len(split):,} of these images, so they cannot show how good it is. "
            "Give it others, or ask for the training images with --split train."
        )
    if name is None and "ranked" in memory.digests:
        if not (ranked := memory.holds(unlearned.digests, "ranked")).all():
            return unlearned.take(~ranked)
        note("A search chose this model by these images, so their score flatters it.")
    return unlearned


def scorable(data: Data, memory: Memory) -> dict[str, Split]:
    """The held-out splits of a run, without any image that it learns. Only those of format 1 have such images."""
    after = memory.after(**data.parts())
    splits = {name: _unlearned(split, after, name) for name, split in data.splits.items() if name != "train"}
    if not (splits := {name: split for name, split in splits.items() if len(split)}):
        raise UsageError(
            f"The weights learn all the held-out images of {data.name}. Start a new run, with another --out."
        )
    return splits


def _unlearned(split: Split, memory: Memory, name: str) -> Split:
    if not memory or not (learned := memory.holds(split.digests, "train")).any():
        return split
    note(f"The weights were trained on {learned.sum():,} of the {len(split):,} images of {name}. Those are not scored.")
    return split.take(~learned)


def _note_shared_groups(data: Data) -> None:
    learned = data.split("train").groups
    for name, split in data.splits.items():
        has_groups = name != "train" and learned is not None and split.groups is not None
        if has_groups and (shared := np.isin(split.groups, learned).sum()):  # type: ignore[arg-type]
            note(f"{shared:,} images of {name} are of groups that are trained on, so its score may flatter.")


def _without_copies(data: Data, held_out: list[np.ndarray]) -> Data:
    train = data.split("train")
    if not held_out or not (copies := np.isin(train.digests, np.concatenate(held_out))).any():
        return data
    if copies.all():
        raise UsageError(f"Every training image of {data.name} is in a held-out split too, so none is left to learn.")
    note(f"{copies.sum():,} training images are copies of held-out ones, and are left out of training.")
    return replace(data, splits=data.splits | {"train": train.take(~copies)})
