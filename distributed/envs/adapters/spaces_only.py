"""Stands in for an environment that has spaces and no simulator."""

import copy
from typing import Any

import gymnasium
import numpy as np

from distributed.envs.adapters.old_gym import converted_space
from distributed.envs.spec.spaces import spec_of

_EPISODE_STEPS = 8


class SpaceSampler(gymnasium.Env[Any, Any]):
    """Shows samples of the observation space, on which wrappers and exports can be checked.

    It has action masks, which allow all, if `described` declares them or has `action_masks`.
    """

    def __init__(self, described: Any) -> None:
        self.observation_space = copy.deepcopy(converted_space(described.observation_space))
        self.action_space = converted_space(described.action_space)
        spec = spec_of(self.observation_space, self.action_space)
        if spec.masked or (hasattr(described, "action_masks") and spec.action.has_choices):
            self.action_masks = lambda: np.ones(sum(spec.action.choices), bool)
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self._steps = 0
        return self.observation_space.sample(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        return self.observation_space.sample(), 0.0, self._steps == _EPISODE_STEPS, False, {}
