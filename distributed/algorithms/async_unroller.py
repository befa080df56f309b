"""Acts on whichever environments are ready, so that none waits for another."""

import functools
import itertools
import time
from collections.abc import Callable, Sequence

import numpy as np

from distributed.algorithms.actor import Actor
from distributed.algorithms.inference.noise import Exploration
from distributed.algorithms.inference.runners import Act
from distributed.algorithms.step_buffer import DROPPED, STEPPED, TERMINATED, TRUNCATED, StepBuffer
from distributed.algorithms.unroll import FIRST, STATE
from distributed.algorithms.unroller import CollectedUnroll, non_finite_error
from distributed.envs.batch import EnvBatch, Step
from distributed.envs.episode_results import episode_of
from distributed.envs.multiplexer import Multiplexer, Ready
from distributed.envs.spec import Array
from distributed.run.counters import Timers
from distributed.run.errors import EnvError
from distributed.transport.weights import Weights

NO_ROW = -1


class AsyncUnroller:
    """Has the methods of `Unroller`. An unroll takes the oldest steps, from any environments.

    A step that is still running when an unroll is full goes into a later one, so no step is
    dropped for being slow.
    """

    def __init__(
        self,
        batches: Sequence[EnvBatch],
        multiplexer: Multiplexer,
        act_for: Callable[[int], Act],
        actor: Actor,
        length: int,
        timers: Timers,
        exploration: Exploration,
    ) -> None:
        self._multiplexer, self._act_for = multiplexer, functools.cache(act_for)
        self._timers, self._exploration, self._spec = timers, exploration, batches[0].spec
        starts = np.cumsum([0, *(batch.size for batch in batches)]).tolist()
        self._columns = [slice(*ends) for ends in itertools.pairwise(starts)]
        width = self._width = starts[-1]
        self._wanted, self._envs_of = length * width, [np.arange(width)[c] for c in self._columns]
        self._buffer = StepBuffer(self._spec, actor, (length + 3) * width)
        self._state, self._first = actor.initial_state(width)
        self._has_state = bool(actor.state_size)
        self._inputs = [field.name for field in self._spec.inputs]
        self._returns, self._lengths = np.zeros(width), np.zeros(width, np.int64)
        self._running = np.full(width * self._spec.rows_per_env, NO_ROW)
        """The row of the step that each environment is taking."""
        self._usable = self._restarts = self._skipped = 0

    def reset(self, seeds: Sequence[int], random: np.random.Generator) -> None:
        self._random = random
        self._exploration.reset(random, self._width)
        self._returns[:] = self._lengths[:] = self._usable = 0
        self._first[:] = True
        self._buffer.remove(np.arange(self._buffer.size))
        self._running[:] = NO_ROW
        for index, columns in enumerate(self._columns):
            self._multiplexer.reset(index, seeds[columns])

    def restart(self) -> None:
        self.reset(self._random.integers(2**31, size=self._width).tolist(), self._random)

    def follow(self, weights: Weights) -> None:
        pass

    def unroll(self, after_steps: Callable[[int], None]) -> CollectedUnroll:
        start, self._inference_s = time.perf_counter(), 0.0
        try:
            while self._usable < self._wanted:
                ready = self._multiplexer.ready()
                after_steps(self._advance(ready) if ready else 0)
        except EnvError:
            # A NaN observation makes a NaN action, at which an environment may fail first.
            self._check_finite()
            raise
        self._check_finite()
        rows = self._buffer.by_env(self._rows_to_send())
        collected = self._collected(rows)
        places, is_running = self._buffer.remove(rows), self._running != NO_ROW
        self._running[is_running] = places[self._running[is_running]]
        self._usable -= len(rows)
        self._restarts = self._skipped = 0
        stepping_s = time.perf_counter() - start - self._inference_s
        self._timers.add({"inference": self._inference_s, "stepping": stepping_s})
        return collected

    def _rows_to_send(self) -> Array:
        buffer = self._buffer
        return np.flatnonzero(buffer.status[: buffer.size] >= STEPPED)[: self._wanted]

    def _collected(self, rows: Array, width: int | None = None) -> CollectedUnroll:
        buffer = self._buffer
        episodes = [buffer.episodes[row] for row in rows[buffer.status[rows] > STEPPED].tolist()]
        unroll = buffer.packed(rows, width or self._width)
        return CollectedUnroll(unroll, episodes, self._restarts, self._skipped)

    def _advance(self, ready: Ready) -> int:
        """Records what has finished, and starts the next steps. Returns how many.

        Its array operations are for all the batches at once, as there may be one for each step.
        """
        buffer, envs_of = self._buffer, self._envs_of
        if steps := [(index, result) for index, result in ready if isinstance(result, Step)]:
            self._record(steps)
        seen = [result.observation if isinstance(result, Step) else result for _, result in ready]
        envs = np.concatenate([envs_of[index] for index, _ in ready])
        rows = buffer.append(len(envs))
        for name, values in buffer.observation.items():
            np.concatenate([each[name] for each in seen], out=values[rows], casting="unsafe")
        buffer.env[rows], self._running[envs] = envs, np.arange(rows.start, rows.stop)
        actions, start, send = self._act(rows), 0, self._multiplexer.send
        for index, _ in ready:
            send(index, actions[start : (start := start + len(envs_of[index]))])
        return len(actions)

    def _act(self, rows: slice) -> Array:
        buffer, start = self._buffer, time.perf_counter()
        envs = buffer.env[rows]
        observation = {name: buffer.observation[name][rows] for name in self._inputs}
        state, first = self._state[envs], self._first[envs]
        step = self._act_for(len(envs))(observation, state, first, self._exploration.draw(envs))
        buffer.choice[rows], buffer.log_prob[rows] = step.choice, step.log_prob
        buffer.set_extras(rows, step.extras)
        if self._has_state:
            buffer.set_extras(rows, {STATE: state, FIRST: first})
            self._state[envs], self._first[envs] = step.state, False
        self._inference_s += time.perf_counter() - start
        actions: Array = step.action
        return actions

    def _record(self, steps: list[tuple[int, Step]]) -> None:
        envs = np.concatenate([self._envs_of[index] for index, _ in steps])
        rows, reward = self._running[envs], np.concatenate([step.reward for _, step in steps])
        self._buffer.reward[rows], self._buffer.status[rows] = reward, STEPPED
        self._returns[envs] += reward
        self._lengths[envs] += 1
        self._count_steps(len(envs))
        for index, step in steps:
            if step.endings or step.lost or step.idle is not None:
                self._record_breaks(step, self._columns[index])

    def _record_breaks(self, step: Step, columns: slice) -> None:
        buffer, row = self._buffer, int(self._running[columns.start])
        if step.lost:
            self._restarts += 1
            for env in range(columns.start, columns.stop):
                self._drop(buffer.open_episode(env, buffer.size))
                self._start_episode(env)
            return
        for idle in () if step.idle is None else np.flatnonzero(step.idle).tolist():
            self._drop(np.array([row + idle]))
            self._start_episode(columns.start + idle)
        for ending in step.endings:
            env, last = columns.start + ending.env, row + ending.env
            terminated = step.terminated[ending.env]
            buffer.status[last] = TERMINATED if terminated else TRUNCATED
            leaves = () if terminated else ending.last_observation.items()
            buffer.episodes[last] = episode_of(ending, self._returns[env], self._lengths[env])
            buffer.last_observations[last] = {name: np.array(leaf) for name, leaf in leaves}
            self._skipped += ending.skipped
            self._exploration.end_episode(env)
            self._count_episode(env, last)
            self._start_episode(env)

    def _count_steps(self, steps: int) -> None:
        self._usable += steps

    def _count_episode(self, env: int, last_row: int) -> None:
        """Is called once an episode has ended."""

    def _drop(self, open_episode: Array) -> None:
        self._buffer.status[open_episode] = DROPPED
        self._count_steps(-len(open_episode))

    def _start_episode(self, env: int) -> None:
        self._returns[env], self._lengths[env], self._first[env] = 0, 0, True

    def _check_finite(self) -> None:
        buffer = self._buffer
        with np.errstate(over="ignore"):
            reward = buffer.reward[: buffer.size].astype(np.float32)
        checked = {f"observation's field '{name}'": x for name, x in buffer.observation.items()}
        for what, values in (
            checked | {"reward": reward, "policy's action": buffer.choice}
        ).items():
            if (
                values.dtype.kind == "f"
                and not (finite := np.isfinite(values[: buffer.size])).all()
            ):
                env = buffer.env[np.argwhere(~finite)[0][0]]
                raise non_finite_error(what, f"in its environment {env}")
        for row, last in buffer.last_observations.items():
            for name in (name for name, leaf in last.items() if not np.isfinite(leaf).all()):
                where = f"in its environment {buffer.env[row]}"
                raise non_finite_error(f"last observation's field '{name}'", where)
