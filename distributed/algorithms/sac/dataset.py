"""Samples uniform replay as fast as its limiter allows, and mixes it into minibatches."""

import itertools
import logging
import math
import queue
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from distributed.algorithms.datasets import Dataset, Delivery, Supply
from distributed.algorithms.sac.archive import Archive, blocks_from_arrays
from distributed.algorithms.sac.blocks import BLOCKS, BlockFormat
from distributed.algorithms.sac.pool import Pool
from distributed.envs.spec import Array, EnvSpec
from distributed.run.config import Config
from distributed.run.sac_settings import SAC
from distributed.transport.weights import Weights

_LARGEST_POOL_BYTES = 256_000_000
_BLOCKS_IN_FLIGHT = 128
_log = logging.getLogger(__name__)


class Transitions(NamedTuple):
    """Minibatches for one call, with the axes [gradient step, batch], or one of them."""

    observation: dict[str, Any]
    choice: Any
    reward: Any
    discount: Any
    next_observation: dict[str, Any]


def minibatches_of(rows: Array, form: BlockFormat) -> Transitions:
    """`rows` are transitions, with the axes [gradient step, batch]."""
    before, after = (
        {field.name: rows[key][:, :, side].copy() for key, field in form.leaves.items()}
        for side in (0, 1)
    )
    choice, reward, discount = (rows[key].copy() for key in ("choice", "reward", "discount"))
    return Transitions(before, choice, reward, discount, after)


class ReplayDataset(Dataset):
    def __init__(self, config: Config, spec: EnvSpec, supply: Supply) -> None:
        settings: SAC = config.algorithm
        self._settings, self._supply = settings, supply
        self._format = BlockFormat(spec, settings.block_length)
        self._random = np.random.default_rng([config.run.seed, supply.counters.version])
        self._ready: queue.Queue[Transitions | Exception] = queue.Queue(maxsize=1)
        self._archive = None
        self._restored: list[bytes] = []
        loaded: list[bytes] = []
        if settings.save_replay:
            same_shape = supply.saved.get("shape") == self._block_shape()
            segments = supply.saved["segments"] if same_shape else ()
            self._archive = Archive(supply.folder, settings.buffer_blocks, segments)
            self._restore(loaded := self._archive.load())
            if "shape" in supply.saved and not same_shape:
                _log.warning("The saved replay was made with other settings, and is not used.")
        self._budget = config.run.total_timesteps
        held = supply.replay.sizes[BLOCKS] + len(loaded)
        warm_up = max(0, settings.warm_up_blocks - held) * settings.block_length
        self._owed: float = supply.saved.get("owed", 0) - warm_up * settings.updates_per_step
        threading.Thread(target=self._prepare_all, daemon=True).start()

    def next(self, published: Weights, timeout_s: float) -> Delivery:
        try:
            experience = self._ready.get(timeout=timeout_s)
        except queue.Empty:
            experience = None
        if isinstance(experience, Exception):
            raise experience
        if experience is not None:
            self._owed -= self._settings.gradient_steps
        is_spent = self._supply.counters.env_steps >= self._budget
        reports = [] if is_spent else self._supply.inbox.take(0)
        for report in reports:
            self._owed += report.steps * self._settings.updates_per_step
            if self._archive:
                self._archive.add(blocks_from_arrays(report.arrays))
        return Delivery(experience, trained=reports)

    @property
    def fill(self) -> float:
        blocks = self._supply.replay.sizes.get(BLOCKS, 0) + len(self._restored)
        return min(1.0, blocks / self._settings.buffer_blocks)

    @property
    def owes_updates(self) -> bool:
        return self._owed > self._settings.gradient_steps / 2

    def save(self) -> dict[str, Any]:
        saved: dict[str, Any] = {"owed": max(0.0, self._owed)}
        if self._archive:
            saved |= {"shape": self._block_shape(), "segments": self._archive.save()}
        return saved

    def _block_shape(self) -> list[float]:
        settings = self._settings
        return [settings.block_length, settings.n_step_returns, settings.gamma]

    def _restore(self, blocks: list[bytes]) -> None:
        """Fills the table's warm-up, and keeps the older blocks here.

        The limiter would let more in only after each had been sampled its due number of times.
        """
        present = self._supply.replay.sizes[BLOCKS]
        older = blocks[: max(0, len(blocks) - present)]
        writer = self._supply.replay.writer()
        for _ in range(min(len(older), self._settings.warm_up_blocks - present)):
            writer.put(BLOCKS, older.pop())
        while not writer.flush(0.2):
            self._supply.replay.check()
        self._restored = older
        if blocks:
            _log.info("Restored %d transitions.", len(blocks) * self._settings.block_length)

    def _prepare_all(self) -> None:
        settings = self._settings
        count = settings.gradient_steps * settings.batch_size
        affordable = _LARGEST_POOL_BYTES // self._format.transition.itemsize
        try:
            blocks = self._supply.replay.samples(BLOCKS, in_flight=_BLOCKS_IN_FLIGHT)
            pool = None
            if settings.pool_size:
                size = max(count, min(settings.pool_size, affordable))
                pool = Pool(self._fetch(blocks, size), self._random)
            for fresh in self._portions(blocks, count):
                mixed = pool.exchange(fresh) if pool else fresh
                rows = mixed.reshape(settings.gradient_steps, -1)
                self._ready.put(self._supply.prefetch(minibatches_of(rows, self._format)))
        except Exception as error:
            self._ready.put(error)

    def _portions(self, blocks: Iterator[bytes], count: int) -> Iterator[Array]:
        left = np.zeros(0, self._format.transition)
        while True:
            fetched = self._fetch(blocks, count - len(left))
            if len(left):
                fetched = np.concatenate([left, fetched], dtype=left.dtype)
            yield fetched[:count]
            left = fetched[count:]

    def _fetch(self, blocks: Iterator[bytes], transitions: int) -> Array:
        count = max(0, math.ceil(transitions / self._settings.block_length))
        sampled = list(itertools.islice(blocks, count))
        if self._restored:
            # Each restored block is as likely as one in the table, until new ones displace it.
            in_table = max(self._settings.warm_up_blocks, self._supply.replay.sizes[BLOCKS])
            displaced = len(self._restored) + in_table - self._settings.buffer_blocks
            del self._restored[: max(0, displaced)]
            draws = self._random.integers(len(self._restored) + in_table, size=count)
            for place in np.flatnonzero(draws < len(self._restored)):
                sampled[place] = self._restored[draws[place]]
        return self._format.unpack(sampled)
