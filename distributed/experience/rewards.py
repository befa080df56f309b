"""Lets users change the rewards that training sees. Returns and scores stay as they are."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from distributed.config.errors import EnvError
from distributed.config.user_code import own_traceback
from distributed.envs.spec.fields import Array, Observation
from distributed.experience.replay_rows import Transitions
from distributed.experience.unroll import Unroll, require_finite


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


def with_rewards(unroll: Unroll, rewards: Callable[[Transitions], Any]) -> Unroll:
    """Returns the unroll with the rewards that this function gives to its valid steps."""
    valid = unroll.valid
    before = {name: table[unroll.before[valid]] for name, table in unroll.observation.items()}
    after = {name: table[unroll.after[valid]] for name, table in unroll.observation.items()}
    discount = (~unroll.terminated[valid]).astype(np.float32)
    weight = np.ones_like(discount)
    steps = Transitions(before, unroll.choice[valid], unroll.reward[valid], discount, after, weight)
    reward = np.zeros_like(unroll.reward)
    reward[valid] = checked_rewards(rewards, steps, len(discount), "The builder's rewards()")
    return dataclasses.replace(unroll, reward=reward)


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
