"""The random numbers that a policy samples with. With zeros instead, it acts greedily."""

import math
from typing import Literal, NamedTuple

import numpy as np

from distributed.envs.spec.fields import Array

_LONGEST_REPEAT = 100
_FEWEST_RUNGS = 8
_MOST_STEPS_ON_A_RUNG = 10_000
# Gumbel noise so far out that `ActionValues.sample` explores for every epsilon, or only for 1.
_EXPLORE, _EXPLOIT = np.float32(-10), np.float32(10)


class Noise(NamedTuple):
    """The kind and the number of random numbers that one sample takes."""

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
        """Starts afresh for so many environments, and draws from `random` from now on."""
        self._random = random

    def draw(self, envs: Array) -> Array:
        """Returns float32 [len(envs), noise.size] for one step of the environments `envs`."""
        return self._noise.draw(self._random, len(envs))

    def end_episode(self, env: int) -> None:
        """Notes that an episode has ended. It is called by the end of that unroll at the latest."""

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
        self._kept = correlation
        self._fresh = math.sqrt(1 - correlation**2)

    def reset(self, random: np.random.Generator, envs: int) -> None:
        super().reset(random, envs)
        self._last = self._noise.draw(random, envs)

    def draw(self, envs: Array) -> Array:
        drawn: Array = self._kept * self._last[envs] + self._fresh * super().draw(envs)
        self._last[envs] = drawn
        return drawn


class EpsilonLadder(Exploration):
    """Gives each of DQN's environments an epsilon of its own, as Ape-X does.

    Every collector covers the whole ladder, so the mix is the same however many there are.
    With fewer environments than rungs, each moves to the next rung once its episode has ended.
    """

    def __init__(self, noise: Noise, largest: float, exponent: float) -> None:
        super().__init__(noise)
        self._largest, self._exponent = largest, exponent

    def reset(self, random: np.random.Generator, envs: int) -> None:
        super().reset(random, envs)
        count = max(envs, _FEWEST_RUNGS)
        self._epsilons = self._largest ** (1 + self._exponent * np.linspace(0, 1, count))
        self._rotates = envs < count
        start = random.integers(count) if self._rotates else 0
        self._rungs = (start + np.arange(envs) * count // envs) % count
        self._steps_left = np.full(envs, _MOST_STEPS_ON_A_RUNG)

    def draw(self, envs: Array) -> Array:
        if self._rotates:
            moving = envs[self._steps_left[envs] <= 0]
            self._rungs[moving] = (self._rungs[moving] + 1) % len(self._epsilons)
            self._steps_left[moving] = _MOST_STEPS_ON_A_RUNG
            self._steps_left[envs] -= 1
        noise = super().draw(envs)
        explores = self._random.random(len(envs)) < self._epsilons[self._rungs[envs]]
        noise[:, -1] = np.where(explores, _EXPLORE, _EXPLOIT)
        return noise

    def end_episode(self, env: int) -> None:
        self._steps_left[env] = 0


class ExtendedExploration(Exploration):
    """Keeps each draw of `inner` for several steps, so a random action is repeated.

    The share of random actions is still epsilon. With `mean_steps`, their number is geometric.
    Without, it has the heavy tail of Dabney et al. (2021), which favours no time scale.
    """

    def __init__(self, inner: Exploration, mean_steps: float | None) -> None:
        super().__init__(inner._noise)
        self._inner = inner
        self._mean_steps = mean_steps

    def reset(self, random: np.random.Generator, envs: int) -> None:
        super().reset(random, envs)
        self._inner.reset(random, envs)
        self._kept = self._inner.draw(np.arange(envs))
        self._steps_left = self._durations(envs)

    def draw(self, envs: Array) -> Array:
        offered = self._inner.draw(envs)
        is_renewed = self._steps_left[envs] == 0
        if len(renewed := envs[is_renewed]):
            self._kept[renewed] = offered[is_renewed]
            self._steps_left[renewed] = self._durations(len(renewed))
        self._steps_left[envs] -= 1
        drawn: Array = self._kept[envs]
        return drawn

    def _durations(self, count: int) -> Array:
        if self._mean_steps:
            return self._random.geometric(1 / self._mean_steps, count)
        durations: Array = np.minimum(self._random.zipf(2, count), _LONGEST_REPEAT)
        return durations

    def end_episode(self, env: int) -> None:
        self._inner.end_episode(env)
