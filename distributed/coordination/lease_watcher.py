"""Watches the learner's lease on one server, and gives up on a learner that stays silent."""

import logging
import math
import threading
import time
from collections.abc import Callable

from distributed.config.errors import DeadlineError, RunFailed, SettingsError, option
from distributed.coordination.lease import LeaseObserver
from distributed.coordination.messages import RunState
from distributed.coordination.timeouts import BEAT_S, SILENT_S, Timeouts
from distributed.process.threads import start_thread

_EAGER_S = 0.05
_log = logging.getLogger(__name__)


class LeaseWatcher:
    """Reads the run's state every second, and calls `on_beat` each time, on its own thread.

    Attributes:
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
        self._observer = LeaseObserver(time.monotonic())
        self.eager = threading.Event()
        self._role, self._read, self._on_beat = role, read, on_beat
        # An idle role would only be restarted, and a server would lose the replay by that.
        self._limit_s = math.inf if timeouts.idle_when_done else timeouts.peer_timeout_s
        self._refusal: SettingsError | None = None
        start_thread("lease-watcher", self._watch)

    @property
    def state(self) -> RunState | None:
        return self._observer.state

    def hears_live_learner(self) -> bool:
        return bool(self.state and self.state.is_live and self._observer.silent_s <= SILENT_S)

    def check(self) -> None:
        """Raises if the learner speaks another protocol, or has been silent too long."""
        if self._refusal:
            raise self._refusal
        if self._observer.silent_s > self._limit_s:
            raise DeadlineError(
                f"{self._role}: no learner has been heard for {self._limit_s:g} s. Start it with "
                f"the same servers ({option('resume', True)} goes on), or raise "
                f"{option('peer_timeout')}."
            )

    def raise_if_failed(self) -> None:
        if self.state and self.state.state == "failed":
            raise RunFailed(f"{self._role}: the run has failed. {self.state.cause}")

    def _watch(self) -> None:
        while True:
            start, was_silent = time.monotonic(), self._observer.silent_s > SILENT_S
            try:
                content = self._read(BEAT_S)
                state = RunState.unpacked(content) if content else None
            except SettingsError as refusal:
                self._refusal = refusal
                return
            had_learner = self.state is not None
            self._observer.observe(state, time.monotonic())
            if was_silent != (self._observer.silent_s > SILENT_S):
                self._log_change(was_silent, had_learner)
            self._on_beat()
            time.sleep(_EAGER_S)
            self.eager.wait(start + BEAT_S - time.monotonic())

    def _log_change(self, was_silent: bool, had_learner: bool) -> None:
        # `train` shows every role's warnings, and one of them is enough.
        level = logging.WARNING if had_learner and self._role == "variable_server" else logging.INFO
        if was_silent:
            _log.log(level, "%s: a learner is heard.", self._role)
        else:
            limit = f" up to {self._limit_s:g} s" if math.isfinite(self._limit_s) else ""
            _log.log(level, "%s: waiting%s to hear from a learner.", self._role, limit)
