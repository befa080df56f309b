"""The steps of environments that run at their own pace, until they are packed into an unroll."""

import numpy as np

from distributed.algorithms.actor import Actor
from distributed.algorithms.unroll import Unroll
from distributed.envs.spec import Array, EnvSpec, Observation
from distributed.reporting.monitor import Episode

# What has become of a step. Those from STEPPED on can be trained on.
RUNNING, DROPPED, STEPPED, TERMINATED, TRUNCATED = range(5)


class StepBuffer:
    """One row for each action, in the order in which they were chosen.

    Attributes:
        size: The rows in use. The arrays are longer.
        episodes: By the row of its last step, each episode.
        last_observations: Likewise, its true last observation; empty if it terminated.
    """

    def __init__(self, spec: EnvSpec, actor: Actor, capacity: int) -> None:
        self.size = 0
        self.observation = {f.name: np.zeros((capacity, *f.shape), f.dtype) for f in spec.recorded}
        self.extras: dict[str, Array] = {}
        self.env: Array = np.zeros(capacity, np.int32)
        self.status: Array = np.zeros(capacity, np.int8)
        self.choice: Array = np.zeros((capacity, actor.choice_spec.size), actor.choice_spec.dtype)
        self.log_prob: Array = np.zeros(capacity, np.float32)
        self.reward: Array = np.zeros(capacity)
        self.episodes: dict[int, Episode] = {}
        self.last_observations: dict[int, Observation] = {}

    @property
    def bytes(self) -> int:
        return sum(array.nbytes for array in self._arrays())

    def append(self, count: int) -> slice:
        """Returns new rows, for the caller to fill."""
        if self.size + count > len(self.env):
            self._resize(2 * (self.size + count))
        rows = slice(self.size, self.size + count)
        self.size, self.status[rows], self.reward[rows] = rows.stop, RUNNING, 0
        return rows

    def set_extras(self, rows: slice, extras: dict[str, Array]) -> None:
        for name, values in extras.items():
            if name not in self.extras:
                self.extras[name] = np.zeros((len(self.env), *values.shape[1:]), values.dtype)
            self.extras[name][rows] = values

    def open_episode(self, env: int, before: int) -> Array:
        """Returns the usable rows of `env` that precede the row `before` in its episode."""
        own = np.flatnonzero((self.env[:before] == env) & (self.status[:before] >= STEPPED))
        ends = np.flatnonzero(self.status[own] > STEPPED)
        return own[ends[-1] + 1 :] if len(ends) else own

    def by_env(self, rows: Array) -> Array:
        return rows[np.argsort(self.env[rows], kind="stable")]

    def packed(self, rows: Array, width: int) -> Unroll:
        """Lays these rows, which are `by_env`, end to end in `width` columns.

        Where a column goes on with another environment, the step before is marked as truncated.
        """
        grid = rows.reshape(width, -1).T
        env, status = self.env[grid], self.status[grid]
        cut = np.zeros(grid.shape, bool)
        cut[:-1] = (env[:-1] != env[1:]) & (status[:-1] == STEPPED)
        truncated = cut | (status == TRUNCATED)
        order, following = self.by_env(np.arange(self.size)), np.zeros(self.size, np.intp)
        following[order[:-1]] = order[1:]  # Each environment's last row is running.
        places = np.concatenate([grid.ravel(), following[grid[-1]], following[grid[truncated]]])
        table = {name: values[places] for name, values in self.observation.items()}
        for place, row in enumerate(grid[truncated].tolist(), grid.size + width):
            for name, leaf in self.last_observations.get(row, {}).items():
                table[name][place] = leaf
        return Unroll(
            table,
            self.choice[grid],
            self.log_prob[grid],
            self.reward[grid].astype(np.float32),
            status == TERMINATED,
            truncated,
            np.ones(grid.shape, bool),
            {name: values[grid] for name, values in self.extras.items()},
            env=env,
            cut=cut,
        )

    def remove(self, rows: Array) -> Array:
        """Removes these and the dropped rows. Returns the new place of each row that is left."""
        kept = self.status[: self.size] != DROPPED
        kept[rows] = False
        places, left = np.cumsum(kept) - 1, np.flatnonzero(kept)
        for array in self._arrays():
            array[: len(left)] = array[left]
        self.size = len(left)
        self.episodes = {int(places[row]): x for row, x in self.episodes.items() if kept[row]}
        self.last_observations = {
            int(places[row]): x for row, x in self.last_observations.items() if kept[row]
        }
        return places

    def _arrays(self) -> list[Array]:
        per_step = [self.env, self.status, self.choice, self.log_prob, self.reward]
        return [*per_step, *self.observation.values(), *self.extras.values()]

    def _resize(self, capacity: int) -> None:
        def grown(array: Array) -> Array:
            larger = np.zeros((capacity, *array.shape[1:]), array.dtype)
            larger[: self.size] = array[: self.size]
            return larger

        self.env, self.status, self.choice, self.log_prob, self.reward = map(
            grown, (self.env, self.status, self.choice, self.log_prob, self.reward)
        )
        for arrays in (self.observation, self.extras):
            arrays.update({name: grown(array) for name, array in arrays.items()})
