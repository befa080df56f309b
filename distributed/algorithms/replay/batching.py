"""Shuffles one policy's sampled blocks into the minibatches of its updates."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from distributed.algorithms.replay.priorities import importance_weights
from distributed.algorithms.replay.settings import ReplaySettings
from distributed.envs.spec.fields import Array
from distributed.experience.arrays import joined, opaque
from distributed.experience.replay_rows import ReplayRows, SequenceRows

_LARGEST_SHUFFLE_BYTES = 256_000_000


class Batcher:
    """Takes sampled blocks, and gives the experience of one call whenever it has enough.

    A sample is a row, or a whole block if the rows are sequences.

    Attributes:
        steps_per_call: The transitions in that experience.
    """

    def __init__(
        self, settings: ReplaySettings, rows: ReplayRows, random: np.random.Generator
    ) -> None:
        self.rows = rows
        self.steps_per_call = settings.gradient_steps * settings.batch_size
        self._settings = settings
        self._random = random
        self._per_block = 1 if isinstance(rows, SequenceRows) else settings.block_length
        self._steps_per_sample = settings.block_length // self._per_block
        self._per_call = self.steps_per_call // self._steps_per_sample
        self._held: list[Array] = []
        self._shuffled: ShuffleBuffer | None = None
        affordable = _LARGEST_SHUFFLE_BYTES // rows.sample.itemsize
        wanted = min(settings.pool_size // self._steps_per_sample, affordable)
        self._pool_size = settings.pool_size and max(self._per_call, wanted)

    @property
    def blocks_wanted(self) -> int:
        """How many more it takes to fill the shuffle buffer or, after that, a call."""
        needed = self._pool_size if self._is_filling else self._per_call
        return math.ceil((needed - self._count) / self._per_block)

    def add(self, blocks: Sequence[bytes], origins: Array) -> None:
        """Takes blocks with an origin each. Raises as `ReplayRows.samples` does."""
        fresh = [self.rows.samples(blocks), origins.repeat(self._per_block)]
        pairs = zip(self._held, fresh, strict=False)
        self._held = [joined(pair) for pair in pairs] if self._count else fresh
        if self._is_filling and self._count >= self._pool_size:
            self._shuffled = ShuffleBuffer(self._held, self._random)
            self._held = []

    def take(self) -> tuple[Any, Array] | None:
        """Returns a call's minibatches with each transition's origin, if there are enough."""
        if self._is_filling or self._count < self._per_call:
            return None
        settings = self._settings
        fresh = [each[: self._per_call] for each in self._held]
        self._held = [each[self._per_call :] for each in self._held]
        columns = self._shuffled.exchange(fresh) if self._shuffled else fresh
        samples, origins = (each.reshape(settings.gradient_steps, -1) for each in columns)
        weights = np.ones((settings.gradient_steps, settings.batch_size), np.float32)
        if settings.priority_exponent:
            origins = origins.repeat(self._steps_per_sample, axis=1)
            weights = importance_weights(origins["probability"], settings.importance_exponent)
        return self.rows.minibatches(samples, weights), origins

    @property
    def _count(self) -> int:
        return len(self._held[0]) if self._held else 0

    @property
    def _is_filling(self) -> bool:
        return bool(self._pool_size) and not self._shuffled


class ShuffleBuffer:
    """A shuffle buffer: each row that goes in comes out once, at a random later time.

    A row is one element of each of several arrays.
    """

    def __init__(self, first: Sequence[Array], random: np.random.Generator) -> None:
        self._held = [opaque(each).copy() for each in first]
        self._random = random

    def exchange(self, fresh: Sequence[Array]) -> list[Array]:
        """Returns as many rows as it is given, which is at most as many as it holds."""
        places = self._random.choice(len(self._held[0]), len(fresh[0]), replace=False)
        drawn = []
        for held, given in zip(self._held, fresh, strict=True):
            drawn.append(held.take(places).view(given.dtype))
            held[places] = opaque(given)
        return drawn
