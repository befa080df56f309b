"""Turns the samples of several shards into those that one table of all their items would give."""

import collections
import random
from collections.abc import Iterator

from distributed.transport.tables import Sample, Table, share_of

_KEPT_BYTES = 16_000_000
_LEAST_KEPT, _MOST_KEPT = 16, 1024


class _Shard:
    """Its latest samples.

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
        self._count, self._random = shards, random.Random(seed)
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
        shard.size, shard.repeats = sample.table_size, 0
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
            if shard is newest or shard.repeats < self._count * len(shard.recent)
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
