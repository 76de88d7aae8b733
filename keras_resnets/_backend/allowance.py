"""The cores and the memory that this process may use."""

import os
from pathlib import Path

import psutil

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory() -> int:
    """In bytes: the machine's, or less under the limit of a container or a cluster's job."""
    lines = _OWN_GROUPS.read_text("utf-8").splitlines() if _OWN_GROUPS.exists() else []
    own = [Path(line.split(":", 2)[2].lstrip("/")) for line in lines]
    files = [
        file
        for group in {group for path in own for group in (path, *path.parents)}
        for file in (_GROUPS / group / "memory.max", _GROUPS / "memory" / group / "memory.limit_in_bytes")
    ]
    limits = [file.read_text("utf-8").strip() for file in files if file.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdecimal())])
