"""The learner's records: counters, episodes, metrics and the summary."""

import collections
import math
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from distributed.algorithms.datasets import Delivery
from distributed.config import formats
from distributed.config.settings.config import Config
from distributed.config.settings.shared import POLICY
from distributed.coordination.messages import Score
from distributed.envs.batches.setup import LEVEL
from distributed.experience.episodes import episode_means
from distributed.process.launcher_link import launcher
from distributed.process.resources import resident_bytes
from distributed.reporting.records.counters import Counters, Every, Timers
from distributed.reporting.records.monitor import Episode, Monitor
from distributed.reporting.records.task_report import TaskReport
from distributed.reporting.trackers.scalars import Scalars
from distributed.roles.learner.budgets import Budgets
from distributed.roles.learner.curriculum import CurriculumProgress
from distributed.roles.learner.opponent_pool import ratings_until
from distributed.storage.atomic_files import write_json
from distributed.storage.directory import RunDirectory

_RECENT_EPISODES = 100
_RATE_WINDOW_S = 30.0
_LOG_ROWS = 1000


class RunMetrics:
    """Records a run's numbers, going on from what `state` returned for a checkpoint.

    Attributes:
        timers: Seconds by role and phase, over the whole run.
        scores: The evaluation returns of summary.json.
        ratings: The Elo of each opponent that a score has had.
        curriculum: The level that its episodes have earned.
        updates_by_policy: With several, how many each has had.
        findings: What the records of a run that has ended show of its learning.
    """

    def __init__(
        self,
        config: Config,
        directory: RunDirectory,
        run: Mapping[str, str],
        saved: Mapping[str, Any],
        wandb_dir: Path | None = None,
        budgets: Budgets | None = None,
    ) -> None:
        self.counters = counters = Counters(**saved.get("counters", {}))
        self.timers: dict[str, Timers] = collections.defaultdict(Timers)
        for role, seconds in saved.get("timers", {}).items():
            self.timers[role].add(seconds)
        self.scores: dict[str, float | None] = dict.fromkeys(
            ("eval_return", "last_eval_return", "best_eval_return")
        )
        self.ratings: dict[str, float] = dict(saved.get("ratings", {}))
        if saved:  # A checkpoint's members may have been rated after it was written.
            self.ratings |= ratings_until(directory.ratings, counters.env_steps)
        self.findings: list[str] = []
        progress = (budgets or Budgets.of(config.run.total_timesteps)).progress(counters.env_steps)
        self.curriculum = CurriculumProgress(config.curriculum, saved.get("level", 0), progress)
        policies = config.agents.trained if config.agents.are_several else []
        self.updates_by_policy = dict.fromkeys(policies, 0) | saved.get("updates_by_policy", {})
        self._scores_by_policy: Mapping[str, Mapping[str, float]] = {}
        self._ratings_file = directory.ratings
        self._last_rated: Score | None = None
        self._config = config
        self._tasks = TaskReport(saved.get("tasks", {}))
        self._tasks_file = directory.tasks
        self._tasks_written_at = -math.inf
        recent = (Episode(*each) for each in saved.get("recent_episodes", ()))
        self._recent = collections.deque(recent, _RECENT_EPISODES)
        self._unlogged: dict[str, list[float]] = collections.defaultdict(list)
        self._logged: dict[str, float] = {}
        steps = counters.env_steps
        log_freq = config.run.log_freq or max(1, config.run.total_timesteps // _LOG_ROWS)
        self._log_due = Every(log_freq, steps)
        self._pace: collections.deque[tuple[float, int]] = collections.deque()
        self._clock_start = time.monotonic() - counters.elapsed_s

        columns = config.env.info_metrics
        with_level = (*columns, LEVEL) if self.curriculum.level else columns
        self._monitor = Monitor(directory.monitor, config.env_name, with_level, keep_until=steps)
        if directory.eval_monitor.exists():
            Monitor(directory.eval_monitor, config.env_name, columns, keep_until=steps).close()
        self._scalars = Scalars(
            directory.root,
            config.tracking,
            run_id=run["run_id"],
            parameters=config.bindings(),
            keep_until=steps,
            tracker_run=run["uid"],
            wandb_dir=wandb_dir,
        )

    @property
    def longest_episode(self) -> int:
        """The steps of the longest recent training episode."""
        return max((episode.length for episode in self._recent), default=0)

    def record_delivery(self, delivery: Delivery) -> None:
        counters = self.counters
        counters.trained += sum(message.steps for message in delivery.trained)
        counters.stale += sum(message.steps for message in delivery.stale)
        for message in delivery.trained:
            self._unlogged["train/policy_lag"].append(counters.version - message.version)
        for message in (*delivery.stale, *delivery.trained):
            episodes = [Episode(*each) for each in message.episodes]
            self._monitor.add(episodes, counters.env_steps)
            self._recent.extend(episodes)
            self.timers["collector"].add(message.timers)
            self._tasks.add(episodes)
            self.curriculum.record(episodes)
            counters.episodes += len(episodes)
            counters.skipped_episodes += message.skipped_episodes
            counters.worker_restarts += message.worker_restarts

    def record_update(
        self, metrics: Mapping[str, float], updates: int, policy: str = POLICY
    ) -> None:
        counters = self.counters
        if policy in self.updates_by_policy:
            self.updates_by_policy[policy] += updates
        now = time.monotonic()
        counters.updates += updates
        counters.version += 1
        counters.elapsed_s = now - self._clock_start
        self._pace.append((now, counters.env_steps))
        while len(self._pace) > 2 and now - self._pace[1][0] > _RATE_WINDOW_S:
            self._pace.popleft()
        for name, value in metrics.items():
            self._unlogged[name].append(value)
        if self._log_due.due(counters.env_steps):
            self.log()

    def restart_rate(self) -> None:
        """Leaves the time so far out of the rate, as part of start-up."""
        self._pace.clear()

    def record_score(self, score: Score) -> None:
        values = {f"eval/{name}": value for name, value in score.means.items()}
        self._scalars.write(score.env_steps, values)
        self._tasks.set_score(score.tasks or {})
        self.timers["evaluator"].add(score.timers)
        seconds = self.timers["evaluator"].seconds.items()  # No row may follow the last score.
        self._scalars.write(self.counters.env_steps, {f"time/evaluator/{n}": s for n, s in seconds})
        self.scores["last_eval_return"] = score.value
        self.scores["best_eval_return"] = score.best_value
        self._scores_by_policy = score.by_policy or {}
        if score.ratings:
            self.ratings = score.ratings | self.ratings
            self._last_rated = score
        launcher().tell("evaluation", env_steps=score.env_steps, metrics=values)

    def log(self) -> None:
        """Writes one row, with the means since the last."""
        if not self._unlogged:
            return
        row = {name: statistics.fmean(values) for name, values in self._unlogged.items()}
        self._unlogged.clear()
        row |= {f"train/{name}": mean for name, mean in episode_means(self._recent).items()}
        if self.curriculum.level:
            row["curriculum/level"] = self.curriculum.level
        if rate := self.steps_per_s():
            row["speed/steps_per_s"] = rate
        self._logged = row
        seconds = self._seconds().items()
        times = {f"time/{role}/{phase}": s for role, each in seconds for phase, s in each.items()}
        self._scalars.write(self.counters.env_steps, row | times)
        launcher().tell("update", env_steps=self.counters.env_steps, metrics=row)

    def summary(self, waiting_steps: int, gauges: Mapping[str, Any]) -> dict[str, Any]:
        counts = self.counters.to_json(waiting_steps)
        returns = [episode.reward for episode in self._recent]
        return {
            formats.VERSION_KEY: formats.SUMMARY.version,
            "env_steps": self.counters.env_steps,
            "total_timesteps": self._config.run.total_timesteps,
            "updates": counts["updates"],
            "policy_version": counts["version"],
            "episodes": counts["episodes"],
            "elapsed_s": counts["elapsed_s"],
            "steps_per_s": self.steps_per_s(),
            "train_return": statistics.fmean(returns) if returns else None,
            **self.scores,
            **({"score_metric": metric} if (metric := self._config.evaluation.metric) else {}),
            **({"curriculum": self.curriculum.described()} if self.curriculum.level else {}),
            **({"policies": self._of_each_policy()} if self.updates_by_policy else {}),
            "findings": self.findings,
            "steps": {
                n: counts[n] for n in ("received", "trained", "stale", "duplicate", "unused")
            },
            "timers": self._seconds(),
            "gauges": {
                "worker_restarts": counts["worker_restarts"],
                "skipped_episodes": counts["skipped_episodes"],
                "non_finite_unrolls": counts["non_finite_unrolls"],
                "learner_memory_mb": round(resident_bytes() / 1e6),
                **gauges,
                **self._logged,
            },
        }

    def _of_each_policy(self) -> dict[str, dict[str, Any]]:
        means = episode_means(self._recent)
        return {
            name: {"updates": updates, "train_return": means.get(f"return_{name}")}
            | dict(self._scores_by_policy.get(name, {}))
            for name, updates in self.updates_by_policy.items()
        }

    def state(self, waiting_steps: int) -> dict[str, Any]:
        return {
            "counters": self.counters.to_json(waiting_steps),
            "timers": self._seconds(),
            "recent_episodes": list(self._recent),
            "tasks": self._tasks.to_json(),
            "level": self.curriculum.level,
            "updates_by_policy": self.updates_by_policy,
        } | ({"ratings": self.ratings} if self.ratings else {})

    def flush(self) -> None:
        self._monitor.flush()
        self._scalars.flush()
        if time.monotonic() - self._tasks_written_at >= self._tasks.write_interval_s:
            self._write_tasks()
        if score := self._last_rated:
            elo = score.means["elo"]
            rated = {"env_steps": score.env_steps, "elo": elo, "opponents": self.ratings}
            write_json(self._ratings_file, formats.RATINGS.stamped(rated))
            self._last_rated = None

    def close(self, state: str, artifacts: Sequence[Any] = ()) -> None:
        self._monitor.close()
        self._write_tasks()
        self._scalars.close(state, artifacts)

    def _write_tasks(self) -> None:
        if self._tasks.has_changed:
            write_json(self._tasks_file, formats.TASK_REPORT.stamped(self._tasks.to_json()))
            self._tasks.has_changed = False
            self._tasks_written_at = time.monotonic()

    def _seconds(self) -> dict[str, dict[str, float]]:
        return {role: dict(timers.seconds) for role, timers in self.timers.items()}

    def steps_per_s(self) -> float:
        """Returns the recent rate, from the first update on so that start-up is left out."""
        if len(self._pace) < 2:
            return 0.0
        (start, first), (end, last) = self._pace[0], self._pace[-1]
        return (last - first) / (end - start)
