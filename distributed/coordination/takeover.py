"""How a learner takes over from the one before it, and is refused by one that lives."""

import logging
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import Future

from distributed.coordination.messages import BEAT_S, RunState
from distributed.process.threads import start_thread
from distributed.run.errors import SettingsError
from distributed.run.storage.atomic_files import write_json
from distributed.run.storage.directory import LEASE_S, RunDirectory, is_gone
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


def next_generation(directory: RunDirectory, holders: Sequence[RunState | None]) -> str:
    """Returns a name that is unique, and sorts after that of every earlier learner."""
    earlier = [generation_in(directory), *(holder.generation for holder in holders if holder)]
    number = 1 + max(int(name.partition("-")[0] or 0) for name in earlier)
    return f"{number:06d}-{uuid.uuid4().hex[:8]}"


def generation_in(directory: RunDirectory) -> str:
    """Returns the generation that last held the directory, or "" if none has."""
    return str(directory.read_summary().get("learner", {}).get("generation", ""))


def fence_off(directory: RunDirectory, state: RunState) -> None:
    """Lets an earlier learner, should it wake now, see that the directory is no longer its own."""
    if summary := directory.read_summary():
        claim = {"state": "starting", "learner": state.described_learner(), "roles": []}
        write_json(directory.summary, summary | claim)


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
