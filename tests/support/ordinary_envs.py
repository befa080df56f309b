"""Environments as people write them. Each asks ten questions, and pays 1 for a right answer."""

import argparse
import enum
import os
from pathlib import Path

import gin
import gymnasium
import numpy as np
from gymnasium import spaces

from distributed.config.user_code import import_object


class Quiz(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = spaces.Box(0, 1, (3,))
    action_space = spaces.Discrete(3)

    def __init__(self, length=10, render_mode=None):
        self.length, self.render_mode = length, render_mode

    def show(self):
        return np.eye(3, dtype=np.float32)[self.answer]

    def pay(self, action):
        return float(action == self.answer)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.asked, self.answer = 0, int(self.np_random.integers(3))
        return self.show(), {}

    def step(self, action):
        reward = self.pay(action)
        self.asked, self.answer = self.asked + 1, int(self.np_random.integers(3))
        return self.show(), reward, self.asked == self.length, False, {}

    def render(self):
        return np.full((32, 32, 3), 100 * self.answer, np.uint8)


class CornerDot(Quiz):
    """The answer is which of the last three pixels of the last row is lit, from 0 to 1."""

    def __init__(self, shape, high=1.0):
        super().__init__()
        self.observation_space = spaces.Box(0, high, (*shape, 1))

    def show(self):
        picture = np.full(self.observation_space.shape, 0.25, np.float32)
        picture[-1, -1 - self.answer] = 1
        return picture


class PictureAndKey(Quiz):
    """The answer is the place of the picture's band plus the key, modulo 3."""

    observation_space = spaces.Dict(
        picture=spaces.Box(0, 255, (36, 36, 1), np.uint8), key=spaces.Discrete(3)
    )

    def show(self):
        picture, key = np.zeros((36, 36, 1), np.uint8), int(self.np_random.integers(3))
        picture[12 * ((self.answer - key) % 3) :][:12] = 255
        return {"picture": picture, "key": key}


class PowerPlant(Quiz):
    action_space = spaces.Box(0, 2e6, (1,))

    def pay(self, action):
        return 1 - abs(float(action[0]) / 2e6 - (self.answer + 1) / 4)


class OddKeys(Quiz):
    """Has its mask in the observation, and refuses the one answer that this forbids."""

    KEYS = ("left arm", "a/b", "action", "_noise", "", "größe:0", "Speed", "speed", "a-b", "a_b")
    observation_space = spaces.Dict(
        [*((key, spaces.Box(0, 1, (3,))) for key in KEYS), ("action_mask", spaces.MultiBinary(3))]
    )

    def show(self):
        mask = np.int8(np.arange(3) != (self.answer + 1) % 3)
        return dict.fromkeys(self.KEYS, super().show()) | {"action_mask": mask}

    def pay(self, action):
        if action == (self.answer + 1) % 3:
            raise ValueError("That answer is masked.")
        return super().pay(action)


class Emulator(Quiz):
    """Can be made once in a process, even after it has been closed."""

    was_made = False

    def __init__(self, render_mode=None):
        if Emulator.was_made:
            raise RuntimeError("only one emulator per process")
        Emulator.was_made = True
        super().__init__(render_mode=render_mode)


def script_like(render_mode=None, **kwargs):
    """Reads the command line and flags of its own, and moves into its folder."""
    from tests.support.own_absl_flags import SEED

    parser = argparse.ArgumentParser()
    parser.add_argument("--length", type=int, default=4)
    Path("assets").mkdir(exist_ok=True)
    os.chdir("assets")
    assert kwargs == {"walls": {(0, 1): {2, 3}}, "far": float("inf")}
    return Quiz(parser.parse_args().length + SEED.value, render_mode)


@gin.constants_from_enum
class Pace(enum.Enum):
    SLOW = 2


@gin.configurable
def questions(count=1):
    return count


@gin.configurable
def scoped_quiz(pace=None, extra=0, never_read=None):
    return gymnasium.wrappers.TransformReward(Quiz(questions() + extra), lambda _: pace.value)


@gin.configurable
def weighted(weight=1):
    return lambda result: weight * result.eval_return


def in_other_units(env="CartPole-v1", reward=1.0, scale=1.0, shift=0.0, **kwargs):
    """Returns a task with its rewards multiplied, and its Box spaces scaled and shifted."""
    task = gymnasium.make(env, **kwargs) if ":" not in env else import_object(env)(**kwargs)
    space = gymnasium.spaces.Box(-np.inf, np.inf, task.observation_space.shape)
    task = gymnasium.wrappers.TransformObservation(
        task, lambda seen: np.float32(seen * scale + shift), space
    )
    if isinstance(actions := task.action_space, gymnasium.spaces.Box):
        bounds = (np.float32(each * scale + shift) for each in (actions.low, actions.high))
        task = gymnasium.wrappers.TransformAction(
            task,
            lambda given: np.float32(np.clip((given - shift) / scale, actions.low, actions.high)),
            gymnasium.spaces.Box(*bounds),
        )
    return gymnasium.wrappers.TransformReward(task, lambda value: value * reward)
