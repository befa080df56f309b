"""The guide's environment. It sleeps, so the rate follows the collectors even on a busy machine."""

import time

import gymnasium as gym
import numpy as np

STEP_S = 0.02
_LENGTH, _MOST_STEPS = 5, 20


class Maze(gym.Env):
    """A corridor, with a reward at its right end."""

    observation_space = gym.spaces.Box(0, 1, (_LENGTH,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cell = self._steps = 0
        return self._observation(), {}

    def step(self, action):
        time.sleep(STEP_S)
        self._cell = max(0, self._cell + (1 if action else -1))
        self._steps += 1
        is_out = self._cell == _LENGTH - 1
        return self._observation(), float(is_out), is_out, self._steps == _MOST_STEPS, {}

    def _observation(self):
        return np.eye(_LENGTH, dtype=np.float32)[self._cell]
