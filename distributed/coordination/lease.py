"""The learner's hold on the servers and the run directory, which its heartbeat renews."""

import dataclasses
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from distributed.coordination.messages import BEAT_S, SILENT_S, RunState
from distributed.coordination.takeover import generation_in
from distributed.coordination.worker_registry import WorkerRegistry
from distributed.process.threads import start_thread
from distributed.run.errors import RollcastError, SettingsError
from distributed.run.storage.atomic_files import write_json
from distributed.run.storage.directory import RunDirectory
from distributed.transport.connection import Connection
from distributed.transport.items import pack
from distributed.transport.tables import NOTICES, RUN, STATUS

_FAREWELL_S = 1.5
_POLL_S = 0.1
_MOST_ITEMS_UNDER_WAY = 6
_log = logging.getLogger(__name__)


class Superseded(SettingsError):
    """Another learner has taken over, so this one must write nothing more."""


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
        registry: WorkerRegistry,
    ) -> None:
        """The first of `servers` is the variable server."""
        self.state = state
        self.summary: dict[str, Any] = {}
        self.wants_evaluator = True
        self._directory, self._variables, self._registry = directory, servers[0], registry
        self._writers = {server: server.writer() for server in servers}
        self._reader = self._variables.reader(RUN)
        self._lock = threading.Lock()
        self._superseded = self._cannot_write = False

    def keep(self, on_beat: Callable[[], None]) -> None:
        self._renew()
        start_thread("lease", self._keep, on_beat)

    def check(self) -> None:
        if self._superseded:
            raise Superseded(
                "Another learner has taken over this run's directory or servers, so this one stops."
            )

    def confirm(self) -> None:
        """Like `check`, but looks at the directory now. Call it before writing there."""
        if self._directory and generation_in(self._directory) > self.state.generation:
            self._superseded = True
        self.check()

    def announce(self, state: str, cause: str = "") -> None:
        """Tells every role at once.

        Nobody would repeat that the run has ended well, so that waits for a server up to its
        timeout. Any other last word waits only briefly.
        """
        with self._lock:
            self.state = dataclasses.replace(self.state, state=state, cause=cause)
        self._renew()
        if self.state.is_live:
            return
        insists = state in ("finished", "pruned")
        deadline = time.monotonic() + _FAREWELL_S
        for server in self._writers:
            while not self._has_heard(server) and (insists or time.monotonic() < deadline):
                try:
                    server.check()
                except RollcastError as error:
                    _log.warning("A server has not heard that the run is over. %s", error)
                    break

    def _has_heard(self, server: Connection) -> bool:
        with self._lock:
            writer = self._writers[server]
            if not writer.flush(_POLL_S):
                return False
            self._tell(server, self._summary())  # An outage may have dropped the first word.
            return writer.flush(_POLL_S * 10)

    def _keep(self, on_beat: Callable[[], None]) -> None:
        while self.state.is_live:
            self._registry.changed.wait(BEAT_S)
            self._registry.changed.clear()
            self._look_for_successor()
            self._registry.call_the_roll(can_hear=self._variables.answering)
            try:
                self._renew()
            except Superseded:
                return
            on_beat()
            time.sleep(0.02)  # Hundreds of collectors may join at once.

    def _look_for_successor(self) -> None:
        if self._variables.sizes.get(RUN) and (content := self._reader.read(_POLL_S)):
            try:
                self._superseded |= RunState.unpacked(content).generation > self.state.generation
            except SettingsError as error:
                _log.warning("The run's state on the variable server is replaced: %s", error)

    def _renew(self) -> None:
        with self._lock:
            self.confirm()
            self.state = dataclasses.replace(
                self.state,
                beat=self.state.beat + 1,
                task_starts=self._registry.task_starts,
                evaluator=self._appointed(),
            )
            summary = self._summary()
            self._write_summary(summary)
            for server, writer in self._writers.items():
                if writer.flush(0.001, but=_MOST_ITEMS_UNDER_WAY):  # No backlog for one away.
                    self._tell(server, summary)

    def _tell(self, server: Connection, summary: dict[str, Any]) -> None:
        writer, state = self._writers[server], self.state.packed()
        if server is self._variables:
            writer.put(STATUS, pack(summary))
        writer.put(RUN, state)
        writer.put(NOTICES, state)

    def _appointed(self) -> str | None:
        live = self._registry.live("evaluator") if self.wants_evaluator else {}
        return self.state.evaluator if self.state.evaluator in live else next(iter(live), None)

    def _summary(self) -> dict[str, Any]:
        servers = [
            {
                "identity": str(server.address),
                "role": f"{server.kind}_server",
                "lost": server.silent_s > SILENT_S,
                "heartbeat_age_s": round(server.silent_s, 1),
            }
            for server in self._writers
        ]
        return self.summary | {
            "state": self.state.state,
            "learner": self.state.described_learner(),
            "servers": servers,
            "roles": self._registry.described(self.summary.get("policy_version", 0)),
        }

    def _write_summary(self, summary: dict[str, Any]) -> None:
        try:
            if self._directory:
                write_json(self._directory.summary, summary)
            self._cannot_write = False
        except OSError as error:
            if not self._cannot_write:
                _log.warning("Cannot write summary.json: %s", error)
            self._cannot_write = True
