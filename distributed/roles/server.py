"""The life of the replay server and of the variable server."""

import collections
import logging
import time
from collections.abc import Sequence

from distributed.coordination.lease_watcher import LeaseWatcher
from distributed.coordination.timeouts import Timeouts
from distributed.process.resources import limit_arenas
from distributed.process.threads import check_threads
from distributed.run.addresses import Address
from distributed.transport.connection import Connection
from distributed.transport.server import Server
from distributed.transport.tables import NOTICES, ServerKind, Table

_POLL_S = 0.2
# A server ends with its process. Reverb's own shutdown would wait for clients that are blocked.
_SERVING: list[Server] = []
_log = logging.getLogger(__name__)


def run_server(
    kind: ServerKind,
    tables: Sequence[Table],
    port: int,
    timeouts: Timeouts,
    *,
    listen_to_all: bool,
    linger_s: float,
) -> None:
    """Serves until the run has been over for `linger_s`, in which late joiners learn of it."""
    limit_arenas()
    role = f"{kind}_server"
    server = Server(tables, port, listen_to_all=listen_to_all)
    _SERVING.append(server)
    _log.info("%s: serving on port %d.", role, server.port)
    itself = Address("127.0.0.1", server.port, "--port")
    newest: collections.deque[bytes] = collections.deque(maxlen=1)
    # Reading RUN each second would do, but inside the server Reverb logs a line for each read.
    Connection(role, kind, itself, timeouts.server_timeout_s).subscribe(NOTICES, newest.append)
    watcher = LeaseWatcher(role, lambda _: newest[0] if newest else None, timeouts)
    over_for_s = 0.0
    while timeouts.idle_when_done or over_for_s <= linger_s:
        time.sleep(_POLL_S)
        check_threads()
        watcher.check()
        over_for_s = over_for_s + _POLL_S if watcher.state and watcher.state.is_over else 0.0
    watcher.raise_if_failed()
    _log.info("%s: the run is over.", role)
