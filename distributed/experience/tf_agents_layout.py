"""Lays steps out as TF-Agents does, with a boundary step after each episode's last."""

from typing import Any, NamedTuple

import numpy as np

from distributed.envs.spec.fields import Array
from distributed.experience.unroll import FIRST

_INFO_PREFIX = "policy_info/"
FIRST_STEP, MID_STEP, LAST_STEP = np.arange(3, dtype=np.int32)  # TF-Agents' `StepType`.


def info_name(index: int) -> str:
    """Names a leaf of the collect policy's policy_info among an unroll's extras."""
    return f"{_INFO_PREFIX}{index}"


class TrajectorySteps(NamedTuple):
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


def as_trajectories(steps: Any) -> TrajectorySteps:
    """Returns an `Unroll` or a `Rollout` as sequences, with the axes [environment, time].

    Each ends with the observation after its last step, to bootstrap from. Shorter ones are padded
    at the start with boundary steps, which agents leave out of their losses.
    """
    valid = steps.valid
    is_followed = np.concatenate([valid[1:], np.ones_like(valid[:1])])
    ends = steps.terminated | steps.truncated | ~is_followed
    has_sequel = valid & ends
    has_sequel[-1] = valid[-1]
    # The last axis holds a step, and then the entry for the observation that followed it.
    exists = np.stack([valid.T, has_sequel.T], axis=-1)
    counts = exists.sum(axis=(1, 2))
    env, time, is_sequel = np.nonzero(exists)
    length = max(2, counts.max())
    place = np.arange(len(env)) + (length - counts.cumsum())[env]
    is_taken = is_sequel == 0
    ended = ends[time, env]

    def laid_out(values: Array, padding: Any) -> Array:
        result = np.empty((len(counts), length, *values.shape[1:]), values.dtype)
        result[...] = padding
        result[env, place] = values
        return result

    def repeated(values: Array) -> Array:
        return laid_out(values[time, env], values[0][:, None])

    starts = np.where(steps.extras[FIRST][time, env], FIRST_STEP, MID_STEP)
    follows = np.where(ended, LAST_STEP, MID_STEP)
    restarts = np.where(ended, FIRST_STEP, MID_STEP)
    rows = np.where(is_taken, steps.before[time, env], steps.after[time, env])
    goes_on = ~(is_taken & steps.terminated[time, env])
    return TrajectorySteps(
        step_type=laid_out(np.where(is_taken, starts, follows), LAST_STEP),
        observation=laid_out(rows, steps.before[0][:, None]),
        choice=repeated(steps.choice),
        info={n: repeated(x) for n, x in steps.extras.items() if n.startswith(_INFO_PREFIX)},
        next_step_type=laid_out(np.where(is_taken, follows, restarts), FIRST_STEP),
        reward=laid_out(steps.reward[time, env] * is_taken, 0),
        discount=laid_out(goes_on.astype(np.float32), 1),
        is_taken=laid_out(is_taken, False),
    )
