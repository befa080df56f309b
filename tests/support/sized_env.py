"""An environment of any size, and the memory that a run on it takes."""

import contextlib
import time

import gymnasium
import numpy as np
import psutil
from gymnasium import spaces


class Sized(gymnasium.Env):
    """Random observations, which no compression shrinks. With no `actions`, it takes a Box."""

    def __init__(self, shape=(3,), actions=2):
        is_image = len(shape) == 3
        self.observation_space = spaces.Box(0, 255, shape, np.uint8 if is_image else np.float32)
        self.action_space = spaces.Discrete(actions) if actions else spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        space = self.observation_space
        return (255 * self.np_random.random(space.shape, np.float32)).astype(space.dtype), {}

    def step(self, action):
        return self.reset()[0], 1.0, False, False, {}


def peak_memory(process: psutil.Popen, interval_s: float = 0.2) -> int:
    """Returns the most bytes that a process and its descendants held, sharing counted once."""
    peak = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            members = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in members))
        time.sleep(interval_s)
    return peak
