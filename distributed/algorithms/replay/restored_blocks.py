"""Blocks of a saved replay that the learner samples itself, until new ones displace them."""

from collections.abc import Sequence

import numpy as np

from distributed.algorithms.replay.priorities import NO_KEY
from distributed.envs.spec import Array
from distributed.transport.tables import Sample


class RestoredBlocks:
    """Mixes its blocks, oldest first, into a table's samples as if the table held them too."""

    def __init__(self, blocks: list[bytes], capacity: int, random: np.random.Generator) -> None:
        self._blocks, self._capacity, self._random = blocks, capacity, random

    def __len__(self) -> int:
        return len(self._blocks)

    def mix_into(self, sampled: list[bytes], in_table: int) -> None:
        blocks = self._left_beside(in_table)
        draws = self._random.integers(len(blocks) + in_table, size=len(sampled))
        for place in np.flatnonzero(draws < len(blocks)):
            sampled[place] = blocks[draws[place]]

    def _left_beside(self, in_table: int) -> list[bytes]:
        del self._blocks[: max(0, len(self._blocks) + in_table - self._capacity)]
        return self._blocks


class PrioritizedRestoredBlocks(RestoredBlocks):
    def __init__(
        self,
        blocks: list[bytes],
        capacity: int,
        random: np.random.Generator,
        digests: Array,
        priorities: Array,
        exponent: float,
    ) -> None:
        super().__init__(blocks, capacity, random)
        self._exponent = exponent
        self._digests, first, self._digest_of = np.unique(digests, True, True)
        self._shares = priorities[first] ** exponent

    def update(self, digests: Array, priorities: Array) -> None:
        if self._blocks:
            places = np.searchsorted(self._digests, digests) % len(self._digests)
            is_here = self._digests[places] == digests
            self._shares[places[is_here]] = priorities[is_here] ** self._exponent

    def mixed(self, sampled: Sequence[Sample]) -> list[Sample]:
        """Also corrects each sample's probability and table size."""
        blocks = self._left_beside(sampled[-1].table_size) if sampled else []
        if not blocks:
            return list(sampled)
        shares = self._shares[self._digest_of[-len(blocks) :]]
        ends, mixed = np.cumsum(shares), []
        for sample, uniform in zip(sampled, self._random.random(len(sampled)), strict=True):
            share = sample.priority**self._exponent
            total, size = ends[-1] + share / sample.probability, sample.table_size + len(blocks)
            if (index := np.searchsorted(ends, uniform * total)) < len(blocks):
                share = shares[index]
                sample = sample._replace(content=blocks[index], key=NO_KEY)
            mixed.append(sample._replace(probability=share / total, table_size=size))
        return mixed
