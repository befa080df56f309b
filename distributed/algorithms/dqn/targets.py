"""DQN's targets without TensorFlow: rescaling (Pohlen et al., 2018), and a collector's errors."""

from typing import Any

import numpy as np

from distributed.algorithms.dqn.settings import DQN
from distributed.envs.spec.fields import Array
from distributed.experience.rewards import n_step_returns
from distributed.experience.unroll import Unroll

CHOSEN_VALUE = "chosen_value"
BEST_VALUE = "best_value"
RETURN_SIZE = "return_size"
_LINEAR_SHARE = 1e-3


def rescaled(value: Any) -> Any:
    """Returns sign(x) (sqrt(|x| + 1) - 1) + 0.001 x."""
    return value / ((abs(value) + 1) ** 0.5 + 1) + _LINEAR_SHARE * value


def slope_of_rescaled(value: Any) -> Any:
    """Returns the derivative of `rescaled`."""
    return 0.5 / (abs(value) + 1) ** 0.5 + _LINEAR_SHARE


def unscaled(value: Any) -> Any:
    """Undoes `rescaled`. The usual formula loses most of a float32's digits near zero."""
    slope = 1 + 2 * _LINEAR_SHARE
    root = 2 * value / (slope + (slope**2 + 4 * _LINEAR_SHARE * abs(value)) ** 0.5)
    return root * (abs(root) + 2)


def td_errors(unroll: Unroll, settings: DQN) -> Array:
    """Estimates each step's error from the values that the collector computed to act."""
    assert settings.gamma is not None
    reward, discount, last = n_step_returns(unroll, settings.gamma, settings.n_step_returns)
    reward = reward / unroll.extras.get(RETURN_SIZE, 1)
    best = unroll.extras[BEST_VALUE]
    # Nothing was computed for the observation after a cut, so the one before stands in.
    following = best.copy()
    np.copyto(following[:-1], best[1:], where=unroll.valid[1:] & ~unroll.truncated[:-1])
    bootstrap = np.take_along_axis(following, last, axis=0)
    chosen = unroll.extras[CHOSEN_VALUE]
    in_rewards = unscaled if settings.rescale_values else np.asarray
    penalty = (settings.advantage_learning or 0) * (in_rewards(best) - in_rewards(chosen))
    targets = reward + discount * in_rewards(bootstrap) - penalty
    return np.asarray((rescaled(targets) if settings.rescale_values else targets) - chosen)
