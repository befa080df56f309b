"""Samples replay as fast as its limiter allows, and shuffles it into minibatches."""

import dataclasses
import itertools
import logging
import math
import queue
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from distributed.algorithms.datasets import Dataset, Delivery, Supply
from distributed.algorithms.replay import saved_replay
from distributed.algorithms.replay.batching import Batcher
from distributed.algorithms.replay.priorities import (
    NO_KEY,
    ORIGIN,
    PrioritizedRestoredBlocks,
    PriorityUpdater,
    RestoredBlocks,
)
from distributed.algorithms.replay.settings import ReplaySettings
from distributed.config.errors import SettingsError
from distributed.config.settings.config import Config
from distributed.config.settings.shared import POLICY
from distributed.envs.spec.fields import Array
from distributed.experience.blocks import BLOCKS
from distributed.experience.messages import FIRST_PRIORITIES, blocks_from_arrays
from distributed.experience.replay_rows import ReplayRows
from distributed.experience.unroll import MalformedUnroll
from distributed.process.threads import start_thread
from distributed.reporting.records.counters import Counters
from distributed.transport.items import Arrays, Weights
from distributed.transport.tables import Sample

_BLOCKS_IN_FLIGHT = 128
_UNROLLS_AHEAD = 32
_MOST_UNROLLS_AHEAD = 4096
_STARVED_S = 2.0
_MALFORMED = (ValueError, TypeError, IndexError, OverflowError)
_log = logging.getLogger(__name__)


class ReplayDataset(Dataset):
    """Delivers minibatches of `rows`. The limiter paces the collectors, within the run's budget.

    Several policies share the replay, so each is sampled in proportion to its steps.
    """

    paces_collectors = True

    def __init__(self, config: Config, rows: Mapping[str, ReplayRows], supply: Supply) -> None:
        settings: ReplaySettings = config.algorithm
        self._settings = settings
        self._supply = supply
        self._random = np.random.default_rng([config.run.seed, supply.counters.version])
        self._batchers = {
            name: Batcher(config.of_policy(name).algorithm, own, self._random)
            for name, own in rows.items()
        }
        self._signature = [number for own in rows.values() for number in own.signature]
        self._ready: queue.Queue[tuple[str, Any, Array]] = queue.Queue(maxsize=1)
        self._saved_replay: saved_replay.SavedReplay | None = None
        self._saved_priorities: saved_replay.SavedPriorities | None = None
        if settings.save_replay:
            self._open_saved_replay(supply.saved, supply.folder)
        self._pacing = UpdatePacing(config, supply.saved.get("owed", 0))
        self._priorities = None
        if settings.priority_exponent:
            self._priorities = PriorityUpdater(settings, self._send_priorities)
        self._draws = 0
        self._digests: dict[int, int] = {}
        self._writer = supply.replay.writer()
        self._refill()
        start_thread("replay-sampler", self._prepare_all)

    def next(self, published: Weights, timeout_s: float) -> Delivery:
        supply = self._supply
        if supply.replay.instance != self._server:
            self._refill()
        unrolls = self._pacing.unrolls_left(supply.counters)
        supply.inbox.request(published, unrolls, self._pacing.unrolls_ahead)
        try:
            policy, experience, self._origins = self._ready.get(timeout=timeout_s)
            sampled = self._batchers[policy].steps_per_call
        except queue.Empty:
            policy, experience, sampled = POLICY, None, 0
        messages = supply.inbox.take(0)
        for message in messages:
            try:
                self._save_blocks(message.arrays)
            except MalformedUnroll as flaw:  # Its blocks are in the replay, so its steps count.
                supply.inbox.reject(dataclasses.replace(message, steps=0), flaw)
        self._pacing.record([each.steps for each in messages], sampled, timeout_s)
        return Delivery(experience, trained=messages, policy=policy)

    def take_feedback(self, feedback: Any) -> None:
        """Takes each transition's error, with the axes [gradient step, batch], for priorities."""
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
            saved |= {"shape": self._signature, "segments": self._saved_replay.save()}
        if self._saved_priorities:
            saved["priorities"] = self._saved_priorities.save()
        return saved

    def commit(self) -> None:
        if self._saved_replay:
            self._saved_replay.commit()
        if self._saved_priorities:
            self._saved_priorities.commit()

    def _open_saved_replay(self, saved: Mapping[str, Any], folder: Path) -> None:
        if saved.get("shape") != self._signature:
            if saved_replay.missing_files(saved, folder) != saved_replay.saved_files(saved):
                raise SettingsError(
                    "Cannot resume, because the saved replay was made for another form of "
                    f"transition. To go on with an empty replay, move {folder} away."
                )
            saved = {}
        capacity = self._settings.buffer_blocks
        self._saved_replay = saved_replay.SavedReplay(folder, capacity, saved.get("segments", ()))
        if self._settings.priority_exponent:
            self._saved_priorities = saved_replay.SavedPriorities(
                folder, capacity, saved.get("priorities")
            )

    def _refill(self) -> None:
        """Fills a new server's warm-up from the saved replay, and keeps the older blocks here.

        The limiter would let more in only after each had been sampled its due number of times.
        """
        settings = self._settings
        replay = self._supply.replay
        self._server = replay.instance
        present = replay.sizes[BLOCKS]
        blocks = self._saved_replay.load() if self._saved_replay else []
        if self._saved_priorities:
            self._saved_priorities.keep_only(saved_replay.digests_of(blocks))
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
        settings = self._settings
        kept = len(blocks) - inserted
        priorities = np.ones(len(blocks))
        held = blocks[:kept], settings.buffer_blocks, self._random
        if self._saved_priorities:
            digests = saved_replay.digests_of(blocks)
            priorities = self._saved_priorities.of(digests)
            self._restored: Any = PrioritizedRestoredBlocks(
                *held, digests[:kept], priorities[:kept], settings.priority_exponent
            )
        else:
            self._restored = RestoredBlocks(*held)
        self._writer.take_unconfirmed()  # Of an earlier refill, for a server that has gone.
        # Not flushed: these inserts may have to wait for samples that wait for `next`.
        for block, priority in zip(blocks[kept:], priorities[kept:].tolist(), strict=True):
            self._writer.put(BLOCKS, block, priority)

    def _save_blocks(self, arrays: Arrays) -> None:
        if self._saved_replay:
            try:
                blocks = blocks_from_arrays(arrays)
            except (KeyError, TypeError, ValueError) as error:
                raise MalformedUnroll(f"its copy for saving cannot be read ({error!r})") from None
            self._saved_replay.add(blocks)
            if self._saved_priorities:
                self._saved_priorities.add(
                    saved_replay.digests_of(blocks), arrays.get(FIRST_PRIORITIES)
                )

    def _send_priorities(self, origins: Array, priorities: Array) -> None:
        if self._saved_priorities:
            self._saved_priorities.update(origins["digest"], priorities)
            self._restored.update(origins["digest"], priorities)
        by_key = dict(zip(origins["key"].tolist(), priorities.tolist(), strict=True))
        by_key.pop(NO_KEY, None)
        self._supply.replay.update_priorities(BLOCKS, by_key)

    def _prepare_all(self) -> None:
        """Builds each call's minibatches ahead, on a thread of its own."""
        replay = self._supply.replay
        read = replay.samples_with_keys if self._priorities else replay.samples
        per_call = max(each.steps_per_call for each in self._batchers.values())
        in_flight = max(_BLOCKS_IN_FLIGHT, per_call // self._settings.block_length)
        samples = read(BLOCKS, in_flight=in_flight)
        while True:
            count = max(each.blocks_wanted for each in self._batchers.values())
            sampled = list(itertools.islice(samples, count))
            if len(sampled) < count:  # The connection has been closed.
                return
            self._hand_out(*self._blocks_and_origins(sampled))
            for name, batcher in self._batchers.items():
                while taken := batcher.take():
                    experience, origins = taken
                    self._ready.put((name, self._supply.prefetch(experience), origins))

    def _hand_out(self, blocks: list[bytes], origins: Array) -> None:
        """Gives each policy the blocks that have its heading."""
        if len(self._batchers) == 1:
            self._add(next(iter(self._batchers.values())), blocks, origins)
            return
        for batcher in self._batchers.values():
            heading = batcher.rows.format.heading
            own = [place for place, block in enumerate(blocks) if block.startswith(heading)]
            self._add(batcher, [blocks[place] for place in own], origins[own])

    def _add(self, batcher: Batcher, blocks: list[bytes], origins: Array) -> None:
        try:
            batcher.add(blocks, origins)
        except _MALFORMED:
            sound = [place for place, block in enumerate(blocks) if self._is_sound(batcher, block)]
            batcher.add([blocks[place] for place in sound], origins[sound])

    def _is_sound(self, batcher: Batcher, block: bytes) -> bool:
        try:
            batcher.rows.samples([block])
        except _MALFORMED:
            self._supply.replay.shards[0].refuse(BLOCKS, "it is no block of this run's form")
            return False
        return True

    def _blocks_and_origins(self, sampled: list[Any]) -> tuple[list[bytes], Array]:
        """Mixes in the saved replay. Only priorities need the origins."""
        if not self._priorities:
            if self._restored:
                in_table = max(self._settings.warm_up_blocks, self._supply.replay.sizes[BLOCKS])
                self._restored.mix_into(sampled, in_table)
            return sampled, np.zeros(len(sampled), np.uint8)
        if self._restored:
            sampled = self._restored.mixed(sampled)
        blocks = [each.content for each in sampled]
        origins = np.zeros(len(sampled), ORIGIN)
        origins["draw"] = self._draws + np.arange(len(sampled))
        self._draws += len(sampled)
        origins["key"] = np.array([each.key for each in sampled], np.uint64)
        origins["probability"] = [each.probability * each.table_size for each in sampled]
        if self._saved_priorities:
            origins["digest"] = list(map(self._digest_of, sampled))
        return blocks, origins

    def _digest_of(self, sample: Sample) -> int:
        """Remembers digests by key, since a block is sampled many times and hashing is slow."""
        if sample.key == NO_KEY or sample.key not in self._digests:
            if len(self._digests) > 2 * self._settings.buffer_blocks:
                self._digests.clear()
            self._digests[sample.key] = saved_replay.digests_of([sample.content])[0]
        return self._digests[sample.key]


class UpdatePacing:
    """Ends the run on time, while Reverb's limiter holds the ratio. It has no I/O.

    Attributes:
        owed: Gradient steps that are due. It is negative during the warm-up.
        unrolls_ahead: How many may be requested before a collector is free to make them.
    """

    def __init__(self, config: Config, owed: float) -> None:
        self.owed = owed
        self._settings: ReplaySettings = config.algorithm
        self._budget = config.run.total_timesteps
        self._unroll_steps = config.unroll_steps
        steps_per_call = self._settings.gradient_steps / self._settings.updates_per_step
        per_call = math.ceil(steps_per_call / config.unroll_steps)
        self.unrolls_ahead = min(_UNROLLS_AHEAD + 2 * per_call, _MOST_UNROLLS_AHEAD)
        if config.collection.whole_episodes:  # Each may be far longer than the budget has left.
            self.unrolls_ahead = 1
        self._starved_s = 0.0

    @property
    def owes_updates(self) -> bool:
        return self.owed > self._settings.gradient_steps / 2

    def record(self, unrolls: Sequence[int], sampled: int, waited_s: float) -> None:
        """Notes one wait, in which unrolls of these sizes and so many sampled steps arrived."""
        self._unroll_steps = max([self._unroll_steps, *unrolls])
        self.owed += sum(unrolls) * self._settings.updates_per_step
        self.owed -= sampled / self._settings.batch_size
        self._starved_s = 0.0 if any(unrolls) or sampled else self._starved_s + waited_s

    def unrolls_left(self, counters: Counters) -> int:
        unrolls = math.ceil((self._budget - counters.env_steps) / self._unroll_steps)
        if unrolls <= 0 and self._starved_s > _STARVED_S:
            # The rest is owed for steps in unfinished blocks, or on a server that was lost.
            self.owed = self._starved_s = 0.0
            return 0 if counters.updates else 1
        return unrolls
