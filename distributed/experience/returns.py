"""Discounted sums of an unroll's rewards: so far, to the episode's end, or over n steps."""

import numpy as np

from distributed.envs.spec.fields import Array
from distributed.experience.unroll import Unroll

DISCOUNTED_RETURN = "discounted_return"


class RunningReturns:
    """Carries each environment's discounted sum from one unroll to the next."""

    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._carried: Array | None = None

    def of(self, unroll: Unroll) -> Array:
        """Returns the sum up to each step. Unrolls must come in order."""
        length, width = unroll.reward.shape
        if self._carried is None:
            self._carried = np.zeros(width)
        goes_on = unroll.valid & ~unroll.ended
        total = unroll.reward.astype(np.float64)
        if unroll.env is None or unroll.cut is None:
            total[0] += self._gamma * self._carried
            total = _discounted_sums(total, self._gamma * goes_on[:-1])
            self._carried = total[-1] * goes_on[-1]
            return total.astype(np.float32)
        # Column after column, each environment's steps are one stretch.
        env = unroll.env.T.ravel()
        total = total.T.ravel()
        goes_on = (goes_on | unroll.cut).T.ravel()
        self._carried = np.pad(self._carried, (0, max(0, env.max() + 1 - len(self._carried))))
        is_same = env[:-1] == env[1:]
        first, last = np.append(True, ~is_same), np.append(~is_same, True)
        total[first] += self._gamma * self._carried[env[first]]
        total = _discounted_sums(total, self._gamma * (goes_on[:-1] & is_same))
        self._carried[env[last]] = total[last] * goes_on[last]
        return total.reshape(width, length).T.astype(np.float32)


def returns_to_go(unroll: Unroll, gamma: float) -> Array:
    """Returns the sum from each step to the end of its episode, for whole episodes."""
    decay = gamma * ~unroll.ended[:-1]
    total = _discounted_sums(unroll.reward[::-1].astype(np.float64), decay[::-1])
    return total[::-1].astype(np.float32)


def n_step_returns(unroll: Unroll, gamma: float, n_steps: int) -> tuple[Array, Array, Array]:
    """Returns, per step, the summed reward, the discount after it, and the last step summed.

    A sum stops at the end of its episode, and at the end of the unroll.
    """
    length, width = unroll.reward.shape
    envs = np.arange(width)
    goes_on = np.zeros_like(unroll.valid)
    goes_on[:-1] = unroll.valid[1:] & ~unroll.ended[:-1]
    last = np.repeat(np.arange(length)[:, None], width, axis=1)
    reward, discount = unroll.reward.astype(np.float64), np.full((length, width), gamma)
    for _ in range(n_steps - 1):
        longer = goes_on[last, envs]
        last += longer
        reward += longer * discount * unroll.reward[last, envs]
        discount[longer] *= gamma
    return reward, discount * ~unroll.terminated[last, envs], last


def _discounted_sums(total: Array, decay: Array) -> Array:
    """Adds to each row of `total` the sum before it, times the `decay` between the two."""
    decay, span = np.concatenate([np.zeros_like(total[:1]), decay]), 1
    while span < len(total):
        total[span:] += decay[span:] * total[:-span]
        decay[span:] *= decay[:-span]
        span *= 2
    return total
