"""How a learner takes over from the one before it, and is refused by one that lives."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import Future

from distributed.coordination.messages import RunState
from distributed.coordination.timeouts import BEAT_S
from distributed.process.threads import start_thread
from distributed.run.errors import SettingsError
from distributed.run.storage.directory import LEASE_S, is_gone
from distributed.transport.connection import Connection
from distributed.transport.tables import RUN

_POLL_S = 0.2
_log = logging.getLogger(__name__)


def last_holders(servers: Sequence[Connection]) -> list[RunState | None]:
    """Returns the state that an earlier learner left on each, once its lease has run out."""

    def find(server: Connection, holder: Future[RunState | None]) -> None:
        try:
            holder.set_result(_last_holder(server))
        except Exception as error:
            holder.set_exception(error)

    holders: list[Future[RunState | None]] = [Future() for _ in servers]
    for server, holder in zip(servers, holders, strict=True):
        start_thread(f"{server.kind}-takeover", find, server, holder)
    return [holder.result() for holder in holders]


def _last_holder(server: Connection) -> RunState | None:
    if not server.sizes.get(RUN):
        return None
    reader, deadline = server.reader(RUN), time.monotonic() + LEASE_S
    first = None
    while time.monotonic() < deadline:
        if content := reader.read(BEAT_S):
            state = RunState.unpacked(content)
            if not state.is_live or is_gone(state.learner):
                return state
            if first is None:
                _log.info("Waiting out an earlier learner's lease on the %s server.", server.kind)
                first = state
            elif state != first:
                raise SettingsError(
                    "Another learner, on {host} with process id {pid}, is using these servers. "
                    "Stop it, or start other servers.".format_map(state.learner)
                )
        time.sleep(_POLL_S)
    return first
