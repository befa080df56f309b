"""Environments in which a careless way of scoring gives a false result."""

import gymnasium
import numpy as np
from gymnasium import spaces


class _TwoActions(gymnasium.Env):
    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = self.place = 0
        return 0, {}


class Corridor(_TwoActions):
    """Three cells look alike, and the actions are swapped in the second: no greedy walk ends."""

    def step(self, action):
        goes_right = bool(action) != (self.place == 1)
        self.place = max(0, self.place + (1 if goes_right else -1))
        return 0, -1.0, self.place == 3, False, {}


class Payout(_TwoActions):
    """Pays for the action at every step, and never ends by itself."""

    def __init__(self, pays=(0.0, 1.0)):
        self.pays = pays

    def step(self, action):
        return 0, self.pays[action], False, False, {}


class Lottery(gymnasium.Env):
    """Every action's reward is noise around 0, and the seed fixes it."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(self.np_random.normal(size=5)[action]), True, False, {}


class Marathon(_TwoActions):
    """Pays 100 at its last step."""

    def __init__(self, length):
        self.length = length

    def step(self, action):
        self.steps += 1
        is_over = self.steps == self.length
        return 0, 100.0 * is_over, is_over, False, {}


def limited_marathon(length):
    return gymnasium.wrappers.TimeLimit(Marathon(length), length + 5)


class RandomStart(_TwoActions):
    """Each seed starts from another observation, unless there are only so many `starts`."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float32)

    def __init__(self, starts=10**6):
        self.starts = starts

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.float32([self.np_random.integers(self.starts)])
        return self.seen, {}

    def step(self, action):
        return self.seen, 0.0, True, False, {}
