"""Samples replay as fast as its limiter allows, and shuffles it into minibatches."""

import itertools
import logging
import math
import queue
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from distributed.algorithms.datasets import Dataset, Delivery, Supply
from distributed.algorithms.replay.blocks import BLOCKS, BlockFormat
from distributed.algorithms.replay.pacing import UpdatePacing
from distributed.algorithms.replay.priorities import NO_KEY, PriorityUpdater, importance_weights
from distributed.algorithms.replay.saved_replay import SavedReplay, blocks_from_arrays
from distributed.algorithms.replay.settings import ReplaySettings
from distributed.algorithms.replay.shuffle_buffer import ShuffleBuffer
from distributed.algorithms.shared_arrays import aligned_copy
from distributed.envs.spec import Array
from distributed.process.threads import start_thread
from distributed.run.config import Config
from distributed.run.errors import SettingsError
from distributed.transport.connection import Sample
from distributed.transport.weights import Weights

_LARGEST_SHUFFLE_BYTES = 256_000_000
_BLOCKS_IN_FLIGHT = 128
_log = logging.getLogger(__name__)


class Transitions(NamedTuple):
    """Minibatches for one call, with the axes [gradient step, batch], or one of them.

    Attributes:
        observation: By field. An action mask is among them.
        choice: The policy's own form of the action.
        reward: The discounted sum of up to `n_step_returns` rewards.
        discount: Of the value of `next_observation`; 0 where the episode terminated.
        next_observation: What followed the last of those rewards.
        weight: Corrects for priorities; 1 without them.
    """

    observation: dict[str, Any]
    choice: Any
    reward: Any
    discount: Any
    next_observation: dict[str, Any]
    weight: Any


def minibatches_of(rows: Array, form: BlockFormat) -> Transitions:
    """`rows` are transitions, with the axes [gradient step, batch]."""
    before, after = (
        {field.name: aligned_copy(rows[key][:, :, side]) for key, field in form.leaves.items()}
        for side in (0, 1)
    )
    choice, reward, discount = (rows[key].copy() for key in ("choice", "reward", "discount"))
    return Transitions(before, choice, reward, discount, after, np.ones_like(reward))


class ReplayDataset(Dataset):
    """The limiter sets the collectors' pace. Tickets only keep them within the run's budget."""

    uses_tickets = True

    def __init__(self, config: Config, form: BlockFormat, supply: Supply) -> None:
        settings: ReplaySettings = config.algorithm
        self._settings, self._supply, self._format = settings, supply, form
        self._random = np.random.default_rng([config.run.seed, supply.counters.version])
        self._ready: queue.Queue[tuple[Transitions | None, Any]] = queue.Queue(maxsize=1)
        self._saved_replay = None
        if settings.save_replay:
            same_shape = supply.saved.get("shape") == self._block_shape()
            segments = supply.saved["segments"] if same_shape else ()
            self._saved_replay = SavedReplay(supply.folder, settings.buffer_blocks, segments)
            if "shape" in supply.saved and not same_shape:
                _log.warning("The saved replay was made with other settings, and is not used.")
        self._pacing = UpdatePacing(config, supply.saved.get("owed", 0))
        self._priorities = PriorityUpdater(supply.replay) if settings.priority_exponent else None
        self._row = form.transition
        if self._priorities:
            columns = [("transition", form.transition), ("key", "u8"), ("probability", "f4")]
            self._row = np.dtype(columns, align=True)
        self._refill()
        start_thread("replay-sampler", self._prepare_all)

    def next(self, published: Weights, timeout_s: float) -> Delivery:
        supply, tickets = self._supply, self._supply.tickets
        if supply.replay.instance != self._server:
            self._refill()
        counts = len(tickets.outstanding), len(tickets.held())
        for _ in range(self._pacing.tickets_to_issue(supply.counters, *counts)):
            tickets.issue(published)
        try:
            experience, self._keys = self._ready.get(timeout=timeout_s)
        except queue.Empty:
            experience = None
        reports = supply.inbox.take(0)
        for report in reports:
            tickets.redeem(report.ticket)
            if self._saved_replay:
                self._saved_replay.add(blocks_from_arrays(report.arrays))
        tickets.expired()
        self._pacing.record(sum(r.steps for r in reports), experience is not None, timeout_s)
        return Delivery(experience, trained=reports)

    def take_feedback(self, feedback: Any) -> None:
        """`feedback` is each transition's error, with the axes [gradient step, batch]."""
        if not self._priorities:
            return
        if np.shape(feedback) != self._keys.shape:
            raise SettingsError(
                f"{type(self._settings).__name__}.priority_exponent needs an agent whose update "
                f"returns errors of shape {self._keys.shape} as its feedback."
            )
        self._priorities.put(self._keys, feedback)

    @property
    def fill(self) -> float:
        blocks = self._supply.replay.sizes.get(BLOCKS, 0) + len(self._restored)
        return min(1.0, blocks / self._settings.buffer_blocks)

    @property
    def owes_updates(self) -> bool:
        return self._pacing.owes_updates

    def save(self) -> dict[str, Any]:
        saved: dict[str, Any] = {"owed": max(0.0, self._pacing.owed)}
        if self._saved_replay:
            saved |= {"shape": self._block_shape(), "segments": self._saved_replay.save()}
        return saved

    def _block_shape(self) -> list[float]:
        settings = self._settings
        return [settings.block_length, settings.n_step_returns, settings.gamma]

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
        owed = 0 if present >= settings.warm_up_blocks else max(0.0, self._pacing.owed)
        extra = math.ceil(owed / settings.updates_per_step / settings.block_length)
        for _ in range(min(len(older), settings.warm_up_blocks + extra - present)):
            self._writer.put(BLOCKS, older.pop())
        self._restored = older
        warm_up = max(0, settings.warm_up_blocks - present - len(blocks)) * settings.block_length
        self._pacing.owed -= warm_up * settings.updates_per_step
        if blocks:
            _log.info("Restored %d transitions.", len(blocks) * settings.block_length)

    def _prepare_all(self) -> None:
        settings, replay = self._settings, self._supply.replay
        count = settings.gradient_steps * settings.batch_size
        sample = replay.samples_with_keys if self._priorities else replay.samples
        samples = sample(BLOCKS, in_flight=_BLOCKS_IN_FLIGHT)
        shuffled = None
        if settings.pool_size:
            affordable = _LARGEST_SHUFFLE_BYTES // self._row.itemsize
            size = max(count, min(settings.pool_size, affordable))
            shuffled = ShuffleBuffer(self._fetch(samples, size), self._random)
        for fresh in self._batches(samples, count):
            rows = shuffled.exchange(fresh) if shuffled else fresh
            rows = rows.reshape(settings.gradient_steps, -1)
            if self._priorities:
                weight = importance_weights(rows["probability"], settings.importance_exponent)
                experience = minibatches_of(rows["transition"], self._format)._replace(
                    weight=weight
                )
                keys = rows["key"].copy()
            else:
                experience, keys = self._minibatches(rows), None
            self._ready.put((self._supply.prefetch(experience), keys))

    def _minibatches(self, rows: Array) -> Any:
        return minibatches_of(rows, self._format)

    def _batches(self, samples: Iterator[Any], count: int) -> Iterator[Array]:
        left = np.zeros(0, self._row)
        while True:
            fetched = self._fetch(samples, count - len(left))
            if len(left):
                fetched = np.concatenate([left, fetched], dtype=left.dtype)
            yield fetched[:count]
            left = fetched[count:]

    def _fetch(self, samples: Iterator[Any], transitions: int) -> Array:
        length = self._settings.block_length
        sampled = list(itertools.islice(samples, max(0, math.ceil(transitions / length))))
        for place, block in self._restored_draws(len(sampled)):
            sampled[place] = Sample(block, NO_KEY, 1.0, 1) if self._priorities else block
        if not self._priorities:
            return self._format.unpack(sampled)
        rows = np.zeros(len(sampled) * length, self._row)
        rows["transition"] = self._format.unpack([each.content for each in sampled])
        rows["key"] = np.array([each.key for each in sampled], np.uint64).repeat(length)
        rows["probability"] = np.repeat([s.probability * s.table_size for s in sampled], length)
        return rows

    def _restored_draws(self, count: int) -> list[tuple[int, bytes]]:
        """Makes a restored block as likely as the table's average, until new ones displace it."""
        if not (restored := self._restored):
            return []
        in_table = max(self._settings.warm_up_blocks, self._supply.replay.sizes[BLOCKS])
        del restored[: max(0, len(restored) + in_table - self._settings.buffer_blocks)]
        draws = self._random.integers(len(restored) + in_table, size=count)
        return [(place, restored[draws[place]]) for place in np.flatnonzero(draws < len(restored))]
