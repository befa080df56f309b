"""Adds the last reward to each observation, for a policy whose memory takes it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from distributed.envs.batch import EnvBatch, Step
from distributed.envs.spec import LAST_REWARD, EnvSpec, Observation


def for_policy(batch: EnvBatch, spec: EnvSpec) -> EnvBatch:
    """Returns a batch whose observations have all of `spec.inputs`."""
    if spec.last_reward and not batch.spec.last_reward:
        return cast(EnvBatch, _WithLastReward(batch))
    return batch


class _WithLastReward:
    """The reward before an episode's first step is 0."""

    def __init__(self, batch: EnvBatch) -> None:
        self._batch, self.spec = batch, dataclasses.replace(batch.spec, last_reward=True)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def reset(self, seeds: Sequence[int]) -> Observation:
        rows = len(seeds) * self.spec.rows_per_env
        return self._batch.reset(seeds) | {LAST_REWARD: np.zeros(rows, np.float32)}

    def receive(self) -> Step:
        return _with_reward(self._batch.receive())

    def poll(self) -> Step | None:
        step = cast(Any, self._batch).poll()
        return step and _with_reward(step)


def _with_reward(step: Step) -> Step:
    reward, endings = step.reward.astype(np.float32), []
    for ending in step.endings:
        last = ending.last_observation | {LAST_REWARD: np.array(reward[ending.env])}
        endings.append(ending._replace(last_observation=last))
        reward[ending.env] = 0
    if step.idle is not None:
        reward[step.idle] = 0
    return step._replace(observation=step.observation | {LAST_REWARD: reward}, endings=endings)
