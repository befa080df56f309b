"""The learner's hold on the servers and the run directory, which its heartbeat renews."""

import dataclasses
import logging
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any

from distributed.roles.roster import Roster
from distributed.roles.run_state import BEAT_S, RunState
from distributed.run.directory import LEASE_S, RunDirectory, is_gone
from distributed.run.errors import SettingsError
from distributed.run.files import write_json
from distributed.transport.connection import Connection
from distributed.transport.items import pack
from distributed.transport.tables import NOTICES, RUN, STATUS

_FAREWELL_S = 2.0
_log = logging.getLogger(__name__)


class Superseded(SettingsError):
    """Another learner has taken over, so this one must write nothing more."""


def last_holder(server: Connection) -> RunState | None:
    """Returns the state that an earlier learner left, once its lease has run out."""
    if not server.sizes.get(RUN):
        return None
    reader, deadline = server.reader(RUN), time.monotonic() + LEASE_S
    first = None
    while time.monotonic() < deadline:
        if content := reader.read(BEAT_S):
            state = RunState.unpacked(content)
            first = first or state
            if not state.is_live or is_gone(state.learner):
                return state
            if state != first:
                raise SettingsError(
                    "Another learner, on {host} with process id {pid}, is using these servers. "
                    "Stop it, or start other servers.".format_map(state.learner)
                )
        time.sleep(0.2)
    return first


def next_generation(*earlier: str) -> str:
    """Returns a name that is unique, and sorts after these."""
    number = 1 + max((int(name.partition("-")[0]) for name in earlier), default=0)
    return f"{number:06d}-{uuid.uuid4().hex[:8]}"


class Lease:
    """Renews the lease every second, on a thread of its own, so also during a long update.

    Attributes:
        summary: The newest content for summary.json, which the learner keeps up.
        wants_evaluator: Whether an evaluator may be appointed.
    """

    def __init__(
        self,
        state: RunState,
        directory: RunDirectory | None,
        servers: tuple[Connection, Connection],
        roster: Roster,
    ) -> None:
        """The first of `servers` is the variable server."""
        self.state = state
        self.summary: dict[str, Any] = {}
        self.wants_evaluator = True
        self._directory, self._variables, self._roster = directory, servers[0], roster
        self._writers = [server.writer() for server in servers]
        self._reader = servers[0].reader(RUN)
        self._lock = threading.Lock()
        self._superseded = False
        self._claimed = False

    def keep(self, on_beat: Callable[[], None]) -> None:
        self._renew()
        threading.Thread(target=self._keep, args=(on_beat,), daemon=True).start()

    def check(self) -> None:
        if self._superseded:
            raise Superseded(
                "Another learner has taken over this run's directory or servers, so this one stops."
            )

    def confirm(self) -> None:
        """Like `check`, but looks at the directory now. Call it before writing there."""
        if self._directory and self._claimed:
            holder = self._directory.read_summary().get("learner", {})
            self._superseded |= holder.get("generation", "") > self.state.generation
        self.check()

    def announce(self, state: str, cause: str = "") -> None:
        """Tells every role at once. Waits briefly for the servers if the learner is leaving."""
        with self._lock:
            self.state = dataclasses.replace(self.state, state=state, cause=cause)
        self._renew(0.001 if self.state.is_live else _FAREWELL_S)

    def _keep(self, on_beat: Callable[[], None]) -> None:
        while self.state.is_live and not self._superseded:
            self._roster.changed.wait(BEAT_S)
            self._roster.changed.clear()
            if self._variables.sizes.get(RUN) and (content := self._reader.read(0.1)):
                self._superseded |= RunState.unpacked(content).generation > self.state.generation
            if self._variables.answering:
                self._roster.call_the_roll()
            on_beat()
            try:
                self._renew()
            except Superseded:
                return
            time.sleep(0.02)  # Hundreds of collectors may join at once.

    def _renew(self, timeout_s: float = 0.001) -> None:
        with self._lock:
            self.confirm()
            state = self.state = dataclasses.replace(
                self.state,
                beat=self.state.beat + 1,
                task_starts=self._roster.task_starts,
                evaluator=self._appointed(),
            )
            learner = state.learner | {"generation": state.generation, "heartbeat": time.time()}
            roles = self._roster.described(self.summary.get("policy_version", 0))
            summary = self.summary | {"state": state.state, "learner": learner, "roles": roles}
            self._write_summary(summary)
            for writer in self._writers:
                # A server that is away gets no backlog, but the last word is always sent.
                if writer.flush(0.001, but=6) or not state.is_live:
                    for table in (RUN, NOTICES):
                        writer.put(table, state.packed())
                    if writer is self._writers[0]:
                        writer.put(STATUS, pack(summary))
            for writer in self._writers:
                writer.flush(timeout_s)

    def _appointed(self) -> str | None:
        live = self._roster.live("evaluator") if self.wants_evaluator else {}
        return self.state.evaluator if self.state.evaluator in live else next(iter(live), None)

    def _write_summary(self, summary: dict[str, Any]) -> None:
        if self._directory:
            try:
                write_json(self._directory.summary, summary)
                self._claimed = True
            except OSError as error:
                _log.warning("Cannot write summary.json: %s", error)
