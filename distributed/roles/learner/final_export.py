"""Exports and scores the final policy, and rehearses both early so that they cannot fail late."""

import logging
from collections.abc import Callable

from distributed.coordination.learner_heartbeat import LearnerHeartbeat
from distributed.policy.export.team import RunExporter
from distributed.process.deadlines import Watchdog
from distributed.process.resources import release_memory
from distributed.reporting.plots.style import preload_plotting
from distributed.roles.evaluator.scorer import Scorer
from distributed.roles.learner.eval_scheduler import EvalScheduler
from distributed.roles.learner.learner import Learner

_log = logging.getLogger(__name__)


class FinalExport:
    """Exports the final policy. `poll` runs in every wait, and ends the work by raising."""

    def __init__(
        self, exporter: RunExporter, learner: Learner, watchdog: Watchdog, poll: Callable[[], None]
    ) -> None:
        self.is_rehearsed = False
        self._exporter = exporter
        self._learner = learner
        self._disk_lease = learner.disk_lease
        self._watchdog, self._poll = watchdog, poll

    def rehearse(self) -> None:
        self.is_rehearsed = True
        with self._scorer() as scorer:
            scorer.rehearse(self._learner.flat_weights, self._learner.team.actors)
        release_memory()
        self._learner.metrics.restart_rate()
        _log.info("The export and the scoring have been rehearsed.")

    def export_and_score(self, evaluation: EvalScheduler, heartbeat: LearnerHeartbeat) -> None:
        """Exports the policy while the evaluator scores it. Without one, the learner scores."""
        learner = self._learner
        folder = self._disk_lease.directory.policy
        snapshot = evaluation.snapshot(final=True)
        evaluation.offer(snapshot)
        with self._scorer() as scorer:
            steps = {"env_steps": snapshot.env_steps}
            facts = steps | evaluation.acting
            seen = scorer.observe(snapshot.weights)
            self._disk_lease.confirm()
            scorer.exporter.export(folder, snapshot.weights, facts, seen, learner.team.actors)
            preload_plotting()  # For curves.png, while the evaluator is busy.
            score = evaluation.await_score(
                snapshot, heartbeat.lease, heartbeat.registry, self._poll
            )
            if score is None:
                heartbeat.lease.wants_evaluator = False
                heartbeat.announce("finishing")
                score = scorer.score(snapshot)
                evaluation.accept(score)
            if steps | score.acting != facts:  # The export was not kept waiting for this.
                self._disk_lease.confirm()
                scorer.exporter.export(folder, snapshot.weights, steps | score.acting, seen)
        learner.metrics.scores["eval_return"] = score.value

    def _scorer(self) -> Scorer:
        config = self._learner.config
        directory = self._disk_lease.directory
        # After the collectors' workers, the evaluator's and its video's.
        first_index = config.collectors * config.envs_per_collector + config.scoring_workers + 1
        return Scorer(config, self._exporter, directory, self._watchdog, self._poll, first_index)
