"""Sums an unroll's rewards into returns, and lets users change the rewards that training sees."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from distributed.config.errors import EnvError
from distributed.config.user_code import own_traceback
from distributed.envs.spec.fields import Array, Field, Observation
from distributed.experience.unroll import Unroll, require_finite

DISCOUNTED_RETURN = "discounted_return"
FIRST_VISIT = "first_visit"
_MOST_REMEMBERED = 20_000


@dataclasses.dataclass(frozen=True)
class CompleteEpisode:
    """What `Collection.rewrite_rewards` is given. Arrays have one row for each step.

    Attributes:
        observation: By field, what each action was chosen on.
        action: As the environment took them; for a Dict or Tuple, nested arrays.
        reward: As the environment gave them.
        terminated: The episode truly ended, and was not cut short.
        metrics: The values of `Env.info_metrics` in its last info.
        task: What `Env.task_key` named, if that is set.
        agent: With several agents, the one whose steps these are.
    """

    observation: Observation
    action: Any
    reward: Array
    terminated: bool
    metrics: Mapping[str, float]
    task: str | None
    agent: str | None = None


def checked_rewards(function: Callable[[Any], Any], given: Any, steps: int, label: str) -> Array:
    """Returns `function(given)`, which must be a finite reward for each of so many steps."""
    try:
        result = function(given)
    except Exception as error:
        raise EnvError(f"{label} failed:\n{own_traceback(error)}") from error
    try:
        rewards = np.asarray(result, np.float64)
    except (TypeError, ValueError):
        rewards = np.zeros(())
    if rewards.shape != (steps,):
        raise EnvError(
            f"{label} must return one reward for each of the {steps:,} steps, not {result!r:.80}."
        )
    require_finite(rewards, "reward", lambda _: f"as {label} returned it")
    return rewards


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


class FirstVisits:
    """Remembers what each environment's episode has shown, from one unroll to the next."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self._names = [field.name for field in fields]
        self._seen: dict[int, set[int]] = collections.defaultdict(set)

    def of(self, unroll: Unroll) -> Array:
        """Returns whether each step led to an observation that is new to its episode."""
        tables = [unroll.observation[name] for name in self._names]
        rows = np.hstack([table.reshape(len(table), -1).view(np.uint8) for table in tables])
        digests = np.array([hash(row.tobytes()) for row in rows])
        envs = np.indices(unroll.valid.shape)[1] if unroll.env is None else unroll.env
        is_last = unroll.ended | ~unroll.valid
        if unroll.cut is not None:
            is_last &= ~unroll.cut
        columns = envs, digests[unroll.before], digests[unroll.after], is_last
        is_new = []
        for env, before, after, ends in zip(*(x.T.ravel().tolist() for x in columns), strict=True):
            seen = self._seen[env]
            seen.add(before)
            is_new.append(after not in seen)
            if ends or len(seen) > _MOST_REMEMBERED:
                seen.clear()
        return np.asarray(np.reshape(is_new, envs.T.shape).T & unroll.valid & ~unroll.terminated)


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
    reward = unroll.reward.astype(np.float64)
    discount = np.full((length, width), gamma)
    for _ in range(n_steps - 1):
        longer = goes_on[last, envs]
        last += longer
        reward += longer * discount * unroll.reward[last, envs]
        discount[longer] *= gamma
    return reward, discount * ~unroll.terminated[last, envs], last


def _discounted_sums(total: Array, decay: Array) -> Array:
    """Adds to each row of `total` the sum before it, times the `decay` between the two."""
    decay = np.concatenate([np.zeros_like(total[:1]), decay])
    span = 1
    while span < len(total):
        total[span:] += decay[span:] * total[:-span]
        decay[span:] *= decay[:-span]
        span *= 2
    return total
