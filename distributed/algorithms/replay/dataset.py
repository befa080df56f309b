"""Samples uniform replay as fast as its limiter allows, and mixes it into minibatches."""

import itertools
import logging
import math
import queue
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from distributed.algorithms.datasets import Dataset, Delivery, Supply
from distributed.algorithms.replay.blocks import BLOCKS, BlockFormat
from distributed.algorithms.replay.saved_replay import SavedReplay, blocks_from_arrays
from distributed.algorithms.replay.shuffle_buffer import ShuffleBuffer
from distributed.algorithms.sac.settings import SAC
from distributed.algorithms.shared_arrays import aligned_copy
from distributed.envs.spec import Array, EnvSpec
from distributed.process.threads import start_thread
from distributed.run.config import Config
from distributed.transport.weights import Weights

_LARGEST_POOL_BYTES = 256_000_000
_BLOCKS_IN_FLIGHT = 128
_SPARE_TICKETS, _MOST_SPARE_TICKETS = 32, 4096
_STARVED_S = 2.0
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
        {field.name: aligned_copy(rows[key][:, :, side]) for key, field in form.leaves.items()}
        for side in (0, 1)
    )
    choice, reward, discount = (rows[key].copy() for key in ("choice", "reward", "discount"))
    return Transitions(before, choice, reward, discount, after)


class ReplayDataset(Dataset):
    """The limiter sets the collectors' pace. Tickets only keep them within the run's budget."""

    uses_tickets = True

    def __init__(self, config: Config, spec: EnvSpec, supply: Supply) -> None:
        settings: SAC = config.algorithm
        self._settings, self._supply = settings, supply
        self._format = BlockFormat(spec, settings.block_length)
        self._random = np.random.default_rng([config.run.seed, supply.counters.version])
        self._ready: queue.Queue[Transitions | Exception] = queue.Queue(maxsize=1)
        self._saved_replay = None
        if settings.save_replay:
            same_shape = supply.saved.get("shape") == self._block_shape()
            segments = supply.saved["segments"] if same_shape else ()
            self._saved_replay = SavedReplay(supply.folder, settings.buffer_blocks, segments)
            if "shape" in supply.saved and not same_shape:
                _log.warning("The saved replay was made with other settings, and is not used.")
        self._budget, self._unroll_steps = config.run.total_timesteps, config.unroll_steps
        per_call = settings.gradient_steps / settings.updates_per_step / config.unroll_steps
        self._spare_tickets = min(_SPARE_TICKETS + 2 * math.ceil(per_call), _MOST_SPARE_TICKETS)
        self._owed: float = supply.saved.get("owed", 0)
        self._starved_s = 0.0
        self._refill()
        start_thread("replay-sampler", self._prepare_all)

    def next(self, published: Weights, timeout_s: float) -> Delivery:
        supply = self._supply
        if supply.replay.instance != self._server:
            self._refill()
        self._grant(published)
        try:
            experience = self._ready.get(timeout=timeout_s)
        except queue.Empty:
            experience = None
        if isinstance(experience, Exception):
            raise experience
        if experience is not None:
            self._owed -= self._settings.gradient_steps
        reports = supply.inbox.take(0)
        for report in reports:
            supply.tickets.redeem(report.ticket)
            self._owed += report.steps * self._settings.updates_per_step
            if self._saved_replay:
                self._saved_replay.add(blocks_from_arrays(report.arrays))
        supply.tickets.expired()
        self._starved_s = self._starved_s + timeout_s if experience is None and not reports else 0.0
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
        if self._saved_replay:
            saved |= {"shape": self._block_shape(), "segments": self._saved_replay.save()}
        return saved

    def _block_shape(self) -> list[float]:
        settings = self._settings
        return [settings.block_length, settings.n_step_returns, settings.gamma]

    def _grant(self, published: Weights) -> None:
        tickets, counters = self._supply.tickets, self._supply.counters
        unrolls = math.ceil((self._budget - counters.env_steps) / self._unroll_steps)
        if unrolls <= 0 and self._starved_s > _STARVED_S:
            # The rest is owed for steps in unfinished blocks, or on a server that was lost.
            self._owed = self._starved_s = 0.0
            unrolls = 0 if counters.updates else 1
        wanted = min(unrolls, len(tickets.held()) + self._spare_tickets)
        for _ in range(min(wanted - len(tickets.outstanding), _SPARE_TICKETS)):
            tickets.issue(published)

    def _refill(self) -> None:
        """Fills a new server's warm-up from the saved replay, and keeps the older blocks here.

        The limiter would let more in only after each had been sampled its due number of times.
        """
        settings, replay = self._settings, self._supply.replay
        self._server, present = replay.instance, replay.sizes[BLOCKS]
        blocks = self._saved_replay.load() if self._saved_replay else []
        older = blocks[: max(0, len(blocks) - present)]
        # Kept and not flushed: these inserts may have to wait for samples that wait for `next`.
        self._writer = replay.writer()
        # The new limiter must also allow the updates that were still owed.
        owed = 0 if present >= settings.warm_up_blocks else max(0.0, self._owed)
        extra = math.ceil(owed / settings.updates_per_step / settings.block_length)
        for _ in range(min(len(older), settings.warm_up_blocks + extra - present)):
            self._writer.put(BLOCKS, older.pop())
        self._restored = older
        warm_up = max(0, settings.warm_up_blocks - present - len(blocks)) * settings.block_length
        self._owed -= warm_up * settings.updates_per_step
        if blocks:
            _log.info("Restored %d transitions.", len(blocks) * settings.block_length)

    def _prepare_all(self) -> None:
        settings = self._settings
        count = settings.gradient_steps * settings.batch_size
        affordable = _LARGEST_POOL_BYTES // self._format.transition.itemsize
        try:
            blocks = self._supply.replay.samples(BLOCKS, in_flight=_BLOCKS_IN_FLIGHT)
            pool = None
            if settings.pool_size:
                size = max(count, min(settings.pool_size, affordable))
                pool = ShuffleBuffer(self._fetch(blocks, size), self._random)
            for fresh in self._batches(blocks, count):
                mixed = pool.exchange(fresh) if pool else fresh
                rows = mixed.reshape(settings.gradient_steps, -1)
                self._ready.put(self._supply.prefetch(minibatches_of(rows, self._format)))
        except Exception as error:
            self._ready.put(error)

    def _batches(self, blocks: Iterator[bytes], count: int) -> Iterator[Array]:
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
        if restored := self._restored:
            # Each restored block is as likely as one in the table, until new ones displace it.
            in_table = max(self._settings.warm_up_blocks, self._supply.replay.sizes[BLOCKS])
            displaced = len(restored) + in_table - self._settings.buffer_blocks
            del restored[: max(0, displaced)]
            draws = self._random.integers(len(restored) + in_table, size=count)
            for place in np.flatnonzero(draws < len(restored)):
                sampled[place] = restored[draws[place]]
        return self._format.unpack(sampled)
