"""Environments whose steps take time but no CPU, so that many of them fit on few cores."""

import math
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import numpy as np


class Sleeping(gymnasium.Env):
    """Environment i of a run, known by its first seed, sleeps for `step_s[i % len(step_s)]`."""

    observation_space = gymnasium.spaces.Box(-1.0, 1.0, (4,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, step_s: Sequence[float] = (0.0,), image: Sequence[int] = ()) -> None:
        if image:
            self.observation_space = gymnasium.spaces.Box(0, 255, image, np.uint8)
        self._blank = np.zeros(image or 4, self.observation_space.dtype)
        self._choices, self._step_s = step_s, step_s[0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        super().reset(seed=seed)
        if seed is not None:
            self._step_s = self._choices[seed % len(self._choices)]
        return self._blank, {}

    def step(self, action: int) -> tuple[Any, ...]:
        time.sleep(self._step_s)
        return self._blank, float(action), False, False, {}


class Uneven(Sleeping):
    """Sleeps for 1 ms a step, in episodes of 50 to 150 steps, and besides for each `kind`:

    - heavy_tail: 500 ms instead, once in 100 steps.
    - slow_reset: 2 s in each reset.
    - slow_last_step: a log-normal time in the last step, with a median of 300 ms and a sigma of 1.
    """

    MEAN_STEP_S: ClassVar = {
        "heavy_tail": 0.99 * 0.001 + 0.01 * 0.5,
        "slow_reset": 0.001 + 2 / 100,
        "slow_last_step": 0.001 + 0.3 * math.exp(0.5) / 100,
    }

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        gymnasium.Env.reset(self, seed=seed)
        self._left = int(self.np_random.integers(50, 151))
        time.sleep(2 * (self._kind == "slow_reset"))
        return np.zeros(4, np.float32), {}

    def step(self, action: int) -> tuple[Any, ...]:
        self._left, seconds = self._left - 1, 0.001
        if self._kind == "heavy_tail" and self.np_random.random() < 0.01:
            seconds = 0.5
        elif self._kind == "slow_last_step" and not self._left:
            seconds += self.np_random.lognormal(math.log(0.3), 1)
        time.sleep(seconds)
        return np.zeros(4, np.float32), float(action), not self._left, False, {}


class MarksFirstStep(gymnasium.Wrapper):
    """Writes the time of its process's first step to a file in `folder`, named by process id."""

    def __init__(self, env: gymnasium.Env, folder: str) -> None:
        super().__init__(env)
        self._mark: Path | None = Path(folder, str(os.getpid()))

    def step(self, action: Any) -> Any:
        if self._mark and not self._mark.exists():
            self._mark.write_text(str(time.time()))
        self._mark = None
        return super().step(action)
