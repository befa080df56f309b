"""Environments that bend or break the Gymnasium contract in one way each."""

import signal
import threading

import gymnasium
import numpy as np
from gymnasium import spaces

RELEASE = threading.Event()
"""Frees every `Hanging` environment."""


class Scripted(gymnasium.Env):
    """Gives what it is told to. `first` and `first_info` are what `reset` returns."""

    def __init__(
        self,
        observation_space=None,
        action_space=None,
        first=(0.0, 0.0),
        first_info=None,
        observation=(1.0, 1.0),
        reward=0.0,
        terminated=False,
        truncated=False,
        info=None,
    ):
        default = spaces.Box(-9, 9, (2,))
        self.observation_space = default if observation_space is None else observation_space
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self._reset = first, first_info or {}
        self._step = observation, reward, terminated, truncated, info or {}

    def reset(self, *, seed=None, options=None):
        return self._reset

    def step(self, action):
        return self._step


class Thrifty(gymnasium.Env):
    """Shows its sum of actions in one array that all instances share, and spoils each action."""

    observation_space = spaces.Box(-99, 99, (1,))
    action_space = spaces.Box(-9, 9, (1,))
    _screen = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self._actions = []
        self._screen[:] = 0
        return self._screen, {}

    def step(self, action):
        action *= 2
        self._actions.append(action)
        self._screen[:] = sum(self._actions) / 2
        return self._screen, 0, len(self._actions) == 2, False, {"steps": len(self._actions)}


class Failing(Scripted):
    closed = 0

    def __init__(self, stage="step", exits=False):
        super().__init__()
        self._stage, self._exits = stage, exits
        self._visit("make")

    def reset(self, *, seed=None, options=None):
        self._visit("reset")
        return super().reset()

    def step(self, action):
        self._visit("step")
        return super().step(action)

    def close(self):
        Failing.closed += 1
        self._visit("close")

    def _visit(self, stage):
        if stage == self._stage:
            self._misbehave()

    def _misbehave(self):
        raise SystemExit(3) if self._exits else KeyError("the gearbox fell out")


class Hanging(Failing):
    def _misbehave(self):
        RELEASE.wait(60)


class NeedsMainThread(Hanging):
    def __init__(self, stage=None):
        signal.signal(signal.SIGUSR1, signal.getsignal(signal.SIGUSR1))
        super().__init__(stage)


class OldStyle(gymnasium.Env):
    """Derives from Gymnasium's class, but keeps the old API."""

    observation_space = spaces.Discrete(100)
    action_space = spaces.Discrete(2)
    _seed = 0

    def seed(self, seed):
        self._seed = seed

    def reset(self):
        return self._seed

    def step(self, action):
        return self._seed, 1.0, True, {"TimeLimit.truncated": bool(action)}


class HalfPorted(Scripted):
    def step(self, action):
        return (1.0, 1.0), 0.0, False, {}


def add(env, amount):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward + amount)


def double(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward * 2)


class ManyIds(gymnasium.Env):
    """Shows one of its last four ids, whose parity is the right answer."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, count=5_000):
        self.observation_space = gymnasium.spaces.Dict(
            id=gymnasium.spaces.Discrete(count, start=7),
            pair=gymnasium.spaces.MultiDiscrete([3, 2_000]),
        )
        self._end = count + 7

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._id = self._end - self.np_random.integers(1, 5)
        return {"id": self._id, "pair": np.array([2, 1_999])}, {}

    def step(self, action):
        seen = {"id": self._id, "pair": np.array([0, 0])}
        return seen, float(action == self._id % 2), True, False, {}
