"""The random numbers that a policy samples with. With zeros instead, it acts greedily."""

import math
from typing import Literal, NamedTuple

import numpy as np

from distributed.envs.spec import Array


class Noise(NamedTuple):
    kind: Literal["normal", "gumbel"]
    size: int

    def draw(self, random: np.random.Generator, *batch_shape: int) -> Array:
        shape = (*batch_shape, self.size)
        if self.kind == "normal":
            return random.standard_normal(shape, np.float32)
        values = random.standard_exponential(shape, np.float32)
        values += np.float32(1e-20)
        gumbel: Array = np.negative(np.log(values, out=values), out=values)
        return gumbel


class Exploration:
    """The noise that a collector's environments act with. By default each draw is independent."""

    def __init__(self, noise: Noise) -> None:
        self._noise = noise

    def reset(self, random: np.random.Generator, envs: int) -> None:
        self._random = random

    def draw(self, envs: Array) -> Array:
        """Returns float32 [len(envs), noise.size] for one step of the environments `envs`."""
        return self._noise.draw(self._random, len(envs))

    def end_episode(self, env: int) -> None:
        """Is told of each episode that has ended, by the end of its unroll at the latest."""

    def draw_steps(self, steps: int, envs: int) -> Array:
        """Returns `draw` for so many steps of all environments, stacked."""
        if type(self).draw is Exploration.draw:
            return self._noise.draw(self._random, steps, envs)
        return np.stack([self.draw(np.arange(envs)) for _ in range(steps)])


class CorrelatedExploration(Exploration):
    """An Ornstein-Uhlenbeck process for each environment.

    Each draw alone is still standard normal, so the policy's distribution at a step is unchanged.
    """

    def __init__(self, noise: Noise, correlation: float) -> None:
        super().__init__(noise)
        self._kept, self._fresh = correlation, math.sqrt(1 - correlation**2)

    def reset(self, random: np.random.Generator, envs: int) -> None:
        super().reset(random, envs)
        self._last = self._noise.draw(random, envs)

    def draw(self, envs: Array) -> Array:
        drawn: Array = self._kept * self._last[envs] + self._fresh * super().draw(envs)
        self._last[envs] = drawn
        return drawn
