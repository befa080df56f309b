"""Schedules evaluations, and stops the run early if their scores call for it."""

import logging
import queue
import time
from collections.abc import Callable
from typing import Any

from distributed.collection.exported import GREEDY
from distributed.coordination.lease import Lease
from distributed.coordination.member_registry import MemberRegistry
from distributed.coordination.messages import SILENT_S, Score, Snapshot
from distributed.reporting.records.counters import Every
from distributed.roles.learner.learner import Learner
from distributed.transport.connection import Connection
from distributed.transport.tables import SCORES, SNAPSHOTS

_log = logging.getLogger(__name__)


class EvalScheduler:
    """Offers snapshots and takes their scores. It waits only for the final one.

    Attributes:
        skipped: Snapshots that a newer one replaced before they were scored.
        says_stop: The scores call for an early stop.
    """

    def __init__(self, learner: Learner, variables: Connection) -> None:
        self.skipped = 0
        self.says_stop = False
        self._learner = learner
        self._settings = learner.config.evaluation
        self._metrics = learner.metrics
        self._due = Every(self._settings.freq, self._metrics.counters.env_steps)
        self._writer = variables.writer()
        self._arrived: queue.Queue[Score] = queue.Queue()
        self._generation = ""
        self._offered = self._scored = self._since_best = 0
        self._last: Score | None = None
        variables.subscribe(SCORES, self._arrived.put, Score.unpacked)

    @property
    def acting(self) -> dict[str, Any]:
        """What the newest score found about how to act; before the first, what is set."""
        return self._last.acting if self._last else {GREEDY: self._settings.greedy is not False}

    def offer_if_due(self) -> None:
        if self._due.due(self._metrics.counters.env_steps) and self._writer.flush(0.001, but=1):
            self.offer(self.snapshot(final=False))

    def snapshot(self, *, final: bool) -> Snapshot:
        """Returns the learner's newest policy, under the next number."""
        learner = self._learner
        self._offered += 1
        self._generation = learner.weights.generation
        return Snapshot(
            self._generation,
            self._offered,
            self._metrics.counters.env_steps,
            final,
            learner.flat_weights,
            learner.pool.members,
            dict(self._metrics.ratings),
            learner.config.self_play.is_competitive,
            self._metrics.longest_episode,
            learner.checkpointer.copy_variables(),
        )

    def take_scores(self) -> None:
        while not self._arrived.empty():
            self.accept(self._arrived.get())

    def accept(self, score: Score) -> None:
        if score.generation != self._generation or score.number <= self._scored:
            return
        self.skipped += score.number - self._scored - 1
        self._scored = score.number
        self._last = score
        # Scores are on the last level, so they may stand still until the run gets there.
        is_excused = score.is_improvement or self._metrics.curriculum.has_levels_left
        self._since_best = 0 if is_excused else self._since_best + 1
        self._metrics.record_score(score)
        _log.info("The policy at %d steps scores %.6g.", score.env_steps, score.value)
        target = self._settings.stop_at_return
        patience = self._settings.patience
        # One lucky set of episodes would end the run with a policy that is not there yet.
        self.says_stop |= target is not None and min(score.value, score.selection_value) >= target
        self.says_stop |= patience is not None and self._since_best >= patience

    def offer(self, snapshot: Snapshot) -> None:
        self._writer.put(SNAPSHOTS, snapshot.packed())

    def await_score(
        self, snapshot: Snapshot, lease: Lease, registry: MemberRegistry, check: Callable[[], None]
    ) -> Score | None:
        """Returns the score of an offered snapshot, or None once there is no evaluator.

        The wait is bounded by the evaluator's own deadlines, and by its heartbeat.
        """
        busy_at = time.monotonic()
        while self._scored < snapshot.number:
            check()
            heartbeat = registry.live("evaluator").get(lease.state.evaluator or "")
            if heartbeat is None:
                return None
            if heartbeat.holding is not None:
                busy_at = time.monotonic()
            elif time.monotonic() - busy_at > SILENT_S:  # A server lost it, or its score.
                self.offer(snapshot)
                busy_at = time.monotonic()
            time.sleep(0.02)
            self.take_scores()
        return self._last
