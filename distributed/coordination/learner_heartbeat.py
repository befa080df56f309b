"""The learner's heartbeat, which renews its lease, and its intake of the others' heartbeats."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from distributed.config.errors import RollcastError
from distributed.coordination.lease import DirectoryLease, Lease, Superseded
from distributed.coordination.member_registry import MemberRegistry
from distributed.coordination.messages import BEAT_S, SILENT_S, Heartbeat, RunState
from distributed.process.deadlines import Watchdog
from distributed.process.threads import start_thread
from distributed.transport.addresses import Servers
from distributed.transport.connection import Connection
from distributed.transport.items import pack, unpack
from distributed.transport.shards import Replay, connect_replay
from distributed.transport.tables import HEARTBEATS, NOTICES, RUN, STATUS

_LAST_ANNOUNCEMENT_S = 1.5
_POLL_S = 0.1
_MOST_ITEMS_UNDER_WAY = 6
_log = logging.getLogger(__name__)


class LearnerHeartbeat:
    """Renews the lease on two threads, for the servers and the disk, also during an update.

    Attributes:
        summary: The newest content for summary.json, which the learner keeps up.
    """

    def __init__(
        self,
        lease: Lease,
        disk_lease: DirectoryLease | None,
        servers: tuple[Connection, Replay],
        registry: MemberRegistry,
    ) -> None:
        """Listens for heartbeats on the variable server, which is the first of `servers`."""
        self.lease, self.servers, self.registry = lease, servers, registry
        self.summary: dict[str, Any] = {}
        self._disk_lease = disk_lease
        self._variables = servers[0]
        self._writers = {each: each.writer() for server in servers for each in server.shards}
        self._reader = self._variables.reader(RUN, RunState.unpacked)
        self._lock = threading.Lock()
        self._members_changed = threading.Event()
        self._has_beaten = threading.Event()
        self._variables.subscribe(HEARTBEATS, self._receive, Heartbeat.unpacked)

    def start(self, on_beat: Callable[[], None], disk_timeout_s: float) -> None:
        self._write_to_disk()
        self._beat()
        start_thread("learner-heartbeat", self._beat_until_over, on_beat)
        start_thread("lease-and-summary", self._write_until_over, disk_timeout_s)

    def announce(self, state: str, cause: str = "") -> None:
        """Writes the new state to disk, and tells every role at once.

        Nobody would repeat that the run has ended well, so that waits for a server up to its
        timeout. Any other last state waits only briefly.
        """
        with self._lock:
            self.lease.enter(state, cause)
        self._write_to_disk()
        self._beat()
        if self.lease.state.is_live:
            return
        must_arrive = state in ("finished", "pruned")
        deadline = time.monotonic() + _LAST_ANNOUNCEMENT_S
        for server in self._writers:
            while not self._has_arrived(server):
                is_awaited = must_arrive and not self._is_lost_shard(server)
                if not is_awaited and time.monotonic() > deadline:
                    break
                try:
                    server.check()
                except RollcastError as error:
                    _log.warning("A server has not heard that the run is over. %s", error)
                    break

    def _is_lost_shard(self, server: Connection) -> bool:
        """Whether it is a shard that the run has gone on without, perhaps for days."""
        is_lost = server is not self._variables and server.silent_s > SILENT_S
        return is_lost and self.servers[1].answering

    def _receive(self, heartbeat: Heartbeat) -> None:
        if self.registry.record(heartbeat, time.monotonic()):
            self._members_changed.set()

    def _beat_until_over(self, on_beat: Callable[[], None]) -> None:
        with contextlib.suppress(Superseded):  # The learner's loop raises it.
            while self.lease.state.is_live:
                self._members_changed.wait(BEAT_S)
                self._members_changed.clear()
                self._has_beaten.set()
                self._look_for_successor()
                self.registry.expire(time.monotonic(), can_hear=self._variables.answering)
                self._beat()
                on_beat()
                time.sleep(0.02)  # Hundreds of collectors may join at once.

    def _write_until_over(self, timeout_s: float) -> None:
        # Without it, heartbeats would keep a run alive for good whose disk hangs.
        watchdog = Watchdog("learner")
        with contextlib.suppress(Superseded):
            while self.lease.state.is_live:
                with watchdog.guarding("a write to --root_dir", timeout_s, "Check its disk."):
                    self._write_to_disk()
                self._has_beaten.wait(2 * BEAT_S)
                self._has_beaten.clear()

    def _write_to_disk(self) -> None:
        if self._disk_lease:
            self._disk_lease.renew(self._full_summary)

    def _look_for_successor(self) -> None:
        if self._variables.sizes.get(RUN) and (state := self._reader.read(_POLL_S)):
            self.lease.observe(state.generation)

    def _beat(self) -> None:
        with self._lock:
            self.lease.renew(self.registry.live("evaluator"), self.registry.task_starts)
            for server, writer in self._writers.items():
                # A server that is away must not build up a backlog.
                if writer.flush(0.001, but=_MOST_ITEMS_UNDER_WAY):
                    self._send(server)

    def _has_arrived(self, server: Connection) -> bool:
        with self._lock:
            writer = self._writers[server]
            if not writer.flush(_POLL_S):
                return False
            self._send(server)  # The server may have restarted since the first.
            return writer.flush(_POLL_S * 10)

    def _send(self, server: Connection) -> None:
        writer = self._writers[server]
        state = self.lease.state.packed()
        if server is self._variables:
            writer.put(STATUS, pack(self._full_summary()))
        writer.put(RUN, state)
        writer.put(NOTICES, state)

    def _full_summary(self) -> dict[str, Any]:
        servers = [
            {
                "identity": str(server.address),
                "role": f"{server.kind}_server",
                "lost": server.silent_s > SILENT_S,
                "heartbeat_age_s": round(server.silent_s, 1),
            }
            for server in self._writers
        ]
        summary = self.summary
        state = self.lease.state
        return summary | {
            "state": state.state,
            "cause": state.cause or None,
            "learner": state.described_learner(),
            "servers": servers,
            "roles": self.registry.described(summary.get("policy_version", 0), time.monotonic()),
        }


def summary_from(servers: Servers, timeout_s: float) -> dict[str, Any]:
    """Returns the learner's last summary. Waits for each server for at most `timeout_s`."""
    variables = Connection("status", "variable", servers.variables, timeout_s)
    replay = connect_replay("status", servers.replay, timeout_s)
    variables.wait_until_answering()
    if replay.answering:  # Its absence is what the summary is there to show.
        replay.check()
    item = variables.reader(STATUS, unpack).read(timeout_s) if variables.sizes[STATUS] else None
    if not item:
        raise RollcastError(
            f"status: no learner has used the variable server at {servers.variables} yet."
        )
    return item.header
