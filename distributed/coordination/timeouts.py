"""Where a role finds the others, and how long it waits for them."""

import dataclasses

from distributed.run.addresses import Address


@dataclasses.dataclass(frozen=True)
class Timeouts:
    """Deadlines that come from flags.

    Attributes:
        server_timeout_s: How long a server may stay away.
        peer_timeout_s: How long the learner, or every collector, may.
        idle_when_done: Wait for a signal or a new learner once the run is over.
    """

    server_timeout_s: float = 60.0
    peer_timeout_s: float = 600.0
    idle_when_done: bool = False


@dataclasses.dataclass(frozen=True)
class Servers:
    replay: Address
    variables: Address
