"""The running discounted return of each environment, whose spread scales PPO's rewards."""

import numpy as np

from distributed.algorithms.unroll import Unroll
from distributed.envs.spec import Array

DISCOUNTED_RETURN = "discounted_return"


class RunningReturns:
    def __init__(self, gamma: float) -> None:
        self._gamma = gamma
        self._carried: Array | float = 0.0

    def of(self, unroll: Unroll) -> Array:
        """Returns the sum up to each step. Unrolls must come in order."""
        goes_on = unroll.valid & ~(unroll.terminated | unroll.truncated)
        total = unroll.reward.astype(np.float64)
        total[0] += self._gamma * self._carried
        decay = np.zeros_like(total)
        decay[1:] = self._gamma * goes_on[:-1]
        span = 1
        while span < len(total):
            total[span:] += decay[span:] * total[:-span]
            decay[span:] *= decay[:-span]
            span *= 2
        self._carried = total[-1] * goes_on[-1]
        return total.astype(np.float32)
