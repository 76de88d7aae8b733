"""The cores and the memory that this process may use: the machine's, or less in a container or a cluster's job."""

import math
import os
from pathlib import Path

import psutil

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cores() -> int:
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _limits("cpu.max") + _limits("cpu.cfs_quota_us", "cpu.cfs_period_us", controller="cpu")
    return min([visible, *(math.ceil(quota / period) for quota, period in quotas)])


def memory() -> int:
    """In bytes."""
    limits = _limits("memory.max") + _limits("memory.limit_in_bytes", controller="memory")
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def _limits(*names: str, controller: str = "") -> list[list[int]]:
    """The numbers in these files, for each control group of this process that sets a limit there."""
    lines = _OWN_GROUPS.read_text("utf-8").splitlines() if _OWN_GROUPS.exists() else []
    own = [Path(line.split(":", 2)[2].lstrip("/")) for line in lines]
    folders = {_GROUPS / controller / group for path in own for group in (path, *path.parents)}
    found = [
        " ".join((folder / name).read_text("utf-8") for name in names).split()
        for folder in folders
        if (folder / names[0]).exists()
    ]
    return [list(map(int, words)) for words in found if words[0].isdecimal()]


CORES = cores()
