"""How often roles send heartbeats, and how long they wait for each other."""

import dataclasses

from distributed.config.settings.options import Deadlines

BEAT_S = 1.0
SILENT_S = 5.0
"""A role that has sent no heartbeat for this long counts as lost."""


@dataclasses.dataclass(frozen=True)
class Timeouts:
    """Deadlines that come from flags.

    Attributes:
        server_timeout_s: How long a server may stay away.
        peer_timeout_s: How long the learner, or every collector, may.
        idle_when_done: Wait for a signal or a new learner once the run is over.
        collector_timeout_s: How long the learner waits with no collector, if not `peer_timeout_s`.
    """

    server_timeout_s: float = Deadlines.server_timeout
    peer_timeout_s: float = Deadlines.peer_timeout
    idle_when_done: bool = False
    collector_timeout_s: float | None = None
