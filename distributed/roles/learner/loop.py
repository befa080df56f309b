"""The learner's loop: take experience, update, publish; then export, score and finish."""

import dataclasses
import functools
import logging
import math
import time
import traceback
from collections.abc import Callable
from typing import Literal

import numpy as np

from distributed.algorithms.agent import Agent
from distributed.algorithms.builder import Builder
from distributed.algorithms.datasets import Dataset, Delivery
from distributed.algorithms.export.exporter import Exporter
from distributed.coordination.lease import Lease, Superseded
from distributed.coordination.timeouts import Timeouts
from distributed.coordination.worker_registry import WorkerRegistry
from distributed.process import shutdown
from distributed.process.launcher_link import launcher
from distributed.process.resources import release_memory
from distributed.process.shutdown import DeferredSignals, exit_with
from distributed.process.watchdog import Watchdog
from distributed.reporting.curves import draw_curves
from distributed.roles.evaluator.scorer import Scorer
from distributed.roles.learner.bottleneck import BottleneckEstimator
from distributed.roles.learner.checkpointer import Checkpointer
from distributed.roles.learner.eval_scheduler import EvalScheduler
from distributed.roles.learner.experience_checks import StallCheck
from distributed.roles.learner.metrics import RunMetrics
from distributed.run.counters import Every
from distributed.run.credentials import hide_credentials
from distributed.run.errors import Interrupted, NonFiniteError, RollcastError
from distributed.run.gin_config.gin_state import operative_bindings
from distributed.run.gin_config.operative_config import (
    record_operative_config,
    unused_binding_warnings,
)
from distributed.run.storage.directory import Outcome, RunDirectory
from distributed.transport.connection import Connection
from distributed.transport.weights import Publisher, Vector, Weights

_POLL_S = 0.1
_SUMMARY_S = 0.25
_FLUSH_S = 2.0
_COMPLAINT_S = 30.0
_IDLE_BEFORE_REHEARSAL_S = 20.0
_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Learner:
    builder: Builder
    agent: Agent
    dataset: Dataset
    directory: RunDirectory
    run_metrics: RunMetrics
    evaluation: EvalScheduler
    lease: Lease
    registry: WorkerRegistry
    publisher: Publisher
    servers: tuple[Connection, Connection]
    timeouts: Timeouts

    def __post_init__(self) -> None:
        config, folder = self.builder.config, self.directory.checkpoints
        self._settings, self._counters = config.run, self.run_metrics.counters
        self._timers = self.run_metrics.timers["learner"]
        self._saver = Checkpointer(
            config.run, folder, self.agent, self.dataset, self.run_metrics, self.lease
        )
        self._bottleneck = BottleneckEstimator(config, self.dataset.most_collectors)
        self._watchdog = Watchdog("learner")
        self._watchdog.on_timeout = self._give_up
        shutdown.when_late.append(self._leave_during_update)
        now = self._started_at = time.monotonic()
        self._stall = StallCheck(
            self.registry, config.unroll_steps, self.timeouts.peer_timeout_s, now
        )
        self._has_rehearsed = False
        self._summary_due, self._flush_due = Every(_SUMMARY_S, now), Every(_FLUSH_S, now)
        self._complaint_due = Every(_COMPLAINT_S, now)

    def run(self, *, save_first: bool) -> None:
        """Ends with a marker in the directory and a word to the servers, unless interrupted."""
        with DeferredSignals() as self._signals:
            try:
                self._publish(self.agent.actor.flat_weights().numpy())
                self._summarise()
                self.lease.keep(self.publisher.refill)
                if save_first:
                    self._saver.save()
                self._end(self._train_and_finish())
            except Superseded:
                raise
            except Interrupted:
                self._break_off("interrupted")
                raise
            except Exception as error:
                self.lease.confirm()  # A successor may have caused it.
                self._break_off("failed", _cause_of(error))
                raise

    def _train_and_finish(self) -> Outcome:
        advice = "If updates are only slow, raise --peer_timeout."
        with self._watchdog.guarding("an update", self.timeouts.peer_timeout_s, advice):
            while not (self._is_spent() or self._is_told_to_stop()):
                self._rehearse_if_due()
                self._step()
                self._tend()
                self._check_collectors()
        self.run_metrics.log()
        if self._counters.version:
            self._saver.save_progress()
        else:
            self._saver.save()
        if "prune" in launcher().orders:
            return "pruned"
        self.lease.announce("finishing")
        self._export_and_score()
        return "finished"

    def _is_spent(self) -> bool:
        counters = self._counters
        is_trained = counters.updates > 0 and not self.dataset.owes_updates
        return counters.env_steps >= self._settings.total_timesteps and is_trained

    def _is_told_to_stop(self) -> bool:
        return self.evaluation.says_stop or not launcher().orders.keys().isdisjoint(
            ("stop", "prune")
        )

    def _step(self) -> None:
        progress = min(1.0, self._counters.env_steps / self._settings.total_timesteps)
        with self._timers.phase("waiting"):
            delivery = self.dataset.next(self._published, _POLL_S)
        if delivery.experience is None:
            self.run_metrics.record_delivery(delivery)
            return
        self._saver.before_update(delivery)
        with self._timers.phase("updating"):
            weights, metrics = self.agent.update(delivery.experience, progress)
        largest = float(np.abs(weights).max())
        self._require_finite(metrics | {"the policy's weights": largest}, delivery)
        self._stall.updated_at = time.monotonic()
        with self._timers.phase("writing"), self._saver.after_update():
            self.run_metrics.record_delivery(delivery)
            self.run_metrics.record_update(metrics, self.agent.updates_per_call)
            self._publish(weights)
            if not self._is_spent():
                self.evaluation.offer_if_due(self._published)
            self._saver.save_if_due()

    def _require_finite(self, values: dict[str, float], delivery: Delivery) -> None:
        for name in (name for name, value in values.items() if not math.isfinite(value)):
            step = self._counters.env_steps + sum(parcel.steps for parcel in delivery.trained)
            raise NonFiniteError(
                f"learner: {name} became {values[name]} in the update at step {step:,}. "
                "Nothing of it was published or saved. Lower the learning rate or scale the "
                "rewards, and --resume from the last checkpoint."
            )

    def _publish(self, vector: Vector) -> None:
        self._published = Weights(self.lease.state.generation, self._counters.version, vector)
        self.publisher.publish(self._published)

    def _tend(self) -> None:
        """Does what must go on during every wait, and raises what ends the run."""
        self._watchdog.feed()
        self.lease.check()
        self._signals.check()
        self.evaluation.take_scores()
        now = time.monotonic()
        if self._summary_due.due(now):
            self._summarise()
        if self._flush_due.due(now):
            self.lease.confirm()
            self.run_metrics.flush()

    def _check_collectors(self) -> None:
        if self.registry.fault:
            raise RollcastError(self.registry.fault)
        for server in self.servers:
            server.check()
        now = time.monotonic()
        if self._complaint_due.due(now) and now - self._stall.updated_at > _COMPLAINT_S:
            live = len(self.registry.live("collector"))
            _log.info("learner: waiting for experience, with %d collector(s) alive.", live)
        self._stall.check(self._counters.trained + self.dataset.waiting_steps, now)

    def _summarise(self) -> None:
        self._bottleneck.record(self._counters.version, self.run_metrics.timers)
        gauges = self._bottleneck.gauges(len(self.registry.live("collector")))
        gauges |= {"queue_fill": self.dataset.fill, "skipped_snapshots": self.evaluation.skipped}
        summary = self.run_metrics.summary(self._saver.waiting_steps, gauges)
        if dropped := launcher().orders.get("dropped"):
            summary["dropped_collectors"] = dropped["collectors"]
        launcher().tell("progress", summary=summary | {"state": self.lease.state.state})
        self.lease.summary = summary

    def _rehearse_if_due(self) -> None:
        """Tries the end of the run just after the first update, or while that is long in coming."""
        has_updated = self._stall.updated_at > self._started_at
        is_idle = time.monotonic() - self._started_at > _IDLE_BEFORE_REHEARSAL_S
        if self._has_rehearsed or not (has_updated or is_idle):
            return
        self._has_rehearsed = True
        with self._scorer() as scorer:
            scorer.rehearse(self._published.vector, self.agent.actor)
        release_memory()
        self.run_metrics.restart_rate()
        _log.info("The export and the scoring have been rehearsed.")

    @functools.cached_property
    def _exporter(self) -> Exporter:
        return Exporter(self.builder)

    def _scorer(self) -> Scorer:
        config = self.builder.config
        first_index = config.collectors * config.envs_per_collector + 2
        return Scorer(
            config, self._exporter, self.directory, self._watchdog, self._tend, first_index
        )

    def _export_and_score(self) -> None:
        evaluation = self.evaluation
        snapshot = evaluation.snapshot(self._published, final=True)
        evaluation.offer(snapshot)
        with self._scorer() as scorer:
            facts, seen = {"env_steps": snapshot.env_steps}, scorer.observe(snapshot.weights)
            self.lease.confirm()
            scorer.exporter.export(
                self.directory.policy, snapshot.weights, facts, seen, live=self.agent.actor
            )
            score = evaluation.await_score(snapshot, self.lease, self.registry, self._tend)
            if score is None:
                self.lease.wants_evaluator = False
                self.lease.announce("finishing")
                score = scorer.score(snapshot)
                evaluation.accept(score)
        self.run_metrics.scores["eval_return"] = score.means["return"]

    def _end(self, outcome: Outcome) -> None:
        self._close_records(outcome)
        self.directory.mark(outcome)
        self._announce(outcome)

    def _break_off(self, state: Literal["failed", "interrupted"], cause: str = "") -> None:
        """Does as much as it can, the most needed first: the disk may be full, or time short."""
        steps: list[Callable[[], None]] = [self._saver.save_progress, self.lease.confirm]
        steps += [lambda: self.directory.mark("failed" if state == "failed" else None, cause)]
        steps += [lambda: self._announce(state, cause), lambda: self._close_records(state)]
        for step in steps:
            try:
                step()
            except Superseded:
                raise
            except Exception as error:
                _log.warning("While ending the %s run: %s", state, error)

    def _close_records(self, state: str) -> None:
        self.lease.confirm()
        directory = self.directory
        kept = [directory.config, directory.root / "curves.png"]
        kept += [directory.policy, directory.best_model] if state == "finished" else []
        self.run_metrics.flush()
        config = self.builder.config
        used = record_operative_config(
            directory, config, self.registry.operative | operative_bindings()
        )
        if state == "finished" and not launcher().is_present:  # That knows what the hooks use too.
            for warning in unused_binding_warnings(config, used):
                _log.warning("%s", warning)
        try:
            draw_curves(directory.root, config.env_name)
        except Exception as error:  # A picture is no reason to fail a trained run.
            _log.warning("curves.png is not drawn: %r", error)
        self.run_metrics.close(state, kept)

    def _announce(self, state: str, cause: str = "") -> None:
        self._summarise()
        self.lease.announce(state, cause)

    def _leave_during_update(self, interruption: Interrupted) -> None:
        if self._saver.seize_update():
            try:
                self._break_off("interrupted")
            finally:
                exit_with(interruption, at_once=True)

    def _give_up(self, cause: str) -> None:
        self.lease.confirm()
        self.directory.mark("failed", cause)
        self.lease.announce("failed", cause)


def _cause_of(error: Exception) -> str:
    explained = isinstance(error, RollcastError | OSError)
    cause = str(error) if explained else "".join(traceback.format_exception(error))
    return hide_credentials(cause)
