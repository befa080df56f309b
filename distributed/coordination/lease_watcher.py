"""Follows the learner's lease on one server."""

import logging
import math
import threading
import time
from collections.abc import Callable

from distributed.coordination.messages import BEAT_S, SILENT_S, RunState
from distributed.coordination.timeouts import Timeouts
from distributed.process.threads import start_thread
from distributed.run.errors import DeadlineError, RollcastError, SettingsError

_EAGER_S = 0.05
_log = logging.getLogger(__name__)


class LeaseWatcher:
    """Reads the run's state every second, and calls `on_beat` each time, on its own thread.

    Attributes:
        state: The last one read.
        eager: While it is set the state is read often, because a change is awaited.
    """

    def __init__(
        self,
        role: str,
        read: Callable[[float], bytes | None],
        timeouts: Timeouts,
        on_beat: Callable[[], None] = lambda: None,
    ) -> None:
        """`read` returns the packed state, or None after the timeout that it is given."""
        self.state: RunState | None = None
        self.eager = threading.Event()
        self._role, self._read, self._timeouts, self._on_beat = role, read, timeouts, on_beat
        self._silent_s = 0.0
        self._refusal: SettingsError | None = None
        start_thread("lease-watcher", self._follow)

    def check(self) -> None:
        """Raises if the learner speaks another protocol, or has been silent too long."""
        if self._refusal:
            raise self._refusal
        if self._silent_s > self._timeouts.peer_timeout_s:
            raise DeadlineError(
                f"{self._role}: no learner has been heard for {self._timeouts.peer_timeout_s:g} s. "
                "Start it with the same servers (--resume goes on), or raise --peer_timeout."
            )

    def raise_if_failed(self) -> None:
        if self.state and self.state.state == "failed":
            raise RollcastError(f"{self._role}: the run has failed. {self.state.cause}")

    def _follow(self) -> None:
        while True:
            start, before = time.monotonic(), self.state
            try:
                if content := self._read(BEAT_S):
                    self._adopt(RunState.unpacked(content))
            except SettingsError as refusal:
                self._refusal = refusal
                return
            self._on_beat()
            time.sleep(_EAGER_S)
            self.eager.wait(start + BEAT_S - time.monotonic())
            # Time that this process spent frozen is not the learner's fault.
            self._note_silence(before, min(time.monotonic() - start, 2 * BEAT_S))

    def _adopt(self, state: RunState) -> None:
        """Passes over what a replaced learner writes on waking, before it has noticed."""
        known = self.state
        is_outdated = known and known.is_live and state.generation < known.generation
        if not is_outdated or self._silent_s > SILENT_S:
            self.state = state

    def _note_silence(self, before: RunState | None, waited_s: float) -> None:
        was_silent = self._silent_s > SILENT_S
        heard = self.state != before or (self.state and self.state.is_over)
        self._silent_s = 0.0 if heard else self._silent_s + waited_s
        # `train` shows every role's warnings, and one of them is enough.
        level = logging.WARNING if before and self._role == "variable_server" else logging.INFO
        if self._silent_s > SILENT_S and not was_silent:
            limit_s = self._timeouts.peer_timeout_s
            limit = f" up to {limit_s:g} s" if math.isfinite(limit_s) else ""
            _log.log(level, "%s: waiting%s to hear from a learner.", self._role, limit)
        elif heard and was_silent:
            _log.log(level, "%s: a learner is heard.", self._role)
