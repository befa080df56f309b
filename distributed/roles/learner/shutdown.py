"""What the learner saves, marks and announces when it finishes, fails or gets a signal."""

import contextlib
import logging
import traceback
from collections.abc import Callable
from typing import Literal

from distributed.config.credentials import hide_credentials
from distributed.config.errors import Interrupted, RollcastError
from distributed.config.gin.gin_state import operative_bindings
from distributed.coordination.learner_heartbeat import LearnerHeartbeat
from distributed.coordination.lease import Superseded
from distributed.process.shutdown import exit_with
from distributed.reporting.diagnosis import diagnose
from distributed.reporting.plots.curves import draw_curves
from distributed.reporting.plots.style import run_title
from distributed.reporting.records.metrics_table import FILE_NAME
from distributed.roles.learner.claim import is_draft, old_run_note
from distributed.roles.learner.learner import Learner
from distributed.storage.directory import Outcome, RunDirectory
from distributed.storage.operative_config import record_operative_config

_log = logging.getLogger(__name__)


class LearnerShutdown:
    """Ends the learner's run. `summarise` brings the heartbeat's summary up to date."""

    def __init__(
        self, learner: Learner, heartbeat: LearnerHeartbeat, summarise: Callable[[], None]
    ) -> None:
        self._learner, self._heartbeat, self._summarise = learner, heartbeat, summarise
        self._disk_lease = learner.disk_lease
        self._confirm = learner.disk_lease.confirm

    @property
    def _directory(self) -> RunDirectory:
        return self._disk_lease.directory

    def draw(self) -> None:
        """Writes curves.png, from the records that have been flushed."""
        config = self._learner.config
        env = config.env
        policies = config.agents.trained if config.agents.are_several else []
        try:
            title = run_title(config.run.algorithm, env.id, env.executable, env.kwargs)
            draw_curves(self._directory.root, title, env.info_metrics, policies)
        except Exception as error:  # A picture is no reason to fail a run.
            _log.warning("curves.png is not drawn: %r", error)

    def finish(self, outcome: Outcome) -> None:
        self._close_records(outcome)
        self._diagnose()
        self._directory.mark(outcome)
        self._announce(outcome)

    def on_signal(self) -> None:
        self._abort("interrupted")

    def on_error(self, error: Exception) -> None:
        self._confirm()  # A successor may have caused it.
        is_explained = isinstance(error, RollcastError | OSError)
        cause = str(error) if is_explained else "".join(traceback.format_exception(error))
        self._abort("failed", hide_credentials(cause))

    def on_signal_during_update(self, interruption: Interrupted) -> None:
        """Runs on another thread, when an update has kept the main one from the signal."""
        if self._learner.checkpointer.abandon_update():
            try:
                self.on_signal()
            finally:
                exit_with(interruption, at_once=True)

    def on_timeout(self, cause: str) -> None:
        """Runs on another thread, just before the watchdog ends the process."""
        self._confirm()
        self._directory.mark("failed", cause)
        self._heartbeat.announce("failed", cause)

    def _abort(self, state: Literal["failed", "interrupted"], cause: str = "") -> None:
        """Does as much as it can, the most needed first: the disk may be full, or time short."""
        steps: list[Callable[[], None]] = [
            self._learner.checkpointer.save_progress,
            self._confirm,
            lambda: self._directory.mark("failed" if state == "failed" else None, cause),
            lambda: self._announce(state, cause),
            lambda: self._close_records(state),
        ]
        if is_draft(self._disk_lease):
            _log.info("%s", old_run_note(self._directory))
        for step in steps:
            try:
                step()
            except Superseded:
                raise
            except Exception as error:
                _log.warning("While ending the %s run: %s", state, error)

    def _close_records(self, state: str) -> None:
        self._confirm()
        directory = self._directory
        config = self._learner.config
        metrics = self._learner.metrics
        artifacts = [directory.config, directory.root / "curves.png"]
        artifacts += [directory.policy, directory.best_model] if state == "finished" else []
        metrics.flush()
        operative = self._heartbeat.registry.operative | operative_bindings()
        record_operative_config(directory, config, operative)
        self.draw()
        metrics.close(state, artifacts)

    def _diagnose(self) -> None:
        learner = self._learner
        metrics = learner.metrics
        if metrics.curriculum.has_levels_left:
            metrics.findings = [metrics.curriculum.shortfall()]
        # Returns may stand still while both sides improve, or while the task gets harder.
        config = learner.config
        if not (config.self_play.enabled or config.has_opposed_sides or metrics.curriculum.level):
            action = learner.team.first.actor.env_spec.action
            with contextlib.suppress(OSError):  # Advice is no reason to fail a run either.
                metrics.findings = diagnose(
                    self._directory.monitor,
                    self._directory.root / FILE_NAME,
                    metrics.counters.env_steps,
                    0 if action.has_choices else action.size,
                )
        metrics.findings += [
            f"The policy {name} acted too rarely for one update. Give its scope a lower n_steps or "
            "pool_size, or the run more steps."
            for name, updates in metrics.updates_by_policy.items()
            if not updates
        ]
        for finding in learner.metrics.findings:
            _log.info("%s", finding)

    def _announce(self, state: str, cause: str = "") -> None:
        self._summarise()
        self._heartbeat.announce(state, cause)
