"""PPO's builder, and its rollouts of whole episodes."""

import collections
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distributed.algorithms.builder import Builder
from distributed.algorithms.ppo.agent import BASELINE, PPOAgent
from distributed.algorithms.ppo.collecting import PPOCollectorBuilder
from distributed.algorithms.ppo.settings import PPO
from distributed.algorithms.rollout import Rollout, RolloutAssembler
from distributed.experience.rewards import DISCOUNTED_RETURN, FIRST_VISIT
from distributed.experience.unroll import FIRST, STATE, Unroll
from distributed.policy.actor import Actor
from distributed.reporting.records.task_report import LatestTasks

_SAVED = "task_means"
_MOST_TASKS = 100_000


class PPOBuilder(PPOCollectorBuilder, Builder):
    """Makes PPO's parts. A subclass may name its own `agent_class`, or change the `rewards`."""

    settings_class = PPO
    agent_class = PPOAgent

    def make_agent(self, actor: Actor) -> PPOAgent:
        return self.agent_class(actor, self.config)

    def make_assembler(self, saved: Mapping[str, Any]) -> RolloutAssembler:
        extras = [DISCOUNTED_RETURN, *([STATE, FIRST] if self.config.policy.memory else [])]
        if self.config.curiosity.coef:
            extras.append(FIRST_VISIT)
        if self.config.collection.whole_episodes:
            return EpisodeAssembler(self.config.algorithm, saved, extras)
        return RolloutAssembler(extras)


class EpisodeAssembler(RolloutAssembler):
    """Joins whole episodes, each with its task's moving mean return. `saved` is as in `Supply`."""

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
