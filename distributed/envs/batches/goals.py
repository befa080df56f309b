"""Scores a goal environment's episodes for the goals that they reached (Andrychowicz et al., 2017).

It runs beside the environment, which alone has the reward function and each step's info.
"""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from distributed.config.errors import EnvError
from distributed.config.user_code import own_traceback
from distributed.envs.adapters.attributes import find_method
from distributed.envs.batches.batch import Relabeling
from distributed.envs.batches.setup import Hindsight
from distributed.envs.spec.fields import ACHIEVED_GOAL, DESIRED_GOAL, Array

_ADVICE = "Correct that, or do without hindsight: SAC.hindsight = False, or DQN.hindsight = False."
_TOLERANCE = 1e-4


class GoalRecorder:
    """Steps one environment, and keeps what each step has achieved until the episode ends."""

    def __init__(self, env: Any, hindsight: Hindsight) -> None:
        self._env = env
        self._hindsight = hindsight
        self._reward = _GoalFunction(env, "compute_reward")
        has_rule = find_method(env, "compute_terminated")
        self._terminated = _GoalFunction(env, "compute_terminated") if has_rule else None
        self._inferred = _InferredTermination()
        self._random = np.random.default_rng(0)
        self.start(None)

    def start(self, seed: int | None) -> None:
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self._achieved: list[Any] = []
        self._desired: list[Any] = []
        self._infos: list[dict[str, Any]] = []

    def step(self, action: Any) -> Any:
        result = observation, reward, terminated, _, info = self._env.step(action)
        self._achieved.append(copy.deepcopy(observation[ACHIEVED_GOAL]))
        self._desired.append(copy.deepcopy(observation[DESIRED_GOAL]))
        self._infos.append(dict(info or {}))
        self._last_reward = reward
        # An ending may have a reward of its own, such as a crash's.
        if self._hindsight.checks and not terminated:
            self._check_last_reward()
        return result

    def finish(self, terminated: bool) -> Relabeling:
        """Scores the episode that has just ended."""
        own = self._reward(self._achieved, self._desired, self._infos)
        is_at_goal = self._has_ended_at_goal(own, terminated)
        if is_at_goal:  # Whatever else that step paid was for the goal too.
            own[-1] = self._last_reward

        length = len(own)
        steps = np.arange(length)[:, None]
        sources = np.full((length, self._hindsight.goals), length - 1)
        if self._hindsight.strategy == "future":
            sources = self._random.integers(steps, length, sources.shape)
        scored = np.minimum(steps + np.arange(self._hindsight.n_steps), length - 1)[:, None]
        rewards, ends = self._scores(*np.broadcast_arrays(scored, sources[..., None]))
        if terminated and not is_at_goal:
            ends |= scored == length - 1
        return Relabeling(sources - steps, rewards - own[scored], ends)

    def _scores(self, steps: Array, sources: Array) -> tuple[Array, Array]:
        """Returns each step's reward and termination, with its source's achievement as the goal."""
        length = len(self._infos)
        pairs, places = np.unique(steps.ravel() * length + sources.ravel(), return_inverse=True)
        arguments = (
            [self._achieved[step] for step in pairs // length],
            [self._achieved[source] for source in pairs % length],
            [self._infos[step] for step in pairs // length],
        )
        rewards = self._reward(*arguments)
        ends = self._terminated(*arguments) != 0 if self._terminated else self._inferred(rewards)
        return rewards[places].reshape(steps.shape), ends[places].reshape(steps.shape)

    def _has_ended_at_goal(self, rewards: Array, terminated: bool) -> bool:
        """Whether the episode terminated for reaching its goal, and so not for other goals."""
        if not self._terminated:
            return self._inferred.learn(rewards, terminated, self._infos[-1])
        return terminated and bool(self._terminated(*self._last_step())[0])

    def _last_step(self) -> tuple[list[Any], ...]:
        return self._achieved[-1:], self._desired[-1:], self._infos[-1:]

    def _check_last_reward(self) -> None:
        (computed,) = self._reward(*self._last_step())
        if not np.isclose(computed, self._last_reward, _TOLERANCE, _TOLERANCE * abs(computed)):
            raise EnvError(
                f"step() gave the reward {self._last_reward}, and compute_reward() gives "
                f"{computed:g} for the same goals and info. A wrapper may change the rewards or "
                f"the goals. {_ADVICE}"
            )


class _InferredTermination:
    """Tells from its reward whether a step reaches the goal and ends the episode.

    It does if no step with so high a reward has ever been followed by another.
    """

    def __init__(self) -> None:
        self._lowest_going_on = math.inf
        self._highest_going_on = -math.inf
        self._has_seen_goal_end = False

    def learn(self, rewards: Array, terminated: bool, info: Mapping[str, Any]) -> bool:
        """Takes in a real episode, and returns whether that terminated at its goal."""
        going_on = rewards[:-1] if terminated else rewards
        self._lowest_going_on = going_on.min(initial=self._lowest_going_on)
        self._highest_going_on = going_on.max(initial=self._highest_going_on)
        is_success = info.get("is_success", info.get("success"))
        if is_success is None:
            is_success = rewards[-1] > self._highest_going_on
        is_at_goal = terminated and bool(is_success)
        self._has_seen_goal_end |= is_at_goal
        return is_at_goal

    def __call__(self, rewards: Array) -> Array:
        # A dense reward has higher values than any so far, whether or not goals end episodes.
        is_sparse = self._lowest_going_on == self._highest_going_on
        return (rewards > self._highest_going_on) & (self._has_seen_goal_end or is_sparse)


class _GoalFunction:
    """Calls a method of the environment on many steps: at once, if that gives the same."""

    def __init__(self, env: Any, name: str) -> None:
        self._name = name
        self._method: Callable[..., Any] = find_method(env, name)
        self._takes_batches: bool | None = None

    def __call__(self, achieved: list[Any], desired: list[Any], infos: list[Any]) -> Array:
        try:
            values = self._values(achieved, desired, infos)
        except Exception as error:
            raise EnvError(
                f"{self._name}(achieved_goal, desired_goal, info) must return one number. "
                f"{_ADVICE}\n{own_traceback(error)}"
            ) from error
        if not np.isfinite(values).all():
            raise EnvError(f"{self._name}() gave a NaN or an infinity. {_ADVICE}")
        return values

    def _values(self, *columns: list[Any]) -> Array:
        if self._takes_batches:
            return self._at_once(*columns)
        each = [self._method(*step) for step in zip(*columns, strict=True)]
        values = np.array(each, np.float64).reshape(len(each))
        if self._takes_batches is None and len(values) > 1:
            self._takes_batches = self._agrees_at_once(values, *columns)
        return values

    def _at_once(self, *columns: list[Any]) -> Array:
        values = np.array(self._method(*map(np.array, columns)), np.float64)
        return values.reshape(len(columns[0]))

    def _agrees_at_once(self, values: Array, *columns: list[Any]) -> bool:
        try:
            return bool(np.allclose(self._at_once(*columns), values, _TOLERANCE))
        except Exception:  # It was written for one step.
            return False
