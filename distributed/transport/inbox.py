"""Unrolls as they reach the learner: each once, and only those of this generation."""

import dataclasses
import logging
import queue
from collections.abc import Callable
from typing import Any

from distributed.reporting.monitor import Episode
from distributed.run.counters import Counters
from distributed.run.errors import SettingsError
from distributed.transport.items import Arrays, pack, unpack
from distributed.transport.shards import Replay
from distributed.transport.tables import UNROLLS

_log = logging.getLogger(__name__)


class MalformedUnroll(ValueError):
    """What a collector sent is not in the run's form. Only that unroll is lost."""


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

    @property
    def is_dropped(self) -> bool:
        """Whether the dataset never sees it."""
        return bool(self.non_finite) or isinstance(self.opened, MalformedUnroll)

    def packed(self) -> bytes:
        header = {name: v for name, v in vars(self).items() if name not in ("arrays", "opened")}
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


class Inbox:
    """Drains the replay server's queue, and counts the steps that it turns away.

    Attributes:
        opener: Runs on each unroll's arrays as they arrive, so during the update before theirs.
            It raises `MalformedUnroll` to have one dropped.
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
        self._warned_of: set[str] = set()
        self.opener: Callable[[Arrays], Any] = lambda arrays: None
        self._arrived: queue.Queue[Parcel | Exception] = queue.Queue()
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

    def reject(self, parcel: Parcel, flaw: MalformedUnroll) -> None:
        """Counts an unroll as dropped, and names its sender the first time."""
        self._counters.stale += parcel.steps
        if parcel.collector not in self._warned_of:
            self._warned_of.add(parcel.collector)
            _log.warning(
                "An unroll of %s is dropped, because %s. Give every role the same release and "
                "the same code. Later ones from it are only counted, as stale.",
                parcel.collector,
                flaw,
            )

    def _receive(self, content: bytes) -> None:
        header: dict[str, Any] = {}
        try:
            header, arrays = unpack(content)
            parcel = Parcel(**header, arrays=arrays)
            parcel.check_identity()
        except (SettingsError, TypeError) as error:
            sender = header.get("collector", "an unknown sender")
            _log.warning("An unroll that cannot be read is dropped, from %s: %s", sender, error)
            return
        try:
            parcel.check_report()
            is_usable = parcel.generation == self._generation and not parcel.non_finite
            opened = self.opener(arrays) if is_usable else None
            self._arrived.put(dataclasses.replace(parcel, opened=opened))
        except MalformedUnroll as flaw:
            self._arrived.put(dataclasses.replace(parcel, opened=flaw))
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
        if isinstance(parcel.opened, MalformedUnroll):
            self.reject(parcel, parcel.opened)
        self._on_parcel(parcel)
        return None if parcel.is_dropped else parcel
