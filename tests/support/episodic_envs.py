"""Tiny environments that need memory, composite actions or whole episodes, or that are uneven."""

import os
import time
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.support.known_answers import CUES, Cue

COMPOSITE = spaces.Dict(
    [
        ("aim", spaces.Box(np.float32([0]), np.float32([4]))),
        ("the tool", spaces.Tuple((spaces.Discrete(CUES, start=2), spaces.MultiBinary(1)))),
    ]
)


class Recall(gymnasium.Env):
    """Shows a cue once, and pays up to 1 for its right action `delay` steps later.

    Guessing earns a third with a discrete action, and under 0.65 with a composite one. With
    `mask`, a wrong choice is forbidden at each step, but not at the one that pays.
    """

    def __init__(self, delay=2, composite=False, mask=False, image=False):
        self._delay, self._composite, self._mask = delay, composite, mask
        self._shown = Cue("image_hwc" if image else "box")
        self.observation_space = self._shown.observation_space
        self.action_space = COMPOSITE if composite else spaces.Discrete(CUES)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._cue, self._steps = int(self.np_random.integers(CUES)), 0
        return self._shown._show(self._cue), self._info()

    def step(self, action):
        if not self.action_space.contains(action):
            raise ValueError(f"The action {action!r} is outside its space.")
        choice = action["the tool"][0] - 2 if self._composite else action
        if not self._legal[choice]:
            raise ValueError(f"The action {action!r} is illegal.")
        reward = float(choice == self._cue)
        if self._composite:
            aimed = 1 - abs(action["aim"][0] - 1 - self._cue) / 4
            reward = (reward + (action["the tool"][1][0] == self._cue % 2) + aimed) / 3
        self._steps += 1
        ended, blank = self._steps > self._delay, np.zeros_like(self._shown._show(0))
        return blank, float(reward * ended), ended, False, self._info()

    def _info(self):
        self._legal = np.ones(CUES, np.int8)
        if not self._mask:
            return {}
        self._legal[self.np_random.integers(CUES)] = self._steps == self._delay
        return {
            "action_mask": {"the tool": (self._legal, None)} if self._composite else self._legal
        }


class LateReward(gymnasium.Env):
    """Pays once, at the end: the share of cues that it got right, plus its unseen task's offset.

    One task has no decision.
    """

    OFFSETS: ClassVar = {"small": 0.0, "large, 'odd'": 1000.0, "negative": -300.0, "empty": 0.0}
    observation_space, action_space = spaces.Box(0, 1, (CUES,)), spaces.Discrete(CUES)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._task = str(self.np_random.choice(list(self.OFFSETS)))
        self._length, self._right = int(self.np_random.integers(1, 6)), []
        return self._show(), {"task": self._task, "no_decision": self._task == "empty"}

    def step(self, action):
        self._right.append(action == self._cue)
        if len(self._right) < self._length:
            return self._show(), 0.0, False, False, {}
        share = float(np.mean(self._right))
        return self._show(), self.OFFSETS[self._task] + share, True, False, {"right": share}

    def _show(self):
        self._cue = self.np_random.integers(CUES)
        return np.eye(CUES, dtype=np.float32)[self._cue]


class Numbered(gymnasium.Env):
    """Shows its seed, episode and step. Episodes of many lengths end in turn truly and by a limit.

    Step s of episode e pays 10 e + s. The environment seeded `stuck` waits in its first step or
    reset (`at`) until the file `until` exists, and the one seeded `dies` exits in its third step.
    """

    observation_space, action_space = spaces.Box(0, np.inf, (3,)), spaces.Discrete(2)

    def __init__(self, stuck=None, at="step", until="", dies=None, slow_s=0.0):
        self._stuck, self._at, self._until, self._dies = stuck, at, until, dies
        self._slow_s = slow_s

    @staticmethod
    def length(seed, episode):
        return 1 + (3 * seed + 5 * episode) % 7

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._seed, self._episode = (
            (self._seed, self._episode + 1) if seed is None else (seed % 1000, 0)
        )
        self._steps = 0
        self._wait("reset")
        return self._show(), {}

    def step(self, action):
        self._wait("step")
        self._steps += 1
        if self._seed == self._dies and self._steps == 3:
            os._exit(3)
        ended = self._steps == self.length(self._seed, self._episode)
        truly = ended and self._episode % 2 == 0
        time.sleep(self._slow_s * truly)
        return self._show(), 10.0 * self._episode + self._steps, truly, ended and not truly, {}

    def _wait(self, where):
        while (self._seed, where) == (self._stuck, self._at) and not os.path.exists(self._until):
            time.sleep(0.01)

    def _show(self):
        return np.float32([self._seed, self._episode, self._steps])


def spread_evenly(episode):
    return np.full(len(episode.reward), episode.reward.sum() / len(episode.reward))


def action_as_reward(episode):
    return episode.action


def total_only(episode):
    return episode.reward.sum()


def not_finite(episode):
    return episode.reward * np.inf
