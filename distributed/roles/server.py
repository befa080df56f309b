"""The life of the replay server, the variable server and a weights relay."""

import collections
import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from distributed.config.settings.options import Timeouts
from distributed.coordination.lease import LeaseWatcher
from distributed.coordination.messages import RunState
from distributed.process.resources import (
    limit_arenas,
    raise_open_files_limit,
    usable_memory,
    use_batch_scheduling,
)
from distributed.process.threads import check_threads, start_thread
from distributed.reporting.trackers.prometheus import serving_idle_metric
from distributed.transport import tables
from distributed.transport.addresses import Address
from distributed.transport.connection import Connection
from distributed.transport.items import Weights
from distributed.transport.server import Server
from distributed.transport.sockets import Listener
from distributed.transport.tables import NOTICES, RUN, VERSION, WEIGHTS, Table

_POLL_S = 0.2
_RELAY_POLL_S = 0.025
_RELAY_WAIT_S = 3.0
# A server ends with its process. Reverb's own shutdown would wait for clients that are blocked.
_SERVING: list[Server] = []
_log = logging.getLogger(__name__)


class Serving(NamedTuple):
    """Where a server listens, whether for other hosts, and for how long after the run's end."""

    listener: Listener
    to_all: bool
    tls_dir: str | None
    linger_s: float


def run_variable_server(
    served: Sequence[Table], serving: Serving, timeouts: Timeouts, metrics_port: int | None = None
) -> None:
    server = _start("variable_server", served, serving)
    watcher = _lease_watcher("variable", server, timeouts)
    with contextlib.ExitStack() as stack:
        if metrics_port:
            has_learner = watcher.hears_live_learner
            listen = "all" if serving.to_all else "loopback"
            stack.enter_context(serving_idle_metric(has_learner, metrics_port, listen))
        _serve("variable_server", watcher, serving, timeouts)


def run_replay_server(own: Sequence[Table], serving: Serving, timeouts: Timeouts) -> None:
    """Serves the algorithm's `own` tables, as one of as many shards as the learner says."""
    memory = usable_memory()
    shards = 1
    server = _start("replay_server", tables.replay_tables(own, shards, memory), serving)
    watcher = _lease_watcher("replay", server, timeouts)

    def follow_shards() -> None:
        nonlocal shards
        if own and watcher.state and watcher.state.shards != shards:
            shards = watcher.state.shards
            _log.info("replay_server: starting afresh, as one of %d shard(s).", shards)
            server.replace(tables.replay_tables(own, shards, memory))

    _serve("replay_server", watcher, serving, timeouts, follow_shards)


def run_relay(upstream: Address, serving: Serving, timeouts: Timeouts) -> None:
    role = "weights_relay"
    timeout_s = timeouts.server_timeout
    server = _start(role, tables.relay_tables(), serving)
    variables = Connection(role, "variable", upstream, timeout_s)
    start_thread(
        "relay", relay_weights, variables, Connection(role, "relay", server.local, timeout_s)
    )
    watcher = LeaseWatcher(role, variables.reader(RUN, RunState.unpacked).read, timeouts)

    def check_upstream() -> None:
        if not (watcher.state and watcher.state.is_over):
            variables.check()

    _serve(role, watcher, serving, timeouts, check_upstream)


def relay_weights(variables: Connection, relay: Connection) -> None:
    """Copies each new version from the variable server to a relay, until that is closed."""
    versions = variables.reader(VERSION, Weights.unpacked)
    weights = variables.reader(WEIGHTS, Weights.unpacked)
    writer = relay.writer()
    relay.wait_until_answering()
    held = None
    while not relay.is_closed:
        offered = versions.read(_RELAY_WAIT_S)
        if offered and offered != held and (fetched := weights.read(_RELAY_WAIT_S)):
            held = fetched._replace(vectors={})
            for table, item in ((WEIGHTS, fetched), (VERSION, held)):
                writer.put(table, item.packed())
                while not writer.flush(_RELAY_WAIT_S):
                    relay.check()
        time.sleep(_RELAY_POLL_S)


def _start(role: str, served: Sequence[Table], serving: Serving) -> Server:
    limit_arenas()
    raise_open_files_limit()
    use_batch_scheduling()
    server = Server(served, serving.listener, serving.tls_dir)
    _SERVING.append(server)
    port = serving.listener.address.port
    place = f"port {port}" if port else "a private socket"
    _log.info("%s: serving on %s%s.", role, place, " with TLS" * bool(serving.tls_dir))
    if serving.to_all and not serving.tls_dir:
        _log.warning(
            "Port %d is open on every interface, with no authentication: whoever reaches it "
            "can read and change this run's weights and data. --tls_dir prevents that.",
            port,
        )
    return server


def _lease_watcher(kind: tables.ServerKind, server: Server, timeouts: Timeouts) -> LeaseWatcher:
    """Follows what the learner tells the server itself."""
    role = f"{kind}_server"
    newest = collections.deque[RunState](maxlen=1)
    connection = Connection(role, kind, server.local, timeouts.server_timeout)
    connection.subscribe(NOTICES, newest.append, RunState.unpacked)
    return LeaseWatcher(role, lambda _: newest[0] if newest else None, timeouts)


def _serve(
    role: str,
    watcher: LeaseWatcher,
    serving: Serving,
    timeouts: Timeouts,
    on_poll: Callable[[], None] = lambda: None,
) -> None:
    """Returns once the run has been over for `linger_s`, in which late joiners learn of it."""
    over_for_s = 0.0
    while timeouts.idle_when_done or over_for_s <= serving.linger_s:
        time.sleep(_POLL_S)
        check_threads()
        watcher.check()
        on_poll()
        over_for_s = over_for_s + _POLL_S if watcher.state and watcher.state.is_over else 0.0
    watcher.raise_if_failed()
    _log.info("%s: the run is over.", role)
