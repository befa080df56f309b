"""An environment whose steps take time but no CPU, so that many collectors fit on few cores."""

import time
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np


class Sleeping(gymnasium.Env):
    """Environment i of a run, known by its first seed, sleeps for `step_s[i % len(step_s)]`."""

    observation_space = gymnasium.spaces.Box(-1.0, 1.0, (4,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, step_s: Sequence[float] = (0.0,)) -> None:
        self._choices, self._step_s = step_s, step_s[0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        super().reset(seed=seed)
        if seed is not None:
            self._step_s = self._choices[seed % len(self._choices)]
        return np.zeros(4, np.float32), {}

    def step(self, action: int) -> tuple[Any, ...]:
        time.sleep(self._step_s)
        return np.zeros(4, np.float32), float(action), False, False, {}
