"""Collects the steps of agents that share a policy, and that act together or in turns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distributed.algorithms.async_unroller import NO_ROW, AsyncUnroller
from distributed.algorithms.step_buffer import DROPPED, STEPPED, TERMINATED, TRUNCATED
from distributed.algorithms.unroller import CollectedUnroll
from distributed.envs.batch import EnvBatch, Game, Step
from distributed.envs.episode_results import team_episode
from distributed.envs.multiplexer import Ready
from distributed.envs.spec import ACTING, Array, Observation
from distributed.reporting.monitor import Episode


class MultiAgentUnroller(AsyncUnroller):
    """Each agent of each environment is to the buffer what an environment otherwise is.

    Here that is called a slot. An unroll has as many steps as with one agent.
    """

    def __init__(self, batches: Sequence[EnvBatch], *shared: Any) -> None:
        super().__init__(batches, *shared)
        seats = self._seats = len(self._spec.agents)
        self._slots = [slice(each.start * seats, each.stop * seats) for each in self._columns]
        count = self._width * seats
        self._state = np.zeros((count, self._state.shape[1]), np.float32)
        self._first = np.ones(count, bool)
        self._is_trained = np.ones(count, bool)
        self._actions = np.zeros((count, *self._spec.action.shape), self._spec.action.dtype)
        self._seen = {f.name: np.zeros((count, *f.shape), f.dtype) for f in self._spec.recorded}
        self._episodes: list[Episode] = []

    def reset(self, seeds: Sequence[int], random: np.random.Generator) -> None:
        super().reset(seeds, random)
        self._exploration.reset(random, len(self._running))
        self._episodes = []
        for env in range(self._width):
            self._start_game(env)

    def _collected(self, rows: Array, width: int | None = None) -> CollectedUnroll:
        episodes, self._episodes = self._episodes, []
        return CollectedUnroll(self._buffer.packed(rows, self._width), episodes, self._restarts)

    def _advance(self, ready: Ready) -> int:
        is_acting = np.zeros(len(self._running), bool)
        for index, result in ready:
            if isinstance(result, Step):
                self._record_step(result, index)
            observation, slots = (
                result.observation if isinstance(result, Step) else result,
                self._slots[index],
            )
            is_acting[slots] = observation[ACTING]
            for name, values in self._seen.items():
                values[slots] = observation[name]
        trained = np.flatnonzero(is_acting & self._is_trained)
        if len(trained):
            buffer = self._buffer
            rows = buffer.append(len(trained))
            for name, values in buffer.observation.items():
                values[rows] = self._seen[name][trained]
            buffer.env[rows], self._running[trained] = trained, np.arange(rows.start, rows.stop)
            self._actions[trained] = self._act(rows)
        self._act_for_others(is_acting)
        for index, _ in ready:
            self._multiplexer.send(index, self._actions[self._slots[index]])
        return len(trained)

    def _record_step(self, step: Step, index: int) -> None:
        buffer, slots, envs = self._buffer, self._slots[index], self._columns[index]
        if step.lost:
            self._drop_games(slots, envs)
            return
        rows = self._running[slots]
        closed = (step.observation[ACTING] | step.terminated | step.truncated) & (rows != NO_ROW)
        buffer.reward[rows[closed]], buffer.status[rows[closed]] = step.reward[closed], STEPPED
        self._count_steps(int(closed.sum()))
        for ending in step.endings:
            slot, row = slots.start + ending.env, int(rows[ending.env])
            self._first[slot] = True
            if row != NO_ROW:
                is_cut = step.truncated[ending.env]
                buffer.status[row] = TRUNCATED if is_cut else TERMINATED
                leaves = ending.last_observation.items() if is_cut else ()
                buffer.last_observations[row] = {name: np.array(leaf) for name, leaf in leaves}
                self._exploration.end_episode(slot)
        rows[closed] = NO_ROW
        for game in step.games:
            self._episodes.append(self._episode_of(game, envs.start + game.env))
            self._start_game(envs.start + game.env)

    def _drop_games(self, slots: slice, envs: slice) -> None:
        self._restarts += 1
        for slot in range(slots.start, slots.stop):
            if (row := int(self._running[slot])) != NO_ROW:
                self._buffer.status[row] = DROPPED
                self._drop(self._buffer.open_episode(slot, row))
        self._running[slots], self._first[slots] = NO_ROW, True
        for env in range(envs.start, envs.stop):
            self._start_game(env)

    def _observation_of(self, slots: Array) -> Observation:
        return {field.name: self._seen[field.name][slots] for field in self._spec.inputs}

    def _start_game(self, env: int) -> None:
        """May choose which of the environment's slots are trained."""

    def _act_for_others(self, is_acting: Array) -> None:
        """Fills in the actions of the slots that are not trained."""

    def _episode_of(self, game: Game, env: int) -> Episode:
        return team_episode(game, self._spec.agents)
