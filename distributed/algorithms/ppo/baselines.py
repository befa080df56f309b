"""Joins whole episodes into a rollout, with the moving mean return of each one's task."""

import collections
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distributed.algorithms.datasets import RolloutAssembler
from distributed.algorithms.ppo.returns import DISCOUNTED_RETURN
from distributed.algorithms.ppo.settings import PPO
from distributed.algorithms.rollout import Rollout
from distributed.algorithms.unroll import Unroll
from distributed.reporting.task_report import LatestTasks

BASELINE = "baseline"
_SAVED = "task_means"
_MOST_TASKS = 100_000


class EpisodeAssembler(RolloutAssembler):
    """`saved` is what `save` returned for the checkpoint that the run resumes from, or empty."""

    def __init__(self, settings: PPO, saved: Mapping[str, Any], extras: Sequence[str] = ()) -> None:
        super().__init__(extras)
        self._settings = settings
        self._means = LatestTasks[tuple[float, int]](
            {task: (mean, count) for task, (mean, count) in saved.get(_SAVED, {}).items()},
            _MOST_TASKS,
        )

    def rollout(self, unrolls: Sequence[Unroll]) -> Rollout:
        rollout = Rollout.end_to_end(unrolls, self._settings.batch_size)
        if self._settings.baseline == "critic":
            return rollout
        ends = np.flatnonzero(rollout.terminated | rollout.truncated) + 1
        lengths = np.diff(ends, prepend=0)
        returns = rollout.extras[DISCOUNTED_RETURN][: ends[-1], 0].astype(np.float64)
        means = np.add.reduceat(returns, ends - lengths) / lengths
        tasks = [task for unroll in unrolls for task in unroll.tasks]
        baseline = np.zeros_like(rollout.reward)
        baseline[: ends[-1], 0] = np.repeat(self._baselines(tasks, means.tolist()), lengths)
        return rollout._replace(extras=rollout.extras | {BASELINE: baseline})

    def save(self) -> dict[str, Any]:
        return {_SAVED: dict(self._means)} if self._means else {}

    def _baselines(self, tasks: Sequence[str], returns: Sequence[float]) -> list[float]:
        """Returns the means from before these episodes, which keeps the gradient unbiased.

        A new task has only the mean of its episodes here.
        """
        by_task = collections.defaultdict(list)
        for task, value in zip(tasks, returns, strict=True):
            by_task[task].append(value)
        before = {}
        for task, values in by_task.items():
            newest = statistics.fmean(values)
            mean, count = self._means.get(task, (newest, 0))
            before[task] = mean
            share = max(1 - self._settings.baseline_decay, 1 / (count + 1))
            self._means.put(task, (mean + share * (newest - mean), count + 1))
        return [before[task] for task in tasks]
