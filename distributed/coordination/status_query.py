"""Asks the servers how a run stands, without joining it."""

from typing import Any

from distributed.config.errors import RollcastError
from distributed.transport.addresses import Servers
from distributed.transport.connection import Connection
from distributed.transport.items import unpack
from distributed.transport.shards import connect_replay
from distributed.transport.tables import STATUS


def summary_from(servers: Servers, timeout_s: float) -> dict[str, Any]:
    """Returns the learner's last summary. Waits for each server for at most `timeout_s`."""
    variables = Connection("status", "variable", servers.variables, timeout_s)
    replay = connect_replay("status", servers.replay, timeout_s)
    variables.wait_until_answering()
    if replay.answering:  # Its absence is what the summary is there to show.
        replay.check()
    content = variables.sizes[STATUS] and variables.reader(STATUS).read(timeout_s)
    if not content:
        raise RollcastError(
            f"status: no learner has used the variable server at {servers.variables} yet."
        )
    return unpack(content).header
