"""The life of the replay server, the variable server and a weights relay."""

import collections
import contextlib
import logging
import time
from collections.abc import Callable, Sequence

from distributed.config.settings.options import Timeouts
from distributed.coordination.lease import LeaseWatcher
from distributed.process.resources import limit_arenas, raise_open_files_limit, usable_memory
from distributed.process.threads import check_threads, start_thread
from distributed.reporting.trackers.prometheus import serving_idle_metric
from distributed.transport import tables
from distributed.transport.addresses import Address, Serving
from distributed.transport.connection import Connection
from distributed.transport.server import Server
from distributed.transport.tables import NOTICES, RUN, Table
from distributed.transport.weights import relay_weights

_POLL_S = 0.2
# A server ends with its process. Reverb's own shutdown would wait for clients that are blocked.
_SERVING: list[Server] = []
_log = logging.getLogger(__name__)


def run_variable_server(
    served: Sequence[Table], serving: Serving, timeouts: Timeouts, metrics_port: int | None = None
) -> None:
    server = _start("variable_server", served, serving)
    watcher = _Notices("variable", server, timeouts).watcher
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
    notices = _Notices("replay", server, timeouts)
    watcher = notices.watcher

    def follow_shards() -> None:
        nonlocal shards
        if own and watcher.state and watcher.state.shards != shards:
            shards = watcher.state.shards
            _log.info("replay_server: starting afresh, as one of %d shard(s).", shards)
            server.replace(tables.replay_tables(own, shards, memory))
            notices.subscribe_again()

    _serve("replay_server", watcher, serving, timeouts, follow_shards)


def run_relay(upstream: Address, serving: Serving, timeouts: Timeouts) -> None:
    role = "weights_relay"
    timeout_s = timeouts.server_timeout
    server = _start(role, tables.relay_tables(), serving)
    variables = Connection(role, "variable", upstream, timeout_s)
    start_thread(
        "relay", relay_weights, variables, Connection(role, "relay", server.local, timeout_s)
    )
    watcher = LeaseWatcher(role, variables.reader(RUN).read, timeouts)

    def check_upstream() -> None:
        if not (watcher.state and watcher.state.is_over):
            variables.check()

    _serve(role, watcher, serving, timeouts, check_upstream)


def _start(role: str, served: Sequence[Table], serving: Serving) -> Server:
    limit_arenas()
    raise_open_files_limit()
    server = Server(
        served, serving.port, listen_to_all=serving.to_all, tls_dir=serving.tls_dir, role=role
    )
    _SERVING.append(server)
    _log.info("%s: serving on port %d%s.", role, server.port, " with TLS" * bool(serving.tls_dir))
    return server


class _Notices:
    """What the learner tells the server itself.

    Reading RUN each second would do, but inside the server Reverb logs a line for each read.
    """

    def __init__(self, kind: tables.ServerKind, server: Server, timeouts: Timeouts) -> None:
        role = f"{kind}_server"
        self._newest = collections.deque[bytes](maxlen=1)
        self._connect = lambda: Connection(role, kind, server.local, timeouts.server_timeout)
        self._connection = self._subscribed()
        self.watcher = LeaseWatcher(
            role, lambda _: self._newest[0] if self._newest else None, timeouts
        )

    def subscribe_again(self) -> None:
        """Follows a new table, as a subscription stays with the one that it first found."""
        self._connection.close()
        self._connection = self._subscribed()

    def _subscribed(self) -> Connection:
        connection = self._connect()
        connection.subscribe(NOTICES, self._newest.append)
        return connection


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
