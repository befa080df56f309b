"""A time limit that stands still while the process is suspended, as by Ctrl-Z."""

import contextlib
import subprocess
import time
from typing import Any

_LONGEST_GAP_S = 2.0


class Countdown:
    """Read `left_s` at least once a second while waiting: a longer gap counts as a suspension."""

    def __init__(self, seconds: float) -> None:
        self.seconds = self._left_s = seconds
        self._read_at = time.monotonic()

    @property
    def left_s(self) -> float:
        now = time.monotonic()
        self._left_s = max(0.0, self._left_s - min(now - self._read_at, _LONGEST_GAP_S))
        self._read_at = now
        return self._left_s


def wait_for_exit(process: "subprocess.Popen[Any]", timeout_s: float) -> int | None:
    """Returns the exit status, or None if the process is still running after `timeout_s`."""
    countdown = Countdown(timeout_s)
    while process.poll() is None and (left_s := countdown.left_s):
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(min(0.5, left_s))
    return process.returncode
