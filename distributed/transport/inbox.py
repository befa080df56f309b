"""Unrolls as they reach the learner: each once, and only those of this generation."""

import dataclasses
import logging
import queue
from typing import Any

from distributed.run.counters import Counters
from distributed.run.errors import SettingsError
from distributed.transport.connection import Connection
from distributed.transport.items import Arrays, pack, unpack
from distributed.transport.tables import UNROLLS

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Parcel:
    """One unroll on the wire.

    Attributes:
        collector: The identity of the process that made it.
        sequence: Counts that process's unrolls.
        generation: The learner start whose weights acted.
        version: The version of those weights.
        ticket: The number of the ticket that it was collected on, if any.
        slot: That ticket's slot.
        steps: The transitions in it.
        episodes: Return, length and metrics of each episode that ended in it.
        timers: The collector's seconds, by phase, since its last unroll.
        worker_restarts: Workers replaced since then.
        arrays: What the algorithm's packer made of the unroll.
    """

    collector: str
    sequence: int
    generation: str
    version: int
    ticket: int | None
    slot: int | None
    steps: int
    episodes: list[Any]
    timers: dict[str, float]
    worker_restarts: int
    arrays: Arrays

    def packed(self) -> bytes:
        return pack({name: v for name, v in vars(self).items() if name != "arrays"}, self.arrays)


class Inbox:
    """Drains the replay server's queue, and counts the steps that it turns away."""

    def __init__(self, replay: Connection, generation: str, counters: Counters) -> None:
        self._generation, self._counters = generation, counters
        self._last_sequence: dict[str, int] = {}
        self._arrived: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        replay.subscribe(UNROLLS, self._arrived.put)

    def __len__(self) -> int:
        return self._arrived.qsize()

    def take(self, timeout_s: float) -> list[Parcel]:
        """Returns all that has arrived, waiting at most `timeout_s` for the first."""
        contents = []
        try:
            contents.append(self._arrived.get(timeout=timeout_s))
            while True:
                contents.append(self._arrived.get_nowait())
        except queue.Empty:
            return [parcel for parcel in map(self._admit, contents) if parcel]

    def _admit(self, content: bytes) -> Parcel | None:
        try:
            header, arrays = unpack(content)
            parcel = Parcel(**header, arrays=arrays)
        except (SettingsError, TypeError) as error:
            _log.warning("An unroll that cannot be read is dropped: %s", error)
            return None
        self._counters.received += parcel.steps
        if parcel.sequence <= self._last_sequence.get(parcel.collector, -1):
            self._counters.duplicate += parcel.steps
            return None
        self._last_sequence[parcel.collector] = parcel.sequence
        if parcel.generation != self._generation:
            self._counters.stale += parcel.steps
            return None
        return parcel
