"""How a batch is shared among the devices."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from keras_resnets.errors import UsageError

FEWEST = 16  # images on a device, for batch norm's statistics
FEWEST_ON_A_CPU = 32  # in each of the replicas that share one
_STEPS = 100  # that an epoch keeps, if its batch grows for more devices


class Sharding(NamedTuple):
    batch_size: int
    replicas: int
    local_replicas: Sequence[int]

    @classmethod
    def of(cls, batch_size: int, images: int, replicas: int, local_replicas: Sequence[int]) -> "Sharding":
        """A batch is no larger than the images need."""
        return cls(min(batch_size, math.ceil(images / replicas) * replicas), replicas, local_replicas)

    def rows(self) -> list[slice]:
        size = self.batch_size // self.replicas
        return [slice(replica * size, (replica + 1) * size) for replica in self.local_replicas]


def default_batch(batch_size: int, images: int, devices: int, can_use_fewer: bool) -> tuple[int, int]:
    """A batch size near a recipe's, and the devices to share it. More devices must not cost a small set its steps."""
    if devices == 1:
        return batch_size, 1
    if can_use_fewer:
        devices = min(devices, max(batch_size, images // _STEPS, FEWEST) // FEWEST)
    return max(batch_size // devices, FEWEST) * devices, devices


def devices_for(batch_size: int, devices: int, can_use_fewer: bool) -> int:
    """As many as can share a batch whose size is settled."""
    if can_use_fewer:
        return max(n for n in range(1, devices + 1) if n == 1 or (batch_size % n == 0 and batch_size >= n * FEWEST))
    if batch_size % devices:
        advice = "Use a number of devices that divides it or, for a new run, another batch size"
        raise UsageError(f"The batch size, {batch_size}, must be a multiple of the {devices} replicas. {advice}.")
    return devices
