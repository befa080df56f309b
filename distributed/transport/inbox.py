"""Unrolls as they reach the learner: each once, and only those of this generation."""

import dataclasses
import logging
import queue
from collections.abc import Callable
from typing import Any

from distributed.run.counters import Counters
from distributed.run.errors import SettingsError
from distributed.transport.items import Arrays, pack, unpack
from distributed.transport.shards import Replay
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
        non_finite: If the collector dropped the unroll for a NaN or an infinity, where that was.
        skipped_episodes: Episodes since then that had no decision.
        opened: What `Inbox.opener` made of `arrays`. It does not travel.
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
    non_finite: str = ""
    skipped_episodes: int = 0
    opened: Any = None

    def packed(self) -> bytes:
        header = {name: v for name, v in vars(self).items() if name not in ("arrays", "opened")}
        return pack(header, self.arrays)


class Inbox:
    """Drains the replay server's queue, and counts the steps that it turns away.

    Attributes:
        opener: Runs on each unroll's arrays as they arrive, so during the update before theirs.
    """

    def __init__(
        self,
        replay: Replay,
        generation: str,
        counters: Counters,
        on_parcel: Callable[[Parcel], None] = lambda parcel: None,
    ) -> None:
        """`on_parcel` sees what `take` returns, and also the reports of dropped unrolls."""
        self._generation, self._counters, self._on_parcel = generation, counters, on_parcel
        self._last_sequence: dict[str, int] = {}
        self.opener: Callable[[Arrays], Any] = lambda arrays: None
        self._arrived: queue.SimpleQueue[Parcel | Exception] = queue.SimpleQueue()
        replay.subscribe(UNROLLS, self._receive)

    def __len__(self) -> int:
        return self._arrived.qsize()

    def take(self, timeout_s: float) -> list[Parcel]:
        """Returns all that has arrived, waiting at most `timeout_s` for the first."""
        arrivals = []
        try:
            arrivals.append(self._arrived.get(timeout=timeout_s))
            while True:
                arrivals.append(self._arrived.get_nowait())
        except queue.Empty:
            return [parcel for parcel in map(self._admit, arrivals) if parcel]

    def _receive(self, content: bytes) -> None:
        try:
            header, arrays = unpack(content)
            parcel = Parcel(**header, arrays=arrays)
        except (SettingsError, TypeError) as error:
            _log.warning("An unroll that cannot be read is dropped: %s", error)
            return
        try:
            is_usable = parcel.generation == self._generation and not parcel.non_finite
            opened = self.opener(arrays) if is_usable else None
            self._arrived.put(dataclasses.replace(parcel, opened=opened))
        except Exception as error:  # Such as a full GPU. It must end the run, not this thread.
            self._arrived.put(error)

    def _admit(self, parcel: Parcel | Exception) -> Parcel | None:
        if isinstance(parcel, Exception):
            raise parcel
        self._counters.received += parcel.steps
        if parcel.sequence <= self._last_sequence.get(parcel.collector, -1):
            self._counters.duplicate += parcel.steps
            return None
        self._last_sequence[parcel.collector] = parcel.sequence
        if parcel.generation != self._generation:
            self._counters.stale += parcel.steps
            return None
        self._on_parcel(parcel)
        return None if parcel.non_finite else parcel
