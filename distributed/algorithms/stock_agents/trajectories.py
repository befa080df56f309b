"""Lays steps out as TF-Agents does, with a boundary step after each episode's last."""

from typing import Any, NamedTuple

import numpy as np
from tf_agents.trajectories.time_step import StepType

from distributed.algorithms.rollout import Rollout
from distributed.algorithms.unroll import FIRST
from distributed.envs.spec import Array

INFO_PREFIX = "policy_info/"


def info_name(index: int) -> str:
    """Names a leaf of the collect policy's policy_info among an unroll's extras."""
    return f"{INFO_PREFIX}{index}"


class Steps(NamedTuple):
    """The fields of a `Trajectory`, with a flat action and a flat policy_info.

    Attributes:
        observation: By field; or, beside a table of observations, rows of that table.
        is_taken: An environment took this step. The others are boundaries, or the last
            observation of a sequence, and repeat the action and the info of the step before.
    """

    step_type: Any
    observation: Any
    choice: Any
    info: dict[str, Any]
    next_step_type: Any
    reward: Any
    discount: Any
    is_taken: Any


def sequences(rollout: Rollout) -> Steps:
    """Returns a sequence for each environment, with the axes [environment, time].

    Each ends with the observation after its last step, to bootstrap from. Shorter ones are padded
    at the start with boundary steps, which agents leave out of their losses.
    """
    valid = rollout.valid
    is_followed = np.concatenate([valid[1:], np.ones_like(valid[:1])])
    ends = rollout.terminated | rollout.truncated | ~is_followed
    has_sequel = valid & ends
    has_sequel[-1] = valid[-1]
    # The last axis holds a step, and then the entry for the observation that followed it.
    exists = np.stack([valid.T, has_sequel.T], axis=-1)
    counts = exists.sum(axis=(1, 2))
    env, time, is_sequel = np.nonzero(exists)
    length = max(2, counts.max())
    place = np.arange(len(env)) + (length - counts.cumsum())[env]
    is_taken, ended = is_sequel == 0, ends[time, env]

    def laid_out(values: Array, padding: Any) -> Array:
        result = np.empty((len(counts), length, *values.shape[1:]), values.dtype)
        result[...] = padding
        result[env, place] = values
        return result

    def repeated(values: Array) -> Array:
        return laid_out(values[time, env], values[0][:, None])

    starts = np.where(rollout.extras[FIRST][time, env], StepType.FIRST, StepType.MID)
    follows = np.where(ended, StepType.LAST, StepType.MID)
    restarts = np.where(ended, StepType.FIRST, StepType.MID)
    rows = np.where(is_taken, rollout.before[time, env], rollout.after[time, env])
    goes_on = ~(is_taken & rollout.terminated[time, env])
    return Steps(
        step_type=laid_out(np.where(is_taken, starts, follows), StepType.LAST),
        observation=laid_out(rows, rollout.before[0][:, None]),
        choice=repeated(rollout.choice),
        info={n: repeated(x) for n, x in rollout.extras.items() if n.startswith(INFO_PREFIX)},
        next_step_type=laid_out(np.where(is_taken, follows, restarts), StepType.FIRST),
        reward=laid_out(rollout.reward[time, env] * is_taken, 0),
        discount=laid_out(goes_on.astype(np.float32), 1),
        is_taken=laid_out(is_taken, False),
    )
