"""Which images a set of weights has met."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Memory:
    """The digests of some images, by the part that they played.

    Attributes:
        digests: `"train"` has all that the weights ever learned, `"val"` and `"test"` what their last run drew as
            those splits, and `"ranked"` what a search chose them by.
        unrecorded: Weights of format 1 recorded none of this. For those, it holds the settings of the run or the
            search that they were found in, if any.
    """

    digests: Mapping[str, np.ndarray] = field(default_factory=dict)
    unrecorded: Mapping[str, Any] | None = None

    def __bool__(self) -> bool:
        return "train" in self.digests

    def holds(self, digests: np.ndarray, *parts: str) -> np.ndarray:
        """Whether each of these images played one of these parts."""
        return np.isin(digests, np.concatenate([digests[:0], *(self.digests.get(p, digests[:0]) for p in parts)]))

    def after(self, **parts: np.ndarray) -> "Memory":
        """What the weights remember after one more run, in which images played these parts."""
        learned = np.concatenate([self.digests.get("train", parts["train"][:0]), parts["train"]])
        return Memory({name: np.unique(digests) for name, digests in (parts | {"train": learned}).items()})
