"""Prioritised replay: importance weights, new priorities, and a saved replay sampled by them."""

import queue
import time
from collections.abc import Callable, Sequence

import numpy as np

from distributed.algorithms.replay.settings import ReplaySettings
from distributed.envs.spec.fields import Array
from distributed.experience.arrays import joined
from distributed.experience.messages import LEAST_PRIORITY, block_priorities
from distributed.process.threads import start_thread
from distributed.transport.tables import Sample

NO_KEY = 0
"""Of a block that is not in the table."""
ORIGIN = np.dtype([("draw", "i8"), ("key", "u8"), ("digest", "u8"), ("probability", "f8")])
"""Where a transition came from: the number of the sample, its block's key in the table and digest
in the saved replay, and its probability over that of uniform sampling."""
_DECAY_OF_LARGEST = 0.99
_PAUSE_S = 0.01  # A request for each of a small network's updates would cost a tenth of a core.


def importance_weights(relative_probability: Array, exponent: float) -> Array:
    """Takes probabilities over that of uniform sampling, and returns weights of at most 1."""
    weights = relative_probability**-exponent
    return np.asarray(weights / weights.max(), np.float32)


class PriorityUpdater:
    """Gives `send` the origins of blocks and their new priorities, on a thread of its own.

    The shuffle buffer spreads a block over several calls. Its priority waits for the last, as
    the others may lack the one transition that matters.

    Where collectors give no priorities, a new block's is 1. Errors are then divided by the
    largest of late, which makes it as likely as any.
    """

    def __init__(self, settings: ReplaySettings, send: Callable[[Array, Array], None]) -> None:
        self._settings = settings
        self._send = send
        self._largest = LEAST_PRIORITY
        self._unsent: queue.Queue[tuple[Array, Array]] = queue.Queue()
        start_thread("replay-priorities", self._send_all)

    def put(self, origins: Array, errors: Array) -> None:
        """Queues the errors of a minibatch, with the origin of each of its transitions."""
        self._unsent.put((origins.reshape(-1), errors.reshape(-1)))

    def _send_all(self) -> None:
        length = self._settings.block_length
        waiting = []
        while True:
            # A slow server gets fewer and larger requests.
            waiting += [self._unsent.get() for _ in range(max(1, self._unsent.qsize()))]
            origins, errors = (joined(parts) for parts in zip(*waiting, strict=True))
            order = np.argsort(origins["draw"])
            _, counts = np.unique(origins["draw"].take(order), return_counts=True)
            is_whole = np.repeat(counts == length, counts)
            whole = order[is_whole].reshape(-1, length)
            rest = order[~is_whole]
            waiting = [(origins.take(rest), errors.take(rest))]
            if len(whole):
                self._send(origins.take(whole[:, 0]), self._priorities(errors.take(whole)))
            time.sleep(_PAUSE_S)

    def _priorities(self, errors: Array) -> Array:
        priorities = block_priorities(errors, self._settings.priority_max_share)
        if self._settings.has_first_priorities:
            return priorities
        self._largest = max(self._largest * _DECAY_OF_LARGEST, priorities.max())
        return np.asarray(np.maximum(priorities / self._largest, LEAST_PRIORITY))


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
    """Samples by `priorities`, which stay up to date by the blocks' `digests`."""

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
        """Returns the samples with its blocks mixed in, and their probabilities corrected."""
        blocks = self._left_beside(sampled[-1].table_size) if sampled else []
        if not blocks:
            return list(sampled)
        shares = self._shares[self._digest_of[-len(blocks) :]]
        ends = np.cumsum(shares)
        mixed = []
        for sample, uniform in zip(sampled, self._random.random(len(sampled)), strict=True):
            share = sample.priority**self._exponent
            total = ends[-1] + share / sample.probability
            size = sample.table_size + len(blocks)
            if (index := np.searchsorted(ends, uniform * total)) < len(blocks):
                share = shares[index]
                sample = sample._replace(content=blocks[index], key=NO_KEY)
            mixed.append(sample._replace(probability=share / total, table_size=size))
        return mixed
