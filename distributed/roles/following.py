"""Follows the learner's lease on one server."""

import logging
import threading
import time
from collections.abc import Callable

from distributed.roles.run_state import BEAT_S, SILENT_S, RunState
from distributed.roles.wiring import Patience
from distributed.run.errors import DeadlineError, RollcastError, SettingsError
from distributed.transport.connection import Reader

_EAGER_S = 0.05
_log = logging.getLogger(__name__)


class Follower:
    """Reads the run's state every second, and calls `on_beat` each time, on its own thread.

    Attributes:
        state: The last one read.
        eager: Read often, because a change is awaited.
    """

    def __init__(
        self,
        role: str,
        reader: Reader,
        patience: Patience,
        on_beat: Callable[[], None] = lambda: None,
    ) -> None:
        self.state: RunState | None = None
        self.eager = False
        self._role, self._patience, self._on_beat = role, patience, on_beat
        self._reader = reader
        self._silent_s = 0.0
        self._refusal: SettingsError | None = None
        threading.Thread(target=self._follow, daemon=True).start()

    def check(self) -> None:
        """Raises if the learner speaks another protocol, or has been silent too long."""
        if self._refusal:
            raise self._refusal
        if self._silent_s > self._patience.peer_timeout_s:
            raise DeadlineError(
                f"{self._role}: no learner has been heard for {self._patience.peer_timeout_s:g} s. "
                "Start it with the same servers (--resume goes on), or raise --peer_timeout."
            )

    def raise_if_failed(self) -> None:
        if self.state and self.state.state == "failed":
            raise RollcastError(f"{self._role}: the run has failed. {self.state.cause}")

    def _follow(self) -> None:
        while True:
            start, before = time.monotonic(), self.state
            try:
                if content := self._reader.read(BEAT_S):
                    self.state = RunState.unpacked(content)
            except SettingsError as refusal:
                self._refusal = refusal
                return
            self._on_beat()
            while time.monotonic() - start < (_EAGER_S if self.eager else BEAT_S):
                time.sleep(_EAGER_S)
            # Time that this process spent frozen is not the learner's fault.
            self._note_silence(before, min(time.monotonic() - start, 2 * BEAT_S))

    def _note_silence(self, before: RunState | None, waited_s: float) -> None:
        was_silent = self._silent_s > SILENT_S
        heard = self.state != before or (self.state and self.state.is_over)
        self._silent_s = 0.0 if heard else self._silent_s + waited_s
        if self._silent_s > SILENT_S and not was_silent:
            limit = self._patience.peer_timeout_s
            _log.info("%s: waiting up to %g s to hear from a learner.", self._role, limit)
        elif heard and was_silent:
            _log.info("%s: a learner is heard.", self._role)
