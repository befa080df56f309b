"""Collects whole episodes, and lets the user's function rewrite their rewards."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from distributed.algorithms.async_unroller import AsyncUnroller
from distributed.algorithms.step_buffer import DROPPED, STEPPED, TERMINATED
from distributed.algorithms.unroller import CollectedUnroll, non_finite_error
from distributed.envs.actions import as_env_action
from distributed.envs.spec import ACTION_MASK, Array, Observation
from distributed.envs.tracebacks import own_traceback
from distributed.process.resources import usable_memory
from distributed.run.errors import EnvError
from distributed.run.references import Reference

_LARGEST_SHARE_OF_MEMORY = 0.25
_ACTION = "_action"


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
    """

    observation: Observation
    action: Any
    reward: Array
    terminated: bool
    metrics: Mapping[str, float]
    task: str | None


class EpisodeUnroller(AsyncUnroller):
    """An unroll is one column of complete episodes, with at least the usual number of steps.

    Episodes under way go on across unrolls, with whichever policy is the newest.
    """

    def __init__(self, *arguments: Any, rewrite_rewards: Reference | None) -> None:
        super().__init__(*arguments)
        self._rewrite: Callable[[CompleteEpisode], Any] | None = None
        if rewrite_rewards:
            self._rewrite = rewrite_rewards.load()
            self._rewrite_name = f"Collection.rewrite_rewards ({rewrite_rewards.path})"
        self._most_bytes = _LARGEST_SHARE_OF_MEMORY * usable_memory()
        self._checked_size = 0

    def _rows_to_send(self) -> Array:
        buffer = self._buffer
        env, status = buffer.env[: buffer.size], buffer.status[: buffer.size]
        ends, last_end = np.flatnonzero(status > STEPPED), np.full(self._width, -1)
        np.maximum.at(last_end, env[ends], ends)
        return np.flatnonzero((status >= STEPPED) & (np.arange(buffer.size) <= last_end[env]))

    def _collected(self, rows: Array, width: int | None = None) -> CollectedUnroll:
        if self._rewrite:
            ends = np.flatnonzero(self._buffer.status[rows] > STEPPED)
            for episode in np.split(rows, ends[:-1] + 1):
                self._buffer.reward[episode] = self._rewritten(episode, self._rewrite)
        collected = super()._collected(rows, 1)
        collected.unroll.extras.pop(_ACTION, None)
        tasks = tuple(episode.task or "" for episode in collected.episodes)
        return collected._replace(unroll=dataclasses.replace(collected.unroll, tasks=tasks))

    def _act(self, rows: slice) -> Array:
        actions = super()._act(rows)
        if self._rewrite:
            self._buffer.set_extras(rows, {_ACTION: actions})
        if rows.stop > self._checked_size:
            self._check_memory()
        return actions

    def _count_steps(self, steps: int) -> None:
        """Steps count only once their episode has ended."""

    def _count_episode(self, env: int, last_row: int) -> None:
        if self._spec.masked and not self._has_decision(np.array([last_row])):
            earlier = self._buffer.open_episode(env, last_row)
            if not self._has_decision(earlier):
                self._buffer.status[[*earlier, last_row]] = DROPPED
                del self._buffer.episodes[last_row], self._buffer.last_observations[last_row]
                self._skipped += 1
                return
        self._usable += int(self._lengths[env])

    def _has_decision(self, rows: Array) -> bool:
        """Whether a mask allowed more than one action at any of these steps."""
        action, masks = self._spec.action, self._buffer.observation[ACTION_MASK][rows]
        return bool(action.continuous or masks.sum() > len(rows) * len(action.choices))

    def _check_memory(self) -> None:
        self._checked_size = len(self._buffer.env)
        if self._buffer.bytes > self._most_bytes:
            raise EnvError(
                f"The episodes under way take {self._buffer.bytes / 1e9:.1f} GB, and the longest "
                f"has {self._lengths.max():,} steps. Collection.whole_episodes needs episodes that "
                "end: set Env.max_episode_steps, or lower --envs_per_collector."
            )

    def _rewritten(self, rows: Array, rewrite: Callable[[CompleteEpisode], Any]) -> Array:
        buffer = self._buffer
        episode = buffer.episodes[rows[-1]]
        given = CompleteEpisode(
            {name: values[rows] for name, values in buffer.observation.items()},
            as_env_action(self._spec.action, buffer.extras[_ACTION][rows]),
            buffer.reward[rows],
            bool(buffer.status[rows[-1]] == TERMINATED),
            dict(episode.metrics),
            episode.task,
        )
        try:
            result = rewrite(given)
        except Exception as error:
            raise EnvError(f"{self._rewrite_name} failed:\n{own_traceback(error)}") from error
        try:
            with np.errstate(over="ignore"):
                rewards = np.asarray(result, np.float32)
        except (TypeError, ValueError):
            rewards = np.zeros(0, np.float32)
        if rewards.shape != rows.shape:
            raise EnvError(
                f"{self._rewrite_name} must return one reward for each of the episode's "
                f"{len(rows):,} steps, not {result!r:.80}."
            )
        if not np.isfinite(rewards).all():
            raise non_finite_error("reward", f"as {self._rewrite_name} returned it")
        return rewards
