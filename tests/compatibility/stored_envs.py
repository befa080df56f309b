"""The environments of the stored runs. Each release keeps a copy of this file beside its runs."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Noisy(gymnasium.Env):
    """Shows samples of its observation space, and pays for a small action."""

    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self._steps = 0
        self._seen = self.observation_space.sample()
        return self._seen, {}

    def step(self, action):
        self._steps += 1
        reward = 1 / (1 + float(np.abs(action).sum()))
        self._seen = self.observation_space.sample()
        return self._seen, reward, self._steps == 8, False, {}


class Image(Noisy):
    def __init__(self):
        self.observation_space = spaces.Box(0, 255, (64, 64, 1), np.uint8)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)


class ImageAndVector(Noisy):
    def __init__(self):
        self.observation_space = spaces.Dict(
            camera=spaces.Box(0, 255, (64, 64, 3), np.uint8),
            speed=spaces.Box(-3, 3, (2,), np.float32),
        )

    def step(self, action):
        """Pays for the quadrant of the speed, so that the greedy actions differ."""
        right = 2 * (self._seen["speed"][0] > 0) + (self._seen["speed"][1] > 0)
        seen, _, *rest = super().step(action)
        return seen, float(action == right), *rest


class BoardAndWideActions(Noisy):
    def __init__(self, source=None):
        self.observation_space = spaces.Box(0, 1, (7, 7, 2), np.float32)
        self.action_space = spaces.Box(0, 2e6, (2,), np.float32)
