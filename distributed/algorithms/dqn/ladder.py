"""Ape-X's exploration: a fixed epsilon for each environment."""

import numpy as np

from distributed.algorithms.inference.noise import Exploration, Noise
from distributed.envs.spec import Array

_FEWEST_RUNGS = 8
_MOST_STEPS_ON_A_RUNG = 10_000
# Gumbel noise so far out that `ActionValues.sample` explores for every epsilon, or only for 1.
_EXPLORE, _EXPLOIT = np.float32(-10), np.float32(10)


class EpsilonLadder(Exploration):
    """Every collector covers the whole ladder, so the mix is the same however many there are.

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
