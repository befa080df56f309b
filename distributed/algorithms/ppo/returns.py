"""Discounted returns, which scale PPO's rewards and which a task's baseline is compared with."""

import numpy as np

from distributed.algorithms.unroll import Unroll
from distributed.envs.spec import Array

DISCOUNTED_RETURN = "discounted_return"


class RunningReturns:
    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._carried: Array | None = None

    def of(self, unroll: Unroll) -> Array:
        """Returns the sum up to each step. Unrolls must come in order."""
        length, width = unroll.reward.shape
        if self._carried is None:
            self._carried = np.zeros(width)
        goes_on = unroll.valid & ~(unroll.terminated | unroll.truncated)
        total = unroll.reward.astype(np.float64)
        if unroll.env is None or unroll.cut is None:
            total[0] += self._gamma * self._carried
            total = _discounted_sums(total, self._gamma * goes_on[:-1])
            self._carried = total[-1] * goes_on[-1]
            return total.astype(np.float32)
        # Column after column, each environment's steps are one stretch.
        env, total, goes_on = (
            unroll.env.T.ravel(),
            total.T.ravel(),
            (goes_on | unroll.cut).T.ravel(),
        )
        self._carried = np.pad(self._carried, (0, max(0, env.max() + 1 - len(self._carried))))
        is_same = env[:-1] == env[1:]
        first, last = np.append(True, ~is_same), np.append(~is_same, True)
        total[first] += self._gamma * self._carried[env[first]]
        total = _discounted_sums(total, self._gamma * (goes_on[:-1] & is_same))
        self._carried[env[last]] = total[last] * goes_on[last]
        return total.reshape(width, length).T.astype(np.float32)


def returns_to_go(unroll: Unroll, gamma: float) -> Array:
    """Returns the sum from each step to the end of its episode, for whole episodes."""
    decay = gamma * ~(unroll.terminated | unroll.truncated)[:-1]
    total = _discounted_sums(unroll.reward[::-1].astype(np.float64), decay[::-1])
    return total[::-1].astype(np.float32)


def _discounted_sums(total: Array, decay: Array) -> Array:
    """Adds to each row of `total` the sum before it, times the `decay` between the two."""
    decay, span = np.concatenate([np.zeros_like(total[:1]), decay]), 1
    while span < len(total):
        total[span:] += decay[span:] * total[:-span]
        decay[span:] *= decay[:-span]
        span *= 2
    return total
