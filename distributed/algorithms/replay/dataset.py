"""Samples replay as fast as its limiter allows, and shuffles it into minibatches."""

import dataclasses
import itertools
import logging
import math
import queue
from collections.abc import Iterator
from typing import Any

import numpy as np

from distributed.algorithms.datasets import Dataset, Delivery, Supply
from distributed.algorithms.replay.blocks import BLOCKS, BlockFormat
from distributed.algorithms.replay.blocks import Transitions as Transitions
from distributed.algorithms.replay.pacing import UpdatePacing
from distributed.algorithms.replay.priorities import (
    NO_KEY,
    ORIGIN,
    PriorityUpdater,
    importance_weights,
)
from distributed.algorithms.replay.restored_blocks import PrioritizedRestoredBlocks, RestoredBlocks
from distributed.algorithms.replay.saved_priorities import SavedPriorities, digests_of
from distributed.algorithms.replay.saved_replay import (
    SavedReplay,
    blocks_from_arrays,
    missing_files,
    saved_files,
)
from distributed.algorithms.replay.settings import ReplaySettings
from distributed.algorithms.replay.shuffle_buffer import ShuffleBuffer, joined
from distributed.envs.spec import Array
from distributed.process.threads import start_thread
from distributed.run.config import Config
from distributed.run.errors import SettingsError
from distributed.transport.inbox import MalformedUnroll
from distributed.transport.items import Arrays
from distributed.transport.weights import Weights

FIRST_PRIORITIES = "priorities"
"""Among the arrays of an unroll's report, beside the blocks to be saved."""
_LARGEST_SHUFFLE_BYTES = 256_000_000
_BLOCKS_IN_FLIGHT = 128
_log = logging.getLogger(__name__)


def minibatches_of(rows: Array, form: BlockFormat) -> Any:
    """`rows` are transitions, with the axes [gradient step, batch]."""
    return form.minibatches(rows)


class ReplayDataset(Dataset):
    """The limiter sets the collectors' pace. Tickets only keep them within the run's budget."""

    uses_tickets = True

    def __init__(self, config: Config, form: BlockFormat, supply: Supply) -> None:
        settings: ReplaySettings = config.algorithm
        self._settings, self._supply, self._format = settings, supply, form
        self._random = np.random.default_rng([config.run.seed, supply.counters.version])
        self._ready: queue.Queue[tuple[Any, Array]] = queue.Queue(maxsize=1)
        self._saved_replay = self._saved_priorities = None
        if settings.save_replay:
            same_shape = supply.saved.get("shape") == self._block_shape()
            segments = supply.saved["segments"] if same_shape else ()
            self._saved_replay = SavedReplay(supply.folder, settings.buffer_blocks, segments)
            is_gone = missing_files(supply.saved, supply.folder) == saved_files(supply.saved)
            if not (same_shape or is_gone):
                raise SettingsError(
                    "Cannot resume, because the saved replay was made for another form of "
                    f"transition. To go on with an empty replay, move {supply.folder} away."
                )
            if settings.priority_exponent:
                name = supply.saved.get("priorities") if same_shape else None
                self._saved_priorities = SavedPriorities(
                    supply.folder, settings.buffer_blocks, name
                )
        self._pacing = UpdatePacing(config, supply.saved.get("owed", 0))
        self._priorities, self._draws = None, 0
        if settings.priority_exponent:
            self._priorities = PriorityUpdater(settings, self._send_priorities)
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
            experience, self._origins = self._ready.get(timeout=timeout_s)
        except queue.Empty:
            experience = None
        reports = supply.inbox.take(0)
        for report in reports:
            tickets.redeem(report.ticket)
            try:
                self._keep(report.arrays)
            except MalformedUnroll as flaw:  # Its blocks are in the replay, so its steps count.
                supply.inbox.reject(dataclasses.replace(report, steps=0), flaw)
        tickets.expired()
        self._pacing.record(sum(r.steps for r in reports), experience is not None, timeout_s)
        return Delivery(experience, trained=reports)

    def take_feedback(self, feedback: Any) -> None:
        """`feedback` is each transition's error, with the axes [gradient step, batch]."""
        if not self._priorities:
            return
        if np.shape(feedback) != self._origins.shape:
            raise SettingsError(
                f"{type(self._settings).__name__}.priority_exponent needs an agent whose update "
                f"returns errors of shape {self._origins.shape} as its feedback."
            )
        self._priorities.put(self._origins, feedback)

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
        if self._saved_priorities:
            saved["priorities"] = self._saved_priorities.save()
        return saved

    def commit(self) -> None:
        if self._saved_replay:
            self._saved_replay.commit()
        if self._saved_priorities:
            self._saved_priorities.commit()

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
        if self._saved_priorities:
            self._saved_priorities.keep_only(digests_of(blocks))
        older = blocks[: max(0, len(blocks) - present)]
        # The new limiter must also allow the updates that were still owed.
        owed = 0 if present >= settings.warm_up_blocks else max(0.0, self._pacing.owed)
        extra = math.ceil(owed / settings.updates_per_step / settings.block_length)
        self._restore(older, max(0, min(len(older), settings.warm_up_blocks + extra - present)))
        warm_up = max(0, settings.warm_up_blocks - present - len(blocks)) * settings.block_length
        self._pacing.owed -= warm_up * settings.updates_per_step
        if blocks:
            _log.info("Restored %d transitions.", len(blocks) * settings.block_length)

    def _restore(self, blocks: list[bytes], inserted: int) -> None:
        """Inserts the newest of the blocks, and keeps the others here."""
        settings, kept = self._settings, len(blocks) - inserted
        priorities = np.ones(len(blocks))
        held = blocks[:kept], settings.buffer_blocks, self._random
        if self._saved_priorities:
            digests = digests_of(blocks)
            priorities = self._saved_priorities.of(digests)
            self._restored: Any = PrioritizedRestoredBlocks(
                *held, digests[:kept], priorities[:kept], settings.priority_exponent
            )
        else:
            self._restored = RestoredBlocks(*held)
        # Kept and not flushed: these inserts may have to wait for samples that wait for `next`.
        self._writer = self._supply.replay.writer()
        for block, priority in zip(blocks[kept:], priorities[kept:].tolist(), strict=True):
            self._writer.put(BLOCKS, block, priority)

    def _keep(self, arrays: Arrays) -> None:
        if self._saved_replay:
            try:
                blocks = blocks_from_arrays(arrays)
            except (KeyError, TypeError, ValueError) as error:
                raise MalformedUnroll(f"its copy for saving cannot be read ({error!r})") from None
            self._saved_replay.add(blocks)
            if self._saved_priorities:
                self._saved_priorities.add(digests_of(blocks), arrays.get(FIRST_PRIORITIES))

    def _send_priorities(self, origins: Array, priorities: Array) -> None:
        if self._saved_priorities:
            self._saved_priorities.update(origins["digest"], priorities)
            self._restored.update(origins["digest"], priorities)
        by_key = dict(zip(origins["key"].tolist(), priorities.tolist(), strict=True))
        by_key.pop(NO_KEY, None)
        self._supply.replay.update_priorities(BLOCKS, by_key)

    def _prepare_all(self) -> None:
        settings, replay = self._settings, self._supply.replay
        per_row = settings.block_length // self._format.rows_per_block
        count = settings.gradient_steps * settings.batch_size // per_row
        sample = replay.samples_with_keys if self._priorities else replay.samples
        samples = sample(BLOCKS, in_flight=_BLOCKS_IN_FLIGHT)
        shuffled = None
        if settings.pool_size:
            affordable = _LARGEST_SHUFFLE_BYTES // self._format.transition.itemsize
            size = max(count, min(settings.pool_size // per_row, affordable))
            shuffled = ShuffleBuffer(self._fetch(samples, size), self._random)
        for fresh in self._batches(samples, count):
            columns = shuffled.exchange(fresh) if shuffled else fresh
            rows, origins = (each.reshape(settings.gradient_steps, -1) for each in columns)
            experience = self._format.minibatches(rows)
            if self._priorities:
                origins = origins.repeat(per_row, axis=1)
                weight = importance_weights(origins["probability"], settings.importance_exponent)
                experience = experience._replace(weight=weight.reshape(experience.weight.shape))
            self._ready.put((self._supply.prefetch(experience), origins))

    def _batches(self, samples: Iterator[Any], count: int) -> Iterator[list[Array]]:
        left = self._fetch(samples, 0)
        while True:
            fetched = self._fetch(samples, count - len(left[0]))
            if len(left[0]):
                fetched = [joined(pair) for pair in zip(left, fetched, strict=True)]
            yield [each[:count] for each in fetched]
            left = [each[count:] for each in fetched]

    def _fetch(self, samples: Iterator[Any], rows: int) -> list[Array]:
        """Returns whole blocks' rows, and their origins, which only priorities need."""
        length = self._format.rows_per_block
        sampled = list(itertools.islice(samples, max(0, math.ceil(rows / length))))
        if not self._priorities:
            if self._restored:
                in_table = max(self._settings.warm_up_blocks, self._supply.replay.sizes[BLOCKS])
                self._restored.mix_into(sampled, in_table)
            return [self._format.unpack(sampled), np.zeros(len(sampled) * length, np.uint8)]
        if self._restored:
            sampled = self._restored.mixed(sampled)
        blocks, origins = [each.content for each in sampled], np.zeros(len(sampled), ORIGIN)
        origins["draw"] = self._draws + np.arange(len(sampled))
        self._draws += len(sampled)
        origins["key"] = np.array([each.key for each in sampled], np.uint64)
        origins["probability"] = [each.probability * each.table_size for each in sampled]
        if self._saved_priorities:
            origins["digest"] = digests_of(blocks)
        return [self._format.unpack(blocks), origins.repeat(length)]
