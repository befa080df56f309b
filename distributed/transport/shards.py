"""Several replay servers, read and written as if they were one."""

import collections
import itertools
import queue
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from distributed.config.errors import SettingsError
from distributed.process.threads import start_thread
from distributed.transport.addresses import Address
from distributed.transport.connection import PROBE_INTERVAL_S, Connection
from distributed.transport.tables import UNROLLS, Sample, Table, share_of

_KEPT_BYTES = 16_000_000
_LEAST_KEPT, _MOST_KEPT = 16, 1024
_MERGED_SAMPLES = 16


class _Shard:
    """One shard's latest samples.

    Attributes:
        weight: The sum of its items' weights in sampling, when it last gave a sample.
        credit: How many samples it is behind its share.
        repeats: The samples that have been used again since it last gave one.
    """

    def __init__(self, kept: int) -> None:
        self.unused: collections.deque[Sample] = collections.deque(maxlen=kept)
        self.recent: collections.deque[Sample] = collections.deque(maxlen=kept)
        self.weight = self.credit = 0.0
        self.size = self.repeats = 0


class Resampler:
    """A state machine with no I/O, which gives one sample for each that it takes.

    Each shard's limiter lets out samples by its inserts, whatever its size and priorities. So
    those of a shard with more than its share of the weight are repeated, and others left out.
    """

    def __init__(self, table: Table, shards: int, seed: int = 0) -> None:
        self._exponent = table.priority_exponent if table.kind == "prioritized" else 0.0
        self._min_size = table.limiter.min_size if table.limiter else 0
        self._capacity_each = share_of(table, shards).capacity
        self._count = shards
        self._random = random.Random(seed)
        self._shards: dict[int, _Shard] = {}
        self._due = 0

    def exchange(self, index: int, sample: Sample) -> Iterator[Sample]:
        """Yields nothing until the shards together have warmed up, and then what was held back."""
        if not (shard := self._shards.get(index)):
            kept = _KEPT_BYTES // max(1, len(sample.content))
            shard = self._shards[index] = _Shard(min(max(kept, _LEAST_KEPT), _MOST_KEPT))
        shard.unused.append(sample)
        shard.recent.append(sample)
        shard.weight = sample.priority**self._exponent / (sample.probability or 1.0)
        shard.size = sample.table_size
        shard.repeats = 0
        self._due += 1
        # A full shard ends the warm-up too: without one that is lost, the rest may hold too few.
        if shard.size >= self._capacity_each:
            self._min_size = 0
        if sum(each.size for each in self._shards.values()) >= self._min_size:
            self._min_size = 0
            while self._due:
                self._due -= 1
                yield self._next(shard)

    def _next(self, newest: _Shard) -> Sample:
        # A shard that has stopped giving samples is lost, or cut off from the collectors.
        live = [
            shard
            for shard in self._shards.values()
            if shard is newest or shard.repeats < self._count * max(len(shard.recent), _LEAST_KEPT)
        ]
        total = sum(shard.weight for shard in live)
        for shard in live:
            shard.credit += shard.weight / total if total else 1 / len(live)
        chosen = max(live, key=lambda shard: shard.credit)
        chosen.credit -= 1
        chosen.repeats += not chosen.unused
        sample = chosen.unused.pop() if chosen.unused else self._random.choice(chosen.recent)
        share = chosen.weight / total if total else 1 / len(live)
        size = sum(shard.size for shard in live)
        return sample._replace(probability=sample.probability * share, table_size=size)


class Shards:
    """Has the methods of `Connection` that collectors and datasets use.

    The run goes on for as long as one of them answers.

    Attributes:
        shards: A connection to each.
    """

    def __init__(self, shards: Sequence[Connection]) -> None:
        self.shards = shards
        self._tables: dict[str, Table] = {}
        self._instances = [""] * len(shards)
        self._streams: dict[str, Iterator[Sample]] = {}

    @property
    def ready(self) -> list[Connection]:
        """Those that answer, and have sized their tables for this many shards."""
        return [shard for shard in self.shards if shard.answering and self._is_sized(shard)]

    @property
    def answering(self) -> bool:
        return bool(self.ready)

    @property
    def sizes(self) -> dict[str, int]:
        sizes = collections.Counter(dict.fromkeys(self._tables, 0))
        for shard in self.ready:
            sizes.update(shard.sizes)
        return dict(sizes)

    @property
    def instance(self) -> str:
        """Changes when a shard is ready again after a restart."""
        for index, shard in enumerate(self.shards):
            instance = shard.instance  # First, since the probe sets it after the tables.
            if self._is_sized(shard):
                self._instances[index] = instance
        return " ".join(self._instances)

    def check(self) -> None:
        for shard in self.shards:
            shard.check_tables()
        min(self.shards, key=lambda shard: shard.silent_s).check()

    def wait_until_answering(self) -> None:
        """Waits for every shard, so that a mistyped address is not taken for a lost server."""
        seen: dict[str, Address] = {}
        for shard in self.shards:
            shard.wait_until_answering()
            if (first := seen.setdefault(shard.instance, shard.address)) != shard.address:
                raise SettingsError(
                    f"{first} and {shard.address} are one server. Name each shard once in "
                    f"{first.flag}."
                )

    def require(self, tables: Sequence[Table]) -> None:
        if table := next((table for table in tables if table.kind == "latest"), None):
            raise SettingsError(
                f"The algorithm's table {table.name!r} keeps one item, which shards cannot share. "
                "Use one replay server."
            )
        self._tables = {table.name: table for table in tables}
        for shard in self.shards:
            shard.require(tables)

    def writer(self) -> "ShardWriter":
        return ShardWriter(self)

    def tag_items(self, tables: Sequence[Table], tag: str) -> None:
        for shard in self.shards:
            shard.tag_items(tables, tag)

    def subscribe(self, table: str, deliver: Callable[[bytes], None]) -> None:
        """Calls `deliver` for one item at a time."""
        lock = threading.Lock()

        def deliver_in_turn(content: bytes) -> None:
            with lock:
                deliver(content)

        for shard in self.shards:
            shard.subscribe(table, deliver_in_turn)

    def samples(self, table: str, in_flight: int = 1) -> Iterator[bytes]:
        return (sample.content for sample in self.samples_with_keys(table, in_flight))

    def samples_with_keys(self, table: str, in_flight: int = 1) -> Iterator[Sample]:
        """Yields samples whose probabilities and table sizes are those over all shards."""
        if table not in self._streams:
            self._streams[table] = _merged_samples(self.shards, self._tables[table], in_flight)
        return self._streams[table]

    def update_priorities(self, table: str, priorities: dict[int, float]) -> None:
        """Sends them to every shard, which ignores the keys that it does not hold."""
        for shard in self.ready:
            shard.update_priorities(table, priorities)

    def close(self) -> None:
        for shard in self.shards:
            shard.close()

    def _is_sized(self, shard: Connection) -> bool:
        return shard.sized_for in (None, len(self.shards))


Replay = Connection | Shards


def connect_replay(
    role: str,
    addresses: Sequence[Address],
    timeout_s: float,
    probe_interval_s: float = PROBE_INTERVAL_S,
) -> Replay:
    shards = [Connection(role, "replay", each, timeout_s, probe_interval_s) for each in addresses]
    return Shards(shards) if len(shards) > 1 else shards[0]


class ShardWriter:
    """Deals items to the shards in turn, so that they fill evenly however few collectors write.

    Unrolls all go to one shard, which keeps them in the order that the learner checks.
    """

    def __init__(self, replay: Shards) -> None:
        self._replay = replay
        self._writers = {shard: shard.writer() for shard in replay.shards}
        # Not the global generator, which the run's seed makes alike in every collector.
        first = random.SystemRandom().randrange(len(replay.shards))
        self._pinned = replay.shards[first]
        self._turns = itertools.count(first)

    def put(self, table: str, content: bytes, priority: float = 1.0) -> None:
        self._writers[self._shard_for(table)].put(table, content, priority)

    def flush(self, timeout_s: float, but: int = 0) -> bool:
        """Waits for the items, and moves those that a lost shard has not confirmed."""
        deadline = time.monotonic() + timeout_s
        if not (ready := self._replay.ready):
            time.sleep(timeout_s)
            return False
        for shard, writer in self._writers.items():
            for item in () if shard in ready else writer.take_unconfirmed():
                self.put(*item)
        return all(each.flush(deadline - time.monotonic(), but) for each in self._writers.values())

    def take_unconfirmed(self) -> list[Any]:
        return [item for writer in self._writers.values() for item in writer.take_unconfirmed()]

    def _shard_for(self, table: str) -> Connection:
        ready = self._replay.ready or self._replay.shards
        if table != UNROLLS:
            return ready[next(self._turns) % len(ready)]
        if self._pinned not in ready:
            self._pinned = random.SystemRandom().choice(ready)
        return self._pinned


def _merged_samples(shards: Sequence[Connection], table: Table, in_flight: int) -> Iterator[Sample]:
    """Takes samples from whichever shard has them: a wait for one could block the others."""
    arrived: queue.Queue[tuple[int, Sample]] = queue.Queue(_MERGED_SAMPLES)

    def forward(index: int) -> None:
        for sample in shards[index].samples_with_keys(table.name, max(1, in_flight // len(shards))):
            arrived.put((index, sample))

    for index in range(len(shards)):
        start_thread(f"sample-{table.name}-{index}", forward, index)
    resampler = Resampler(table, len(shards))
    is_random = table.kind in ("uniform", "prioritized")
    while True:
        index, sample = arrived.get()
        yield from resampler.exchange(index, sample) if is_random else [sample]
