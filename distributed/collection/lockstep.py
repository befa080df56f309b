"""Steps a collector's environments together, into unrolls. This is its hot loop."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from distributed.collection.exploration import Exploration
from distributed.collection.inference import Act, PolicySpec, initial_state
from distributed.config.errors import EnvError
from distributed.envs.batches.batch import Ending, EnvBatch, Step, columns_of, with_own_copy
from distributed.envs.spec.fields import Array, Observation
from distributed.experience.episodes import CollectedUnroll, EpisodeAccountant
from distributed.experience.unroll import FIRST, STATE, Unroll, require_finite
from distributed.reporting.records.counters import Timers
from distributed.transport.items import Weights


class _Lane(NamedTuple):
    """One batch of environments: its columns of the unroll, and its policy with the memory."""

    batch: EnvBatch
    columns: slice
    act: Act
    state: Array
    first: Array


class Unroller:
    """Takes a fixed number of steps in every environment.

    With several batches, each steps in its worker while the next one's actions are computed.

    Args:
        batches: The environments.
        act_for: Gives `Actor.step` for a batch size.
        actor: Describes the policy.
        length: The steps of each environment in one unroll.
        timers: Are told the seconds spent on inference and on stepping.
        exploration: Draws the noise; by default each draw is independent.
    """

    def __init__(
        self,
        batches: Sequence[EnvBatch],
        act_for: Callable[[int], Act],
        actor: PolicySpec,
        length: int,
        timers: Timers,
        exploration: Exploration | None = None,
    ) -> None:
        self._length = length
        self._timers = timers
        self._exploration = exploration or Exploration(actor.noise)
        self._lanes = [
            _Lane(batch, columns, act_for(batch.size), *initial_state(actor, batch.size))
            for batch, columns in zip(batches, columns_of(batches), strict=True)
        ]
        width = self._width = self._lanes[-1].columns.stop
        # Each field's rows: `length + 1` steps, and spare ones for the ends of truncated episodes.
        self._tables = {
            field.name: np.zeros(((length + 2) * width, *field.shape), field.dtype)
            for field in batches[0].spec.recorded
        }
        self._observation = {
            name: table[:-width].reshape(length + 1, width, *table.shape[1:])
            for name, table in self._tables.items()
        }
        self._choice = np.zeros((length, width, actor.choice_spec.size), actor.choice_spec.dtype)
        self._log_prob = np.zeros((length, width), np.float32)
        self._extras: dict[str, Array] = {}
        self._has_state = bool(actor.state_size)
        self._steps_taken = 0

    def reset(self, seeds: Sequence[int], random: np.random.Generator) -> None:
        """Starts an episode in each environment from its seed. Noise is drawn from `random`."""
        self._random = random
        self._exploration.reset(random, self._width)
        self._accountant = EpisodeAccountant(self._width)
        self._latest = [lane.batch.reset(seeds[lane.columns]) for lane in self._lanes]
        for lane, observation in zip(self._lanes, self._latest, strict=True):
            lane.state[:] = 0
            lane.first[:] = True
            for name, values in self._observation.items():
                values[-1, lane.columns] = observation[name]

    def restart(self) -> None:
        """Abandons the episodes under way, and starts new ones from new seeds."""
        for values in (*self._observation.values(), self._choice):
            values[:] = 0
        self.reset(self._random.integers(2**31, size=self._width).tolist(), self._random)

    def follow(self, weights: Weights) -> None:
        """Does nothing. An unroller with opponents takes their vector from new weights here."""

    def unroll(self, after_steps: Callable[[int], None]) -> CollectedUnroll:
        """Takes the next steps. The unroll's arrays are valid until the next call.

        Args:
            after_steps: Is called often, with the steps since the last time. It may raise.
        """
        self._reward = np.zeros((self._length, self._width))
        self._valid = np.ones((self._length, self._width), bool)
        self._terminated, self._truncated = np.zeros((2, self._length, self._width), bool)
        self._endings: dict[tuple[int, int], Ending | None] = {}
        """By step and environment. None is an episode that was lost with its worker."""
        for values in self._observation.values():
            values[0] = values[-1]
        try:
            self._step_all(after_steps)
        except EnvError:
            # A NaN observation makes a NaN action, at which an environment may fail first.
            self._check_finite()
            raise
        self._check_finite()
        self._steps_taken += self._length
        reward = self._reward * self._valid
        table = self._table_with(self._account_for_episodes(reward))
        steps = self._choice, self._log_prob, reward.astype(np.float32)
        flags = self._terminated, self._truncated, self._valid
        return self._accountant.report(Unroll(table, *steps, *flags, self._extras))

    def _step_all(self, after_steps: Callable[[int], None]) -> None:
        noise = self._exploration.draw_steps(self._length, self._width)
        latest = self._latest
        inference_s = 0.0
        start = time.perf_counter()
        for t in range(self._length + 1):
            for index, (batch, columns, act, state, first) in enumerate(self._lanes):
                if t:
                    latest[index] = self._record_result(t - 1, batch.receive(), columns, first)
                if t < self._length:
                    before = time.perf_counter()
                    step = act(latest[index], state, first, noise[t, columns])
                    self._choice[t, columns] = step.choice
                    self._log_prob[t, columns] = step.log_prob
                    if self._has_state or step.extras:
                        self._record_extras(t, columns, step.extras, state, first)
                        state[...] = step.state
                    inference_s += time.perf_counter() - before
                    batch.send(step.action)
            if t:
                after_steps(self._width)
        stepping_s = time.perf_counter() - start - inference_s
        self._timers.add({"inference": inference_s, "stepping": stepping_s})

    def _record_extras(
        self, t: int, columns: slice, extras: dict[str, Array], state: Array, first: Array
    ) -> None:
        memory = {STATE: state, FIRST: first} if self._has_state else {}
        for name, values in (extras | memory).items():
            if name not in self._extras:
                shape = (self._length, self._width, *values.shape[1:])
                self._extras[name] = np.zeros(shape, values.dtype)
            self._extras[name][t, columns] = values

    def _record_result(self, t: int, step: Step, columns: slice, first: Array) -> Observation:
        """Records what a batch gave at step `t`, and marks in `first` new episodes."""
        if self._has_state:
            first[:] = step.lost if step.idle is None else step.idle  # A lost step is never idle.
            first[[ending.env for ending in step.endings]] = True
        for name, values in self._observation.items():
            values[t + 1, columns] = step.observation[name]
        if step.lost:
            self._accountant.restarts += 1
            self._valid[t, columns] = False
            self._endings |= {(t, env): None for env in range(columns.start, columns.stop)}
            return step.observation
        self._reward[t, columns] = step.reward
        if step.idle is not None:
            self._valid[t, columns] = ~step.idle
        for ending in step.endings:
            place = t, columns.start + ending.env
            is_cut = not step.terminated[ending.env]
            (self._truncated if is_cut else self._terminated)[place] = True
            self._endings[place] = with_own_copy(ending) if is_cut else ending
        return step.observation

    def _account_for_episodes(self, reward: Array) -> list[Observation]:
        """Reports ended episodes and voids lost ones. Returns the last states of truncated ones."""
        accountant = self._accountant
        # Sums up to each step, of which an episode's part is a difference: [T + 1, B].
        returns = np.pad(reward.cumsum(0), [(1, 0), (0, 0)])
        lengths = np.pad(self._valid.cumsum(0), [(1, 0), (0, 0)])
        began = np.zeros(self._width, int)
        last_observations = []
        for (t, env), ending in sorted(self._endings.items()):
            start = began[env], env
            began[env] = t + 1
            self._exploration.end_episode(env)
            if ending is None:
                self._valid[start[0] : t, env] = False
                reward[start[0] : t, env] = 0
                accountant.abandon(env)
                continue
            end = t + 1, env
            accountant.add(env, returns[end] - returns[start], lengths[end] - lengths[start])
            accountant.episodes.append(accountant.finish(env, ending))
            if self._truncated[t, env]:
                last_observations.append(ending.last_observation)
        envs = np.arange(self._width)
        accountant.add(envs, returns[-1] - returns[began, envs], lengths[-1] - lengths[began, envs])
        return last_observations

    def _table_with(self, last_observations: list[Observation]) -> Observation:
        """Returns the unroll's table of observations, with these at its end."""
        rows = (self._length + 1) * self._width
        table = {name: x[: rows + len(last_observations)] for name, x in self._tables.items()}
        if not last_observations:
            return table
        where = f"in the unroll before step {self._steps_taken:,}"
        for name, values in table.items():
            last = np.stack([each[name] for each in last_observations])
            require_finite(last, f"last observation's field '{name}'", lambda _: where)
            if len(last) <= self._width:
                values[rows:] = last
            else:
                table[name] = np.concatenate([values[:rows], last])
        return table

    def _check_finite(self) -> None:
        def where(index: Array, later: int = 0) -> str:
            return f"at step {self._steps_taken + index[0] + later:,} of its environment {index[1]}"

        for name, values in self._observation.items():
            require_finite(values, f"observation's field '{name}'", where)
        require_finite(self._reward, "reward", lambda index: where(index, 1))
        require_finite(self._choice, "policy's action", lambda index: where(index, 1))
