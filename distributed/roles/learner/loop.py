"""The learner's main loop: steps until the run is done, and watches the other roles meanwhile."""

import logging
import time
from collections.abc import Callable

from distributed.config.errors import Interrupted, RollcastError, option
from distributed.config.settings.options import Timeouts
from distributed.coordination.learner_heartbeat import LearnerHeartbeat
from distributed.coordination.lease import Superseded
from distributed.policy.export.team import RunExporter
from distributed.process.deadlines import Watchdog
from distributed.process.launcher_link import launcher
from distributed.process.shutdown import DeferredSignals, when_late
from distributed.process.threads import check_threads
from distributed.reporting.records.counters import Every
from distributed.reporting.terminal.progress_text import ProgressState
from distributed.roles.learner.bottleneck import BottleneckEstimator
from distributed.roles.learner.checks.experience import StallCheck
from distributed.roles.learner.eval_scheduler import EvalScheduler
from distributed.roles.learner.final_export import FinalExport
from distributed.roles.learner.learner import Learner
from distributed.roles.learner.shutdown import LearnerShutdown
from distributed.storage.directory import Outcome

_POLL_S = 0.1
_SUMMARY_S = 0.25
_FLUSH_S = 2.0
_NOTE_S = 30.0
_FIRST_DRAWING_S = 60.0
_DRAWING_SHARE = 0.005  # Of the learner's time.
_LONGEST_BEFORE_REHEARSAL_S = 20.0
_ABOUT_TO_END_S = 5.0
_UPDATES_OF_A_LONG_RUN = 1_000
_log = logging.getLogger(__name__)


class LearnerLoop:
    def __init__(
        self,
        exporter: RunExporter,
        learner: Learner,
        heartbeat: LearnerHeartbeat,
        timeouts: Timeouts,
    ) -> None:
        config = learner.config
        now = time.monotonic()
        self._learner = learner
        self._disk_lease = learner.disk_lease
        self._heartbeat = heartbeat
        self._registry = heartbeat.registry
        self._counters = learner.metrics.counters
        self._peer_timeout_s = timeouts.peer_timeout
        self._started_at = now
        self._evaluation = EvalScheduler(learner, heartbeat.servers[0])
        self._bottleneck = BottleneckEstimator(config, learner.dataset.most_collectors)
        self._stall = StallCheck(self._registry, config.unroll_steps, timeouts, now)
        self._watchdog = Watchdog("learner")
        self._final_export = FinalExport(exporter, learner, self._watchdog, self._poll)
        self._shutdown = LearnerShutdown(learner, heartbeat, self._summarise)
        self._watchdog.on_timeout = self._shutdown.on_timeout
        when_late.append(self._shutdown.on_signal_during_update)
        self._summary_due = Every(_SUMMARY_S, now)
        self._flush_due = Every(_FLUSH_S, now)
        self._next_drawing_at = now + _FIRST_DRAWING_S
        self._note_due = Every(_NOTE_S, now)
        self._progress = ProgressState(config.run.total_timesteps, "learner")
        self._first_step = self._counters.env_steps
        self._eval_freq = config.evaluation.freq

    def run(self, on_beat: Callable[[], None], *, save_first: bool) -> None:
        """Ends with a marker in the directory and tells the servers, unless it is superseded."""
        with DeferredSignals() as self._signals:
            try:
                self._summarise()
                self._heartbeat.start(on_beat, self._peer_timeout_s)
                if save_first:
                    self._learner.checkpointer.save()
                self._train()
                self._shutdown.finish(outcome := self._save_and_export())
                self._log_progress(f"{outcome} after {self._progress.elapsed()}")
            except Superseded:
                raise
            except Interrupted:
                self._shutdown.on_signal()
                raise
            except Exception as error:
                self._shutdown.on_error(error)
                raise

    def _train(self) -> None:
        learner = self._learner
        advice = f"If updates are only slow, raise {option('peer_timeout')}."
        with self._watchdog.guarding("an update", self._peer_timeout_s, advice):
            while not (learner.is_done or self._is_told_to_stop()):
                if self._is_rehearsal_due():
                    self._final_export.rehearse()
                learner.changes.carry_out(self._counters.env_steps)
                if learner.step(_POLL_S):
                    self._stall.updated_at = time.monotonic()
                    if 0 < self._eval_freq <= self._counters.env_steps:
                        # The evaluator writes in the run directory itself.
                        learner.checkpointer.replace_old_run()
                    if not learner.is_done:
                        self._evaluation.offer_if_due()
                self._poll()
                self._check_collectors()

    def _save_and_export(self) -> Outcome:
        self._learner.metrics.log()
        if self._counters.version:
            self._learner.checkpointer.save_progress()
        else:
            self._learner.checkpointer.save()
        self._learner.checkpointer.replace_old_run()
        if "prune" in launcher().orders:
            return "pruned"
        self._heartbeat.announce("finishing")
        self._final_export.export_and_score(self._evaluation, self._heartbeat)
        return "finished"

    def _is_told_to_stop(self) -> bool:
        orders = launcher().orders
        return self._evaluation.says_stop or "stop" in orders or "prune" in orders

    def _is_rehearsal_due(self) -> bool:
        """Whether to try the export now: after the first update, unless that is slow to come.

        A run that is about to end would gain nothing, so a short one first finds out its pace.
        """
        if self._final_export.is_rehearsed:
            return False
        steps_left = self._learner.config.run.total_timesteps - self._counters.env_steps
        if rate := self._learner.metrics.steps_per_s():
            return steps_left > rate * _ABOUT_TO_END_S
        steps_so_far = self._counters.env_steps - self._first_step
        is_long = (
            self._counters.updates > 0 and 0 < steps_so_far * _UPDATES_OF_A_LONG_RUN < steps_left
        )
        return is_long or time.monotonic() - self._started_at > _LONGEST_BEFORE_REHEARSAL_S

    def _poll(self) -> None:
        """Does what must go on during every wait, and raises what ends the run."""
        self._watchdog.feed()
        self._heartbeat.lease.check()
        self._signals.check()
        check_threads()
        self._evaluation.take_scores()
        now = time.monotonic()
        if self._summary_due.due(now):
            self._summarise()
        if self._flush_due.due(now):
            self._disk_lease.confirm()
            self._learner.metrics.flush()
            if now >= self._next_drawing_at:
                self._shutdown.draw()
                self._next_drawing_at = now + (time.monotonic() - now) / _DRAWING_SHARE

    def _check_collectors(self) -> None:
        if self._registry.fault:
            raise RollcastError(self._registry.fault)
        for server in self._heartbeat.servers:
            server.check()
        now = time.monotonic()
        if self._note_due.due(now):
            live = len(self._registry.live("collector"))
            if now - self._stall.updated_at > _NOTE_S:
                _log.info("learner: waiting for experience, with %d collector(s) alive.", live)
            else:
                self._log_progress(f"{live} collector(s)")
        self._stall.check(self._counters.trained + self._learner.dataset.waiting_steps, now)

    def _log_progress(self, last_phrase: str) -> None:
        self._progress.update(self._heartbeat.summary)
        _log.info("%s", self._progress.line(last_phrase))

    def _summarise(self) -> None:
        learner = self._learner
        self._bottleneck.record(self._counters.version, learner.metrics.timers)
        gauges = self._bottleneck.gauges(len(self._registry.live("collector")))
        gauges |= {
            "queue_fill": learner.dataset.fill,
            "skipped_snapshots": self._evaluation.skipped,
        }
        summary = learner.metrics.summary(learner.checkpointer.waiting_steps, gauges)
        summary |= learner.changes.described()
        if self._counters.env_steps == self._first_step:
            summary["collected_steps"] = self._registry.steps_taken
        if dropped := launcher().orders.get("dropped"):
            summary["dropped_collectors"] = dropped["collectors"]
        elif refused := self._registry.refused:
            summary["dropped_collectors"] = {name: cause for cause, name in refused.items()}
        launcher().tell("progress", summary=summary | {"state": self._heartbeat.lease.state.state})
        self._heartbeat.summary = summary
