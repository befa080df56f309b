"""Steps a collector's environments together, into unrolls. This is its hot loop."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from distributed.algorithms.actor import Actor, ActorStep
from distributed.algorithms.inference.noise import Exploration
from distributed.algorithms.inference.runners import Act
from distributed.algorithms.unroll import FIRST, STATE, Unroll
from distributed.envs.batch import Ending, EnvBatch
from distributed.envs.episode_results import episode_of
from distributed.envs.spec import Array, Observation
from distributed.reporting.monitor import Episode
from distributed.run.counters import Timers
from distributed.run.errors import EnvError, NonFiniteError
from distributed.transport.weights import Weights


class CollectedUnroll(NamedTuple):
    unroll: Unroll
    episodes: list[Episode]
    worker_restarts: int
    skipped_episodes: int = 0


class Unroller:
    """With several batches, each steps in its worker while the next one's actions are computed."""

    def __init__(
        self,
        batches: Sequence[EnvBatch],
        act_for: Callable[[int], Act],
        actor: Actor,
        length: int,
        timers: Timers,
        exploration: Exploration | None = None,
    ) -> None:
        self._length, self._timers = length, timers
        self._exploration = exploration or Exploration(actor.head.noise)
        self._fields = batches[0].spec.inputs
        starts = np.cumsum([0, *(batch.size for batch in batches)]).tolist()
        self._lanes = [
            (batch, act_for(batch.size), slice(start, start + batch.size))
            for batch, start in zip(batches, starts, strict=False)
        ]
        width = self._width = starts[-1]
        # One more step's room for last observations usually saves copying the whole table.
        self._tables = {
            f.name: np.zeros(((length + 2) * width, *f.shape), f.dtype) for f in self._fields
        }
        self._observation = {
            name: table[:-width].reshape(length + 1, width, *table.shape[1:])
            for name, table in self._tables.items()
        }
        self._latest: list[Observation] = []
        self._returns, self._lengths = np.zeros(width), np.zeros(width, np.int64)
        self._steps_taken = 0
        choice = actor.choice_spec
        self._choice = np.zeros((length, width, choice.size), choice.dtype)
        self._log_prob = np.zeros((length, width), np.float32)
        self._has_state = bool(actor.state_size)
        self._memory = [actor.initial_state(batch.size) for batch in batches]
        self._extras: dict[str, Array] = {}

    def reset(self, seeds: Sequence[int], random: np.random.Generator) -> None:
        self._random = random
        self._exploration.reset(random, self._width)
        self._returns[:] = self._lengths[:] = 0
        for state, first in self._memory:
            state[:], first[:] = 0, True
        self._latest = [batch.reset(seeds[columns]) for batch, _, columns in self._lanes]
        for (_, _, columns), observation in zip(self._lanes, self._latest, strict=True):
            for name, values in self._observation.items():
                values[-1, columns] = observation[name]

    def restart(self) -> None:
        """Abandons the episodes under way, and starts new ones from new seeds."""
        for values in (*self._observation.values(), self._choice):
            values[:] = 0
        self.reset(self._random.integers(2**31, size=self._width).tolist(), self._random)

    def follow(self, weights: Weights) -> None:
        """Is told of what the learner has published, once the actor has been given it."""

    def unroll(self, after_steps: Callable[[int], None]) -> CollectedUnroll:
        """Takes the next steps. The unroll's arrays are valid until the next call.

        `after_steps` is called often, with the steps since the last time, and may raise.
        """
        shape = (self._length, self._width)
        self._reward, self._valid = np.zeros(shape), np.ones(shape, bool)
        self._endings: list[tuple[int, int, bool, Ending | None]] = []
        self._restarts = 0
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
        return self._collected()

    def _step_all(self, after_steps: Callable[[int], None]) -> None:
        noise = self._exploration.draw_steps(self._length, self._width)
        latest, lanes, clock = self._latest, list(enumerate(self._lanes)), time.perf_counter
        start, inference_s = clock(), 0.0
        for t in range(self._length + 1):
            for lane, (batch, act, columns) in lanes:
                state, first = self._memory[lane]
                if t:
                    latest[lane] = self._record(t - 1, batch, columns, first)
                if t < self._length:
                    before = clock()
                    step = act(latest[lane], state, first, noise[t, columns])
                    self._choice[t, columns], self._log_prob[t, columns] = step[1:3]
                    if self._has_state or step.extras:
                        self._record_extras(t, columns, step, state, first)
                    inference_s += clock() - before
                    batch.send(step.action)
            if t:
                after_steps(self._width)
        self._timers.add({"inference": inference_s, "stepping": clock() - start - inference_s})

    def _record_extras(
        self, t: int, columns: slice, step: ActorStep, state: Array, first: Array
    ) -> None:
        """Also moves `state` on to the next step."""
        memory = {STATE: state, FIRST: first} if self._has_state else {}
        for name, values in (step.extras | memory).items():
            if name not in self._extras:
                shape = (self._length, self._width, *values.shape[1:])
                self._extras[name] = np.zeros(shape, values.dtype)
            self._extras[name][t, columns] = values
        state[...] = step.state

    def _record(self, t: int, batch: EnvBatch, columns: slice, first: Array) -> Observation:
        step = batch.receive()
        if self._has_state:
            first[:] = step.lost or (False if step.idle is None else step.idle)
            first[[ending.env for ending in step.endings]] = True
        for name, values in self._observation.items():
            values[t + 1, columns] = step.observation[name]
        if step.lost:
            self._restarts += 1
            self._valid[t, columns] = False
            self._endings += [(t, env, False, None) for env in range(columns.start, columns.stop)]
            return step.observation
        self._reward[t, columns] = step.reward
        if step.idle is not None:
            self._valid[t, columns] = ~step.idle
        for ending in step.endings:
            terminated = bool(step.terminated[ending.env])
            if not terminated:
                last = {name: np.array(leaf) for name, leaf in ending.last_observation.items()}
                ending = ending._replace(last_observation=last)
            self._endings.append((t, columns.start + ending.env, terminated, ending))
        return step.observation

    def _collected(self) -> CollectedUnroll:
        reward, valid = self._reward * self._valid, self._valid
        terminated, truncated = np.zeros((2, *valid.shape), bool)
        # Sums since the start of the unroll, from which each episode's is a difference.
        returns, lengths = reward.cumsum(0), valid.cumsum(0)
        began = [0] * self._width
        episodes, last_observations = [], []
        for t, env, ended, ending in sorted(self._endings, key=lambda each: each[:2]):
            if ending is None:
                valid[began[env] : t, env] = False
            else:
                (terminated if ended else truncated)[t, env] = True
                if not ended:
                    last_observations.append(ending.last_observation)
                total = float(self._returns[env] + returns[t, env])
                length = int(self._lengths[env] + lengths[t, env])
                self._exploration.end_episode(env)
                episodes.append(episode_of(ending, total, length))
            self._returns[env], self._lengths[env] = -returns[t, env], -lengths[t, env]
            began[env] = t + 1
        self._returns += returns[-1]
        self._lengths += lengths[-1]

        table, rows = {}, (self._length + 1) * self._width
        for name, values in self._tables.items():
            table[name] = values[: rows + len(last_observations)]
            if last_observations:
                last = np.stack([each[name] for each in last_observations])
                self._require_finite(f"last observation's field '{name}'", last[None], exact=False)
                if len(last) <= self._width:
                    table[name][rows:] = last
                else:
                    table[name] = np.concatenate([values[:rows], last])
        per_step = (self._choice, self._log_prob, reward.astype(np.float32), terminated, truncated)
        skipped = sum(ending.skipped for *_, ending in self._endings if ending)
        unroll = Unroll(table, *per_step, valid, self._extras)
        return CollectedUnroll(unroll, episodes, self._restarts, skipped)

    def _check_finite(self) -> None:
        for name, values in self._observation.items():
            self._require_finite(f"observation's field '{name}'", values)
        with np.errstate(over="ignore"):
            self._require_finite("reward", self._reward.astype(np.float32), offset=1)
        self._require_finite("policy's action", self._choice, offset=1)

    def _require_finite(
        self, what: str, values: Array, offset: int = 0, exact: bool = True
    ) -> None:
        if values.dtype.kind != "f" or np.isfinite(values).all():
            return
        t, env = np.argwhere(~np.isfinite(values))[0][:2]
        where = f"at step {self._steps_taken + t + offset:,} of its environment {env}"
        raise non_finite_error(
            what, where if exact else f"in the unroll before step {self._steps_taken:,}"
        )


def non_finite_error(what: str, where: str) -> NonFiniteError:
    return NonFiniteError(
        f"The {what} held a NaN or an infinity {where}. Nothing was trained on it. Keep the "
        "environment's numbers finite, or let the run drop some such unrolls with "
        "Collection.max_non_finite_share."
    )
