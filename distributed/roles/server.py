"""The life of the replay server and of the variable server."""

import collections
import dataclasses
import logging
import math
import time
from collections.abc import Sequence

from distributed.coordination.lease_watcher import Follower
from distributed.coordination.timeouts import Patience
from distributed.process.memory import limit_arenas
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
    patience: Patience,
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
    Connection(role, kind, itself, patience.server_timeout_s).subscribe(NOTICES, newest.append)
    if patience.idle_when_done:  # It holds the replay for the next learner, whenever that comes.
        patience = dataclasses.replace(patience, peer_timeout_s=math.inf)
    follower = Follower(role, lambda _: newest[0] if newest else None, patience)
    over_for_s = 0.0
    while patience.idle_when_done or over_for_s <= linger_s:
        time.sleep(_POLL_S)
        follower.check()
        over_for_s = over_for_s + _POLL_S if follower.state and follower.state.is_over else 0.0
    follower.raise_if_failed()
    _log.info("%s: the run is over.", role)
