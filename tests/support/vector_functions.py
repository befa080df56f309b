"""Functions with a `num_envs` parameter, and what they return."""

import functools

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from tests.support.known_answers import Constant, Cue


class Counter(gymnasium.Env):
    """Shows and pays its step count. Seed 0 ends after 2 steps, and seed 1 is cut after 3."""

    def __init__(self, mask=None):
        count = spaces.Box(0, 9, (), np.float32)
        with_mask = spaces.Dict(count=count, action_mask=spaces.MultiBinary(3))
        self.observation_space = with_mask if mask == "observation" else count
        self.action_space, self._mask = spaces.Discrete(3, start=-1), mask
        if mask == "method":
            self.action_masks = self._legal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._length = self._length if seed is None else 2 + seed % 2
        self._count = 0
        return self._seen()

    def step(self, action):
        assert self.action_space.contains(action)
        self._count += 1
        (seen, info), ended = self._seen(), self._count == self._length
        is_cut = self._length == 3
        return seen, float(self._count), ended and not is_cut, ended and is_cut, info

    def _legal(self):
        """Nothing is legal once the episode has truly ended."""
        return np.int8([0, 0, 0] if self._count == self._length == 2 else [self._count % 2, 1, 0])

    def _seen(self):
        seen, info = np.array(self._count, np.float32), {"count": self._count}
        if self._mask == "observation":
            seen = {"count": seen, "action_mask": self._legal()}
        return seen, info | ({"action_mask": self._legal()} if self._mask == "info" else {})


def counters(num_envs, mode="NextStep", kind="sync", mask=None):
    makers = [functools.partial(Counter, mask)] * num_envs
    if kind == "sync":
        return SyncVectorEnv(makers, copy=False, autoreset_mode=mode)
    return AsyncVectorEnv(makers, shared_memory=kind == "async", autoreset_mode=mode)


def limited(num_envs=4, max_episode_steps=100):
    return SyncVectorEnv(
        [lambda: gymnasium.wrappers.TimeLimit(Counter(), max_episode_steps)] * num_envs
    )


def cues(num_envs, render_mode=None):
    """Their best return is 10."""
    return AsyncVectorEnv([functools.partial(Cue, render_mode=render_mode)] * num_envs)


def at_most_two(num_envs):
    return counters(min(num_envs, 2))


def fixed():
    return counters(2)


def undeclared(num_envs):
    env = counters(num_envs)
    env.autoreset_mode, env.metadata = None, {}
    return env


def old_gyms(num_envs):
    import gym

    return gym.vector.make("CartPole-v1", num_envs, asynchronous=False)


def ordinary(num_envs=3):
    return Constant(length=num_envs)


class EnvPoolMixin:
    """Has the name by which an EnvPool is known."""


EnvPoolMixin.__module__ = "envpool.python.envpool"


class Pool(EnvPoolMixin, SyncVectorEnv):
    """Stands in for EnvPool, which needs a newer typing-extensions than the locked one."""

    def __init__(self, num_envs, seed=42, largest_batch=100):
        super().__init__([Cue] * num_envs)
        self.config = {
            "batch_size": min(num_envs, largest_batch),
            "max_num_players": 1,
            "seed": seed,
        }
        super().reset(seed=seed)

    def reset(self, *, seed=None):
        assert seed is None, "EnvPool ignores it, with a warning."
        return super().reset()


def pool_that_drops_its_seed(num_envs, seed):
    return Pool(num_envs)


def unseeded_pool(num_envs):
    return Pool(num_envs)
