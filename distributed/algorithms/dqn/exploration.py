"""When DQN's environments explore: by Ape-X's ladder of epsilons, and for several steps on end."""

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


class ExtendedExploration(Exploration):
    """Keeps each draw of `inner` for a geometric number of steps, so a random action is repeated.

    The share of random actions is still epsilon.
    """

    def __init__(self, inner: Exploration, mean_steps: float) -> None:
        super().__init__(inner._noise)
        self._inner, self._renewal = inner, 1 / mean_steps

    def reset(self, random: np.random.Generator, envs: int) -> None:
        super().reset(random, envs)
        self._inner.reset(random, envs)
        self._kept = self._inner.draw(np.arange(envs))

    def draw(self, envs: Array) -> Array:
        is_renewed = self._random.random((len(envs), 1)) < self._renewal
        self._kept[envs] = drawn = np.where(is_renewed, self._inner.draw(envs), self._kept[envs])
        return drawn

    def end_episode(self, env: int) -> None:
        self._inner.end_episode(env)
