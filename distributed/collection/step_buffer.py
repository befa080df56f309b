"""The steps of environments that run at their own pace, until they are packed into an unroll."""

import itertools
from typing import Any

import numpy as np

from distributed.envs.spec.fields import Array, EnvSpec, Observation
from distributed.experience.unroll import ChoiceSpec, Unroll, require_finite

# What has become of a step. Those from STEPPED on can be trained on.
RUNNING, DROPPED, STEPPED, TERMINATED, TRUNCATED = range(5)
NO_ROW = -1


class StepBuffer:
    """One row for each action, in the order in which they were chosen.

    A stream is the steps of one agent in one environment.

    Attributes:
        size: The rows in use. The arrays are longer.
        stream: Which one each step belongs to.
        episode: A number that the steps of one episode share, those of all its agents included.
        running: By stream, the row of the step that it is taking.
        last_observations: By the row of its last step, that of each episode that is truncated, or
            that would go on under another goal.
    """

    _PER_STEP = ("stream", "episode", "status", "choice", "log_prob", "reward")

    def __init__(self, spec: EnvSpec, choice: ChoiceSpec, streams: int, capacity: int) -> None:
        self.size = 0
        self.observation = {f.name: np.zeros((capacity, *f.shape), f.dtype) for f in spec.recorded}
        self.extras: dict[str, Array] = {}
        self.stream: Array = np.zeros(capacity, np.int32)
        self.episode: Array = np.zeros(capacity, np.int64)
        self.status: Array = np.zeros(capacity, np.int8)
        self.choice: Array = np.zeros((capacity, choice.size), choice.dtype)
        self.log_prob: Array = np.zeros(capacity, np.float32)
        self.reward: Array = np.zeros(capacity)
        self.running = np.full(streams, NO_ROW)
        self.last_observations: dict[int, Observation] = {}
        self._numbers = itertools.count()
        self._first_rows: dict[int, int] = {}

    @property
    def bytes(self) -> int:
        return sum(array.nbytes for array in self._arrays())

    def new_episode(self) -> int:
        """Returns the number for an episode that starts now."""
        number = next(self._numbers)
        self._first_rows[number] = self.size
        return number

    def append(self, streams: Array, episodes: Array) -> slice:
        """Starts a step in each of these streams. Returns their rows, for the caller to fill."""
        rows = slice(self.size, self.size + len(streams))
        if rows.stop > len(self.stream):
            self._resize(2 * rows.stop)
        self.size = rows.stop
        self.stream[rows] = streams
        self.episode[rows] = episodes
        self.status[rows] = RUNNING
        self.reward[rows] = 0
        self.running[streams] = np.arange(rows.start, rows.stop)
        return rows

    def set_extras(self, rows: slice | Array, extras: dict[str, Array]) -> None:
        for name, values in extras.items():
            if name not in self.extras:
                self.extras[name] = np.zeros((len(self.stream), *values.shape[1:]), values.dtype)
            self.extras[name][rows] = values

    def usable_rows(self) -> Array:
        return np.flatnonzero(self.status[: self.size] >= STEPPED)

    def rows_of(self, episode: int) -> Array:
        start = self._first_rows.get(episode, 0)
        return start + np.flatnonzero(self.episode[start : self.size] == episode)

    def by_stream(self, rows: Array) -> Array:
        return rows[np.argsort(self.stream[rows], kind="stable")]

    def take(self, rows: Array, width: int) -> Unroll:
        """Removes these rows, which are `by_stream`, and lays them end to end in `width` columns.

        Where a column goes on with another stream, the step before is marked as truncated.
        """
        grid = rows.reshape(width, -1).T  # [T, B]
        stream = self.stream[grid]
        status = self.status[grid]
        cut = np.zeros(grid.shape, bool)
        cut[:-1] = (stream[:-1] != stream[1:]) & (status[:-1] == STEPPED)
        truncated = cut | np.isin(grid, list(self.last_observations))
        order = self.by_stream(np.arange(self.size))
        following = np.zeros(self.size, np.intp)
        following[order[:-1]] = order[1:]  # A stream whose episode goes on has a running row.
        places = np.concatenate([grid.ravel(), following[grid[-1]], following[grid[truncated]]])
        table = {name: values[places] for name, values in self.observation.items()}
        for place, row in enumerate(grid[truncated].tolist(), grid.size + width):
            for name, leaf in self.last_observations.get(row, {}).items():
                table[name][place] = leaf
        steps = self.choice[grid], self.log_prob[grid], self.reward[grid].astype(np.float32)
        flags = status == TERMINATED, truncated, np.ones(grid.shape, bool)
        extras = {name: values[grid] for name, values in self.extras.items()}
        self.status[rows] = DROPPED
        self._remove_dropped()
        return Unroll(table, *steps, *flags, extras, env=stream, cut=cut)

    def check_finite(self) -> None:
        """Raises `NonFiniteError` if a step holds a NaN or an infinity."""

        def where(index: Any) -> str:
            return f"in its environment {self.stream[index[0]]}"

        for name, values in self.observation.items():
            require_finite(values[: self.size], f"observation's field '{name}'", where)
        require_finite(self.reward[: self.size], "reward", where)
        require_finite(self.choice[: self.size], "policy's action", where)
        for row, last in self.last_observations.items():
            for name, leaf in last.items():
                what = f"last observation's field '{name}'"
                require_finite(leaf, what, lambda _, row=row: where([row]))  # type: ignore[misc]

    def _remove_dropped(self) -> None:
        is_kept = self.status[: self.size] != DROPPED
        kept = np.flatnonzero(is_kept)
        for array in self._arrays():
            array[: len(kept)] = array[kept]
        self.size = len(kept)
        self._first_rows.clear()
        places = np.cumsum(is_kept) - 1
        is_running = self.running != NO_ROW
        self.running[is_running] = places[self.running[is_running]]
        self.last_observations = {
            int(places[row]): last for row, last in self.last_observations.items() if is_kept[row]
        }

    def _arrays(self) -> list[Array]:
        per_step = [getattr(self, name) for name in self._PER_STEP]
        return [*per_step, *self.observation.values(), *self.extras.values()]

    def _resize(self, capacity: int) -> None:
        def grown(array: Array) -> Array:
            larger = np.zeros((capacity, *array.shape[1:]), array.dtype)
            larger[: self.size] = array[: self.size]
            return larger

        for name in self._PER_STEP:
            setattr(self, name, grown(getattr(self, name)))
        for arrays in (self.observation, self.extras):
            arrays.update({name: grown(array) for name, array in arrays.items()})
