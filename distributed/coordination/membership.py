"""A collector's or an evaluator's place in a run: joining, heartbeats, and the end."""

import contextlib
import dataclasses
import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

from distributed.config.errors import RunOver, SettingsError
from distributed.config.gin.gin_state import operative_bindings
from distributed.config.settings.agreement import Terms, differences
from distributed.config.settings.options import Timeouts
from distributed.coordination.lease import LeaseWatcher
from distributed.coordination.messages import SILENT_S, Heartbeat, RunState
from distributed.process.deadlines import Watchdog
from distributed.process.launcher_link import launcher
from distributed.process.resources import resident_bytes
from distributed.process.shutdown import Signalled
from distributed.transport.connection import Connection
from distributed.transport.shards import Replay
from distributed.transport.tables import HEARTBEATS, RUN

_POLL_S = 0.02
_IDLE_POLL_S = 0.2
_LEAVING_S = 1.0
_log = logging.getLogger(__name__)


Objections = Callable[[RunState], list[str]]
"""Gives a role's reasons, besides its terms, not to work for a learner."""


def _no_objections(state: RunState) -> list[str]:
    return []


class Membership:
    """Sends heartbeats on a thread of its own, so that they go on during a slow step.

    Attributes:
        heartbeat: What it sends next. The role keeps its fields up.
    """

    def __init__(
        self,
        role: str,
        servers: tuple[Connection] | tuple[Connection, Replay],
        timeouts: Timeouts,
        watchdog: Watchdog,
        index: int | None = None,
    ) -> None:
        """Starts watching the lease on the variable server, which is the first of `servers`."""
        place = socket.gethostname() if index is None else index
        self.identity = f"{role}-{place}-{secrets.token_hex(4)}"
        self.heartbeat = Heartbeat(self.identity, role, "", index)
        self._on_wait = watchdog.feed
        self._role, self._servers, self._timeouts = role, servers, timeouts
        self._terms: Terms = {}
        self._objections: Objections = _no_objections
        self._joined: RunState | None = None
        self._checked: RunState | None = None
        self._mismatched: RunState | None = None
        self._writer = servers[0].writer()
        self._writing = threading.Lock()
        self.watcher = LeaseWatcher(
            role, servers[0].reader(RUN, RunState.unpacked).read, timeouts, self._beat
        )

    @contextlib.contextmanager
    def joined(self, terms: Terms, objections: Objections = _no_objections) -> Iterator[RunState]:
        """Waits for a learner whose terms these match, and sends a last heartbeat at the end."""
        self._terms = terms
        self._objections = objections
        wait_s = _LEAVING_S
        try:
            yield self.current()
        except (RunOver, Signalled):
            if launcher().is_present:  # It ends the servers too, so there may be no answer.
                wait_s = _POLL_S
            raise
        finally:
            self._beat(leaving=True)
            self._writer.flush(wait_s)

    def current(self) -> RunState:
        """Returns the state of the live run. Call it often: it raises what ends this role."""
        while not self._has_joined(state := self._state_of_live_run()):
            self._on_wait()
            time.sleep(_IDLE_POLL_S)
        self._checked = state
        return state

    def check(self) -> None:
        self.current()

    def check_again(self, more_terms: Terms | None = None) -> None:
        """Refuses the learner for further terms, or for objections that have arisen since."""
        self._terms = self._terms | (more_terms or {})
        if self._joined and (found := self._differences(self._joined, more_terms or {})):
            self._refuse(self._joined, found)

    def caught_up_with(self, generation: str) -> RunState:
        """Returns the run's state, after a short wait for the lease of this generation."""
        deadline = time.monotonic() + SILENT_S
        while (state := self.current()).generation < generation and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        return state

    def count_steps(self, steps: int) -> None:
        """Counts steps, and raises if the run has ended. It is cheap enough for every step."""
        self.heartbeat.steps += steps
        if self.watcher.state is not self._checked:
            self.current()

    def _state_of_live_run(self) -> RunState:
        while True:
            state = self.watcher.state
            if state and state.is_over:
                self._end()
            else:
                for server in self._servers:
                    server.check()
                self.watcher.check()
                if state:
                    return state
            self._on_wait()
            time.sleep(_IDLE_POLL_S if state else _POLL_S)

    def _end(self) -> None:
        if not self._timeouts.idle_when_done:
            self.watcher.raise_if_failed()
            raise RunOver

    def _has_joined(self, state: RunState) -> bool:
        """Joins a learner that fits. One that does not is waited out, unless it is alive."""
        if self._joined and self._joined.generation == state.generation:
            return True
        if found := self._differences(state, self._terms):
            self._joined = None
            if not (self._mismatched and self._mismatched.generation == state.generation):
                self._mismatched = state
                _log.info("%s: the last learner had other settings: %s.", self._role, found[0])
            if not (state.is_live and state.beat > self._mismatched.beat):
                return False
            self._refuse(state, found)
        self._joined = state
        _log.info("%s joined the learner's generation %s.", self.identity, state.generation)
        self._beat()
        return True

    def _differences(self, state: RunState, terms: Terms) -> list[str]:
        if not state.terms:  # A learner that trains nothing has none.
            return []
        found = differences(terms, state.terms, "the learner") + self._objections(state)
        return list(dict.fromkeys(found))

    def _refuse(self, state: RunState, found: Sequence[str]) -> NoReturn:
        """Tells the learner why this role leaves, and raises that."""
        cause = self.heartbeat.refusal = "; ".join(found)
        self._beat(leaving=True, to=state)  # `joined` waits for it to arrive.
        raise SettingsError(
            f"{self._role}: refused, because {cause}. Give it the learner's gin files and "
            "flags; the run directory's config.gin has them all."
        )

    def _beat(self, leaving: bool = False, to: RunState | None = None) -> None:
        if not (joined := to or self._joined):
            return
        heartbeat = dataclasses.replace(
            self.heartbeat,
            generation=joined.generation,
            memory_mb=resident_bytes() / 1e6,
            leaving=leaving,
            operative=operative_bindings(),
        )
        with self._writing:
            if (to or self._joined) and (leaving or self._writer.flush(0.001, but=2)):
                self._writer.put(HEARTBEATS, heartbeat.packed())
            if leaving:
                self._joined = None
