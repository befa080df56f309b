"""Keeps one collector of a cluster's job at work for the primary replica, which has the servers.

A scheduler ends the whole job if one of its processes fails, and starts them in any order.
"""

import logging
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from distributed.config.errors import DeadlineError, SettingsError, how_it_ended
from distributed.config.settings.options import LaunchOptions
from distributed.launchers.local.children import as_flags, deadline_flags
from distributed.launchers.local.fork_server import GRACE_S
from distributed.process.deadlines import wait_for_exit
from distributed.transport.addresses import Address

_POLL_S = 1.0
_CONNECT_S = 5.0
_STEADY_S = 60.0
_log = logging.getLogger(__name__)


class Primary(NamedTuple):
    """How to join a run.

    Attributes:
        servers: The shards, the variable server and the relays.
        shards: How many of those are shards.
        flags: Those that give a collector its settings and its certificates.
    """

    servers: Sequence[Address]
    shards: int
    flags: Sequence[str]

    def collector_flags(self, task: int | None, place: int) -> list[str]:
        """Returns all but the deadlines. Its `place` in the pool picks a relay."""
        variables, *relays = self.servers[self.shards :]
        addresses = as_flags(
            task=task,
            replay_buffer_server_address=",".join(map(str, self.servers[: self.shards])),
            variable_container_server_address=variables,
            weights_address=relays[place % len(relays)] if relays else None,
        )
        return [*self.flags, *addresses]

    def is_listening(self) -> bool:
        variables = self.servers[self.shards]
        try:
            socket.create_connection((variables.host, variables.port), _CONNECT_S).close()
        except OSError:
            return False
        return True


def keep_collecting(
    find: Callable[[], Primary | None],
    options: LaunchOptions,
    patience_s: float,
    place: int,
    *,
    task: int | None,
) -> None:
    """Runs collectors, one after another, until the run is over or they keep failing.

    Args:
        find: Says where the primary is, if it is known. It may raise `RunOver`.
        options: The deadlines, and `max_restarts`.
        patience_s: How long the primary may stay away.
        place: This process's index in its pool.
        task: The collector's `--task`.
    """
    failures = 0
    while True:
        primary = _awaited(find, patience_s)
        started_at = time.monotonic()
        flags = primary.collector_flags(task, place) + deadline_flags(options)
        status = _collect(flags, find, primary)
        if status == 0:
            return
        if status == SettingsError.exit_status:
            raise SettingsError("The collector cannot join this run, for the reason above.")
        if status is None or not primary.is_listening():
            continue
        failures = 1 if time.monotonic() - started_at > _STEADY_S else failures + 1
        if failures > options.max_restarts:
            _log.error("The collector ended %s. The run goes on without it.", how_it_ended(status))
            return
        _log.warning("The collector ended %s, and is started again.", how_it_ended(status))
        time.sleep(_POLL_S * failures)


def _awaited(find: Callable[[], Primary | None], patience_s: float) -> Primary:
    deadline = time.monotonic() + patience_s
    while not ((primary := find()) and primary.is_listening()):
        if time.monotonic() > deadline:
            raise DeadlineError(
                f"The primary replica has not been there for {patience_s:g} s. See its log, or "
                "raise --primary_timeout."
            )
        time.sleep(_POLL_S)
    return primary


def _collect(
    flags: Sequence[str], find: Callable[[], Primary | None], primary: Primary
) -> int | None:
    """Returns a collector's exit status, or None if it was stopped since the primary has moved."""
    command = [sys.executable, "-m", "distributed.binaries.collector", *flags]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as collector:
        try:
            while (status := wait_for_exit(collector, _POLL_S)) is None and find() == primary:
                pass
            return status
        finally:
            collector.terminate()
            wait_for_exit(collector, GRACE_S)
            collector.kill()
