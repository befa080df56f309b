"""How a learner takes over from the one before it, and is refused by one that lives."""

import dataclasses
import logging
import time
from collections.abc import Sequence

from distributed.config.errors import DeadlineError, SettingsError
from distributed.coordination.messages import BEAT_S, RunState
from distributed.process.threads import call_on_thread
from distributed.storage.leases import LEASE_S, LeaseRenewed, is_gone, wait_out_lease
from distributed.transport.connection import Connection
from distributed.transport.tables import NOTICES, RUN

_POLL_S = 0.2
_SPLIT_S = 120.0
_log = logging.getLogger(__name__)


def last_holders(servers: Sequence[Connection]) -> list[RunState | None]:
    """Returns the state that an earlier learner left on each, once its lease has run out."""
    holders = [call_on_thread(f"{each.kind}-takeover", _last_holder, each) for each in servers]
    return [holder.result() for holder in holders]


def split_tables(shards: Sequence[Connection], state: RunState) -> None:
    """Has each replay server size its tables for this many shards, which empties them.

    One that is restarted later learns the number from the learner's heartbeats.
    """
    unsized = {each: each.writer() for each in shards if each.sized_for not in (None, state.shards)}
    # No lease yet: this learner may still be refused, and the next should not wait for it.
    notice = dataclasses.replace(state, state="starting").packed()
    deadline = time.monotonic() + _SPLIT_S
    while unsized := {s: writer for s, writer in unsized.items() if s.sized_for != state.shards}:
        for shard, writer in unsized.items():
            shard.check()
            if time.monotonic() > deadline:
                raise DeadlineError(
                    f"learner: the replay server at {shard.address} did not become one of "
                    f"{state.shards} shard(s) in {_SPLIT_S:g} s. See its log."
                )
            if writer.flush(0.001):
                writer.put(NOTICES, notice)
        time.sleep(_POLL_S)


def _last_holder(server: Connection) -> RunState | None:
    reader = server.reader(RUN, RunState.unpacked)
    if not (server.sizes.get(RUN) and (first := reader.read(LEASE_S))):
        return None
    if _is_held(first):
        _log.info("Waiting out an earlier learner's lease on the %s server.", server.kind)
    try:
        return wait_out_lease(first, lambda: reader.read(BEAT_S) or first, _is_held, LEASE_S)
    except LeaseRenewed:
        raise SettingsError(
            "Another learner, on {host} with process id {pid}, is using these servers. "
            "Stop it, or start other servers.".format_map(first.learner)
        ) from None


def _is_held(state: RunState) -> bool:
    return state.is_live and not is_gone(state.learner)
