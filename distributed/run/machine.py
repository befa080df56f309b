"""The cores and memory that this process may really use."""

import math
import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores(cgroup: Path = _CGROUP) -> int:
    """Counts the cores that both the affinity mask and the cgroup's quota allow."""
    cores = len(os.sched_getaffinity(0))
    for quota in (
        _numbers(cgroup / "cpu.max"),
        _numbers(cgroup / "cpu/cpu.cfs_quota_us") + _numbers(cgroup / "cpu/cpu.cfs_period_us"),
    ):
        if len(quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return max(1, cores)


def usable_memory(cgroup: Path = _CGROUP) -> int:
    """Returns the bytes of memory that both the machine and the cgroup allow."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = _numbers(cgroup / "memory.max") + _numbers(cgroup / "memory/memory.limit_in_bytes")
    return min([installed, *limits])


def _numbers(path: Path) -> list[int]:
    """Returns a file's numbers; "max" and -1, which mean no limit, are left out."""
    try:
        return [int(word) for word in path.read_text().split() if word.isdigit()]
    except OSError:
        return []
