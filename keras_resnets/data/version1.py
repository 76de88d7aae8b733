"""How runs and searches of format 1 split and recognised their data: by its order, its names and its sizes."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_resnets._support.progress import note
from keras_resnets.data.memory import Memory
from keras_resnets.data.pixels import Deep, eight_bits
from keras_resnets.data.splits import Data


def for_training(data: Data, validation: float) -> Data:
    if validation and "val" not in data.splits:
        return _hold_out(data, "val", validation)
    return data if len(data.splits) > 1 else _hold_out(data, "test", 0.2)


def for_search(data: Data) -> Data:
    return for_training(data.only("train", "val"), 0.1)


def fingerprint(data: Data) -> str:
    content = hashlib.sha256(repr(data.classes).encode())
    for name, split in sorted(data.splits.items()):
        content.update(name.encode() + split.labels.astype("<i8").tobytes())
        for image in split.images:
            if isinstance(image, np.ndarray | Deep):
                content.update(eight_bits(image).tobytes())
            elif isinstance(image, Path) and image.exists():
                content.update(ascii((image.name, image.stat().st_size)).encode())
    return content.hexdigest()[:16]


def recall(memory: Memory, data: Data) -> Memory:
    """The memory that weights of format 1 lack, if this is the data of the run or the search that made them."""
    if (settings := memory.unrecorded) is None or "train" not in data.splits:
        return memory
    if settings:
        stored = settings["data"]["fingerprint"] if isinstance(settings["data"], dict) else settings["data"]
        for splits in (for_training(data, settings["recipe"]["validation"]), for_search(data)):
            if fingerprint(splits) == stored:
                ranked = {"ranked": splits.split("val").digests} if "tuner" in settings else {}
                return Memory().after(**splits.parts(), **ranked)
    note("These weights are of format 1, which kept no record of its training images. A score may include them.")
    return replace(memory, unrecorded=None)


def _hold_out(data: Data, name: str, fraction: float) -> Data:
    train = data.split("train")
    counts = np.bincount(train.labels)
    held = np.minimum(np.maximum(np.rint(counts * fraction), counts >= 3), counts - 1)
    if held.max() < 1:
        held = np.minimum(1, counts - 1)
    return data.moving(train.ranks() < (held / np.maximum(counts, 1))[train.labels], name)
