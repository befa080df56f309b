"""Tells whether the holder of a lease still lives: on disk, on a server or in a bucket."""

import os
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

_Lease = TypeVar("_Lease")


LEASE_S = 6.0
"""A learner that does not renew its lease for this long has lost its directory and servers."""
LIVE_STATES = ("starting", "running", "finishing")


class LeaseRenewed(Exception):
    """The holder of a lease lives."""


def wait_out_lease(
    first: _Lease, read: Callable[[], _Lease], is_held: Callable[[_Lease], bool], expiry_s: float
) -> _Lease:
    """Watches the lease `first` until it is no longer held or has expired, and returns its last.

    Raises:
        LeaseRenewed: It has changed, and is still held.
    """
    deadline = time.monotonic() + expiry_s
    lease = first
    while is_held(lease) and time.monotonic() < deadline:
        if lease != first:
            raise LeaseRenewed
        time.sleep(expiry_s / 30)
        lease = read()
    return lease


def this_process() -> dict[str, Any]:
    """Identifies this process, for `is_gone`."""
    return {"host": socket.gethostname(), "pid": os.getpid(), "pids": _pid_namespace()}


def is_gone(process: dict[str, Any]) -> bool:
    """Whether that process ran beside this one and has ended. False if it cannot be known."""
    beside = (process.get("host"), process.get("pids")) == (socket.gethostname(), _pid_namespace())
    if not beside:
        return False
    try:
        status = Path(f"/proc/{process['pid']}/stat").read_bytes()
    except (FileNotFoundError, ProcessLookupError):
        return True
    except OSError:
        return False
    # A zombie has ended, though nothing has reaped it yet.
    return status.rpartition(b")")[2].split()[0] == b"Z"


def _pid_namespace() -> int:
    return os.stat("/proc/self/ns/pid").st_ino
