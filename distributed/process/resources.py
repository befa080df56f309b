"""The cores, memory and threads that this process may use, and how it limits its heap."""

import contextlib
import ctypes
import gc
import math
import os
import resource
import sys
from pathlib import Path

from distributed.config.errors import SettingsError

CORES_VARIABLE = "ROLLCAST_CORES"
_CGROUP = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_M_ARENA_MAX = -8
_MOST_OPEN_FILES = 65_536


def usable_cores(cgroup: Path = _CGROUP, membership: Path = _MEMBERSHIP) -> int:
    """Counts the cores that the affinity mask, the cgroups' quotas and ROLLCAST_CORES allow."""
    quotas = [
        _numbers(group / "cpu.max")
        or _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        for group in _groups("cpu", cgroup, membership)
    ]
    limits = [math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2]
    if given := os.environ.get(CORES_VARIABLE):
        if not (given.isdecimal() and int(given)):
            raise SettingsError(f"{CORES_VARIABLE} must be a whole number above 0, not {given!r}.")
        limits.append(int(given))
    return max(1, min([len(os.sched_getaffinity(0)), *limits]))


def usable_memory(cgroup: Path = _CGROUP, membership: Path = _MEMBERSHIP) -> int:
    """Returns the bytes of memory that both the machine and the cgroups allow."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _groups("memory", cgroup, membership):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(limits)


def resident_bytes() -> int:
    """Returns this process's resident memory. psutil would add a megabyte to every collector."""
    return _numbers(Path("/proc/self/statm"))[1] * resource.getpagesize()


def usable_threads(cgroup: Path = _CGROUP, membership: Path = _MEMBERSHIP) -> int:
    """Returns how many threads and processes the kernel, `ulimit -u` and the cgroups allow."""
    limits = [*_numbers(Path("/proc/sys/kernel/pid_max")), sys.maxsize]
    if os.geteuid() and (own := resource.getrlimit(resource.RLIMIT_NPROC)[0]) > 0:
        limits.append(own)
    for group in _groups("pids", cgroup, membership):
        limits += _numbers(group / "pids.max")
    return min(limits)


def _groups(controller: str, cgroup: Path, membership: Path) -> list[Path]:
    """Lists the folders of this process's cgroup and of all above it, in versions 1 and 2.

    A container sees its own cgroup as the root; a job under systemd or Slurm does not.
    """
    groups = [cgroup, cgroup / controller]
    for line in _text(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = cgroup / controller if controllers else cgroup
            own = Path(path.lstrip("/"))
            groups += [root / each for each in (own, *own.parents)]
    return groups


def _numbers(path: Path) -> list[int]:
    """Returns a file's numbers; "max" and -1, which mean no limit, are left out."""
    return [int(word) for word in _text(path).split() if word.isdigit()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def release_memory() -> None:
    """Frees garbage, such as the megabytes of graphs in cycles that an export leaves."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def limit_arenas() -> None:
    """Limits malloc's heaps, or each of gRPC's threads would keep the largest item's memory."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_M_ARENA_MAX, 2)


def use_batch_scheduling() -> None:
    """Keeps this thread, and those that it starts, from taking a core each time that they wake.

    Their share of the CPU stays the same. A server's threads wake thousands of times a second, and
    would otherwise keep interrupting the learner's update.
    """
    with contextlib.suppress(OSError):  # A sandbox may not allow it.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def raise_open_files_limit() -> None:
    """Allows more than the usual 1,024 files, as a server has a socket for each collector."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_OPEN_FILES)), hard))
