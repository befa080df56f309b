"""Wrappers of any batch: one checks discrete observations, and one adds the last reward."""

import dataclasses
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from distributed.config.errors import EnvError
from distributed.config.settings.shared import Env
from distributed.envs.batches.batch import EnvBatch, Step
from distributed.envs.spec.fields import ACTING, LAST_REWARD, Array, EnvSpec, Field, Observation

# Python compares this many numbers faster than NumPy starts to.
_MOST_COMPARED_IN_PYTHON = 64


class OutOfSpaceError(EnvError):
    """A discrete observation is outside its space. A restart would not mend that."""


def with_bounds_checked(batch: EnvBatch, settings: Env) -> EnvBatch:
    """Returns a batch that raises `OutOfSpaceError`, or the same one if it has nothing to check."""
    fields = [field for field in batch.spec.own_observation if field.kind != "box"]
    if not fields or "out_of_space" in settings.tolerate:
        return batch
    return cast(EnvBatch, _CheckedBatch(batch, fields))


class _Bounds:
    def __init__(self, field: Field) -> None:
        self.name = field.name
        self._low, self._high = field.bounds
        self._highest_low = max(field.low)
        self._lowest_high = min(field.high)

    def surely_hold(self, values: Array) -> bool:
        """Tests all values quickly, and may be false for elements with unequal bounds."""
        if values.size > _MOST_COMPARED_IN_PYTHON:
            return bool(values.min() >= self._highest_low and values.max() <= self._lowest_high)
        numbers = values.ravel().tolist()
        return bool(min(numbers) >= self._highest_low and max(numbers) <= self._lowest_high)

    def check(self, values: Array, source: str) -> None:
        rows = values.reshape(-1, len(self._low))
        is_outside = (rows < self._low) | (rows > self._high)
        if is_outside.any():
            row, element = np.argwhere(is_outside)[0]
            raise OutOfSpaceError(
                f"{source} gave {rows[row, element]} in the field '{self.name}', whose space runs "
                f"from {self._low[element]} to {self._high[element]}. Correct the observation or "
                "observation_space."
            )


class _CheckedBatch:
    """Checks what is acted on or bootstrapped from. Nothing reads a terminal observation."""

    def __init__(self, batch: EnvBatch, fields: Sequence[Field]) -> None:
        self._batch = batch
        self._bounds = [_Bounds(field) for field in fields]
        self.send = batch.send

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def reset(self, seeds: Sequence[int]) -> Observation:
        observation = self._batch.reset(seeds)
        for bounds in self._bounds:
            rows = observation[ACTING] if self._batch.spec.agents else slice(None)
            bounds.check(observation[bounds.name][rows], "reset()")
        return observation

    def receive(self) -> Step:
        return self._checked(self._batch.receive())

    def poll(self) -> Step | None:
        step = cast(Any, self._batch).poll()
        return step and self._checked(step)

    def _checked(self, step: Step) -> Step:
        for bounds in self._bounds:
            values = step.observation[bounds.name]
            if not bounds.surely_hold(values):
                bounds.check(values[self._rows_in_use(step, bounds.name)], "step()")
            for ending in step.endings:
                if not step.terminated[ending.env]:
                    bounds.check(ending.last_observation[bounds.name], "step()")
        return step

    def _rows_in_use(self, step: Step, name: str) -> Array:
        if self._batch.spec.agents:
            return step.observation[ACTING]
        is_used = np.ones(len(step.reward), bool)
        # A vector environment that resets on the next step still shows the last observation.
        for ending in step.endings:
            shown = step.observation[name][ending.env]
            is_used[ending.env] = not np.array_equal(shown, ending.last_observation[name])
        return is_used


def for_policy(batch: EnvBatch, spec: EnvSpec) -> EnvBatch:
    """Returns a batch whose observations have all of `spec.inputs`."""
    if spec.last_reward and not batch.spec.last_reward:
        return cast(EnvBatch, _WithLastReward(batch))
    return batch


class _WithLastReward:
    """The reward before an episode's first step is 0."""

    def __init__(self, batch: EnvBatch) -> None:
        self._batch = batch
        self.spec = dataclasses.replace(batch.spec, last_reward=True)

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
    reward = step.reward.astype(np.float32)
    endings = []
    for ending in step.endings:
        last = ending.last_observation | {LAST_REWARD: np.array(reward[ending.env])}
        endings.append(ending._replace(last_observation=last))
        reward[ending.env] = 0
    if step.idle is not None:
        reward[step.idle] = 0
    return step._replace(observation=step.observation | {LAST_REWARD: reward}, endings=endings)
