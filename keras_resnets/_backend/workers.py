"""The processes that train one model together, each on a machine of its own."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_resnets.errors import UsageError


class Workers(NamedTuple):
    """All must make the same calls, in the same order."""

    number: int  # this one's
    size: int
    add: Callable[[np.ndarray], np.ndarray]  # the sum of an array of int32 over all of them

    def check_same(self, value: object, what: str) -> None:
        """If any has another value, all raise."""
        if self.size > 1:
            hashes = np.zeros((self.size, 8), np.int32)
            hashes[self.number] = np.frombuffer(hashlib.sha256(ascii(value).encode()).digest(), np.int32)
            hashes = self.add(hashes)
            if len(others := np.flatnonzero((hashes != hashes[0]).any(axis=1))):
                raise UsageError(f"Worker {others[0]} has other {what} than worker 0. Give each the same data.")


ALONE = Workers(0, 1, lambda values: values)
