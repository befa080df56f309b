"""What a collector sends for one unroll: a message to the learner, and any items for the replay."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from distributed.experience.unroll import MalformedUnroll, Unroll
from distributed.reporting.monitor import Episode
from distributed.transport.items import Arrays, pack

_LOCAL = ("arrays", "unroll", "flaw")


class Shipment(NamedTuple):
    """An unroll as an algorithm has packed it.

    Attributes:
        arrays: Travel to the learner, in the unroll's message.
        items: Go to the algorithm's own tables first: the table, the content and any priority.
    """

    arrays: Arrays
    items: tuple[tuple[str, bytes] | tuple[str, bytes, float], ...] = ()


Packer = Callable[[Unroll], Shipment]
"""Is given a collector's unrolls in order."""


@dataclasses.dataclass(frozen=True)
class UnrollMessage:
    """One unroll on the wire.

    Attributes:
        collector: The identity of the process that made it.
        sequence: Counts that process's unrolls.
        generation: The learner start whose weights acted.
        version: The version of those weights.
        ticket: The number of the ticket that it was collected on, if any.
        slot: That ticket's slot.
        steps: The transitions in it.
        episodes: Return, length and metrics of each episode that ended since the last message.
        timers: The collector's seconds since then, by phase.
        worker_restarts: Workers replaced since then.
        skipped_episodes: Episodes since then that had no decision.
        non_finite: If the collector dropped the unroll for a NaN or an infinity, where that was.
        arrays: What the algorithm's packer made of the unroll.
        unroll: In an on-policy learner, those arrays unpacked.
        flaw: In the learner, why it cannot be used.
    """

    collector: str
    sequence: int
    generation: str
    version: int
    ticket: int | None = None
    slot: int | None = None
    steps: int = 0
    episodes: Sequence[Any] = ()
    timers: dict[str, float] = dataclasses.field(default_factory=dict)
    worker_restarts: int = 0
    skipped_episodes: int = 0
    non_finite: str = ""
    arrays: Arrays = dataclasses.field(default_factory=dict)
    unroll: Any = None
    flaw: MalformedUnroll | None = None

    def packed(self) -> bytes:
        header = {name: value for name, value in vars(self).items() if name not in _LOCAL}
        return pack(header, self.arrays)

    def check_identity(self) -> None:
        """Raises `TypeError` unless it can be told from other unrolls, and counted."""
        texts = self.collector, self.generation, self.non_finite
        counts = self.sequence, self.version, self.steps, self.ticket or 0, self.slot or 0
        if not (all(type(x) is str for x in texts) and all(type(x) is int for x in counts)):
            raise TypeError("A number or a name in its header has another type.")

    def check_report(self) -> None:
        """Raises `MalformedUnroll` unless the learner could record its episodes and timers."""
        try:
            numbers = [self.worker_restarts, self.skipped_episodes, *self.timers.values()]
            for episode in (Episode(*each) for each in self.episodes):
                numbers += [episode.reward, episode.length, *episode.metrics.values()]
            sum(numbers)  # Raises for whatever is no number.
        except (TypeError, AttributeError) as error:
            raise MalformedUnroll(f"its report cannot be read ({error})") from None
