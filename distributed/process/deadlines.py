"""Time limits that stand still while the process is suspended, as by Ctrl-Z."""

import contextlib
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from distributed.config.errors import DeadlineError
from distributed.process.shutdown import exit_with
from distributed.process.threads import start_thread

_LONGEST_GAP_S = 2.0
_TICK_S = 0.1
_ON_TIMEOUT_S = 20.0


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


class _Guard(NamedTuple):
    timeout_s: float
    message: str
    thread: int


class Watchdog:
    """Counts its own ticks, so time that the whole process spends frozen does not count.

    Attributes:
        on_timeout: Is given the message before the process ends.
    """

    def __init__(self, role: str) -> None:
        self.on_timeout: Callable[[str], None] = lambda _: None
        self._role = role
        self._guard: _Guard | None = None
        self._since_fed_s = 0.0
        start_thread("watchdog", self._watch)

    @contextlib.contextmanager
    def guarding(self, what: str, timeout_s: float, advice: str) -> Iterator[None]:
        """Ends the process if `timeout_s` passes inside this block without a `feed`."""
        message = f"{self._role}: {what} took over {timeout_s:g} s. {advice}"
        outer = self._guard
        self.feed()
        self._guard = _Guard(timeout_s, message, threading.get_ident())
        try:
            yield
        finally:
            self.feed()
            self._guard = outer

    def feed(self) -> None:
        self._since_fed_s = 0.0

    def _watch(self) -> None:
        while not ((guard := self._guard) and self._since_fed_s > guard.timeout_s):
            time.sleep(_TICK_S)
            self._since_fed_s += _TICK_S
        frames = traceback.format_stack(sys._current_frames()[guard.thread], limit=4)
        message = f"{guard.message} It was at:\n{''.join(frames)}".rstrip()
        # It may need the very disk that hangs.
        start_thread("on-timeout", self.on_timeout, message).join(_ON_TIMEOUT_S)
        exit_with(DeadlineError(message), at_once=True)
