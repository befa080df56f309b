"""Environments from which a careless trainer learns the wrong thing."""

import functools
import itertools
import random

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers


class Gauge(gymnasium.Env):
    """Shows 100 or 101 once, and pays 50 for saying which."""

    observation_space = spaces.Box(0, 200, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, shared=False):
        self.state = Gauge if shared else self

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state.answer = self.draw()
        return self.show(), {}

    def step(self, action):
        return self.show(), 50.0 * (action == self.state.answer), True, False, {}

    def draw(self):
        return int(self.np_random.integers(2))

    def show(self):
        return np.float32([100 + self.state.answer])


def cleanrl(shared=False):
    env = wrappers.NormalizeObservation(wrappers.RecordEpisodeStatistics(Gauge(shared)))
    env = wrappers.TransformObservation(env, lambda x: np.clip(x, -10, 10), env.observation_space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda x: np.clip(x, -10, 10))


class ClippingNormalizer(wrappers.NormalizeObservation):
    def observation(self, observation):
        return np.clip(super().observation(observation), -5, 5)


def subclassed_and_stacked():
    env = wrappers.ClipReward(wrappers.NormalizeReward(ClippingNormalizer(Gauge())), -1, 1)
    return wrappers.FrameStackObservation(env, 2)


def in_rows(num_envs, kind=gymnasium.vector.SyncVectorEnv):
    return kind([cleanrl] * num_envs)


in_subprocesses = functools.partial(in_rows, kind=gymnasium.vector.AsyncVectorEnv)


def around_a_vector(num_envs):
    env = wrappers.vector.NormalizeObservation(gymnasium.vector.SyncVectorEnv([Gauge] * num_envs))
    return wrappers.vector.ClipReward(wrappers.vector.NormalizeReward(env), -10, 10)


def old_gym():
    import gym

    class OldGauge(gym.Env):
        observation_space = gym.spaces.Box(0, 200, (1,))
        action_space = gym.spaces.Discrete(2)

        def reset(self):
            return np.float32([100])

        def step(self, action):
            return np.float32([100]), 50.0 * action, True, {}

    env = gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(OldGauge()))
    env = gym.wrappers.TransformObservation(env, lambda x: np.clip(x, -10, 10))
    return gym.wrappers.TransformReward(env, lambda x: np.clip(x, -10, 10))


def squashed():
    env = wrappers.NormalizeObservation(Gauge())
    return wrappers.TransformObservation(env, np.tanh, env.observation_space)


class Bonus(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + 0.1, *rest


def with_a_bonus():
    return Bonus(wrappers.NormalizeReward(Gauge()))


class GloballySeeded(Gauge):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed)
            random.seed(seed)
        return super().reset()

    def draw(self):
        return np.random.randint(2) ^ random.getrandbits(1)


class Unrepeatable(Gauge):
    generator = np.random.default_rng(0)

    def draw(self):
        return int(self.generator.random() < 0.02)


class Counting(Gauge):
    """All instances go through one list of problems."""

    problems = itertools.cycle([0, 1, 1])

    def draw(self):
        return next(self.problems)


class Noisy(Gauge):
    generator = np.random.default_rng(0)

    def show(self):
        return super().show() + np.float32(self.generator.random() / 10)


class MissionSpace(spaces.Space):
    """Has the name by which MiniGrid's is known."""


class BabyMissionSpace(MissionSpace):
    pass


class Errand(Gauge):
    """Its mission changes with the answer, from the episode `varies_from` on."""

    observation_space = spaces.Dict(image=Gauge.observation_space, mission=BabyMissionSpace())

    def __init__(self, varies_from=np.inf):
        super().__init__()
        self.episodes_left = varies_from

    def draw(self):
        self.episodes_left -= 1
        return super().draw()

    def show(self):
        wanted = self.answer if self.episodes_left < 0 else 0
        return {"image": super().show(), "mission": f"fetch key {wanted}"}


class Walker(gymnasium.Env):
    """Counts from 1 to 8, and then leaves its space. `ending` is what happens on that step."""

    observation_space = spaces.Dict(place=spaces.MultiDiscrete([2, 8], start=[0, 1]))
    action_space = spaces.Discrete(2)

    def __init__(self, ending=None):
        self.ending = ending

    def reset(self, *, seed=None, options=None):
        self.place = 1
        return {"place": np.array([0, self.place])}, {}

    def step(self, action):
        self.place += 1
        flags = [self.place == 9 and self.ending == each for each in ("terminated", "truncated")]
        return {"place": np.array([0, self.place])}, 0.0, *flags, {}


def walkers(num_envs, ending=None):
    return gymnasium.vector.SyncVectorEnv([functools.partial(Walker, ending)] * num_envs)


class Spot(gymnasium.Env):
    """Pays `prize` for saying in which half a small mark is."""

    action_space = spaces.Discrete(2)

    def __init__(self, background, mark, high=255.0, prize=1.0):
        self.observation_space = spaces.Box(0, high, (36, 36, 1))
        self.background = background
        self.mark = mark
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer, column = self.np_random.integers(2, size=2)
        self.image = np.full((36, 36, 1), self.background, np.float32)
        self.image[9 + 15 * self.answer :][:3, 9 + 15 * column :][:, :3] = self.mark
        return self.image, {}

    def step(self, action):
        return self.image, self.prize * (action == self.answer), True, False, {}
