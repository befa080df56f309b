"""Demonstrations as named arrays with a row per step, under our keys or another library's."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from distributed.config.errors import SettingsError, option
from distributed.envs.spec.fields import ACTION_MASK, PLAIN_OBSERVATION, Array, EnvSpec, Field

ACTION, REWARD, EPISODE_START = "action", "reward", "episode_start"
_OUR_KEYS = {
    **dict.fromkeys(("obs", "observations"), PLAIN_OBSERVATION),
    **dict.fromkeys(("actions", "acts"), ACTION),
    **dict.fromkeys(("rewards", "rews"), REWARD),
    "episode_starts": EPISODE_START,
    "action_masks": ACTION_MASK,
}
_EPISODE_ENDS = (
    *("done", "dones", "terminals", "timeouts"),
    *("terminated", "truncated", "terminations", "truncations"),
)
_UNNEEDED = ("next_obs", "next_observation", "next_observations", "episode_returns", "infos")
_TRAJECTORY_STARTS = "indices"


class Column(NamedTuple):
    """One array of the demonstrations, whose next rows `read(count)` returns."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[int], Array]


class ColumnTable(NamedTuple):
    """Columns by key. `name` says in a message where they are."""

    name: str
    columns: Mapping[str, Column]


def require_room(size: int, folder: Path, what: str) -> None:
    """Refuses an uncompressed copy of `size` bytes that the folder's disk could not hold."""
    free = shutil.disk_usage(folder).free
    if size > free:
        raise SettingsError(
            f"{what} take {size / 1e6:,.0f} MB uncompressed, and {folder} has room for "
            f"{free / 1e6:,.0f} MB. Give a {option('root_dir')} on a larger disk, or fewer steps."
        )


def observation_keys(spec: EnvSpec) -> dict[str, Field]:
    if [field.name for field in spec.observation] == [PLAIN_OBSERVATION]:
        return {PLAIN_OBSERVATION: spec.observation[0]}
    return {f"{PLAIN_OBSERVATION}/{field.name}": field for field in spec.observation}


def action_keys(action: Field) -> dict[str, Field]:
    return {f"{ACTION}/{part.name}": part for part in action.parts} or {ACTION: action}


def in_our_layout(table: ColumnTable) -> ColumnTable:
    """Returns the table under our keys, with the episodes' starts derived if it has their ends."""
    columns: dict[str, Column] = {}
    for key, column in table.columns.items():
        first, slash, path = key.partition("/")
        ours = _OUR_KEYS.get(first, first) + slash + path
        if first not in _UNNEEDED:
            columns[key if ours in table.columns else ours] = column
    actions = [column for key, column in columns.items() if key.partition("/")[0] == ACTION]
    if EPISODE_START in columns or not (actions and actions[0].shape):
        return ColumnTable(table.name, columns)

    steps = actions[0].shape[0]
    if _TRAJECTORY_STARTS in columns and "terminal" in columns:
        return _from_trajectories(ColumnTable(table.name, columns), steps)
    ends = {key: columns.pop(key) for key in _EPISODE_ENDS if key in columns}
    for key, column in ends.items():
        if column.shape not in ((steps,), (steps, 1)) or column.dtype.kind not in "biuf":
            raise SettingsError(
                f"{table.name}: {key!r} must be one flag for each of {steps:,} steps."
            )
    if ends:
        columns[EPISODE_START] = _starts_after(list(ends.values()), steps)
    return ColumnTable(table.name, columns)


def _starts_after(ends: list[Column], steps: int) -> Column:
    has_just_ended = np.ones(1, bool)

    def read(count: int) -> Array:
        nonlocal has_just_ended
        flags = np.any([column.read(count).ravel() for column in ends], axis=0)
        starts = np.concatenate([has_just_ended, flags[:-1]])
        has_just_ended = flags[-1:]
        return starts

    return Column((steps,), np.dtype(bool), read)


def _from_trajectories(table: ColumnTable, steps: int) -> ColumnTable:
    """Reads imitation's trajectories, each of which has one more observation than actions."""
    columns = dict(table.columns)
    del columns["terminal"]
    given = columns.pop(_TRAJECTORY_STARTS)
    is_readable = len(given.shape) == 1 and given.shape[0] < steps and given.dtype.kind in "iuf"
    starts = np.r_[0, given.read(given.shape[0]) if is_readable else -1].astype(np.int64)
    if (np.diff(starts, append=steps) <= 0).any():
        raise SettingsError(
            f"{table.name}: {_TRAJECTORY_STARTS!r} must be the rows, in order, at which the second "
            "and later trajectories start."
        )
    for key, column in columns.items():
        is_observation = key.partition("/")[0] == PLAIN_OBSERVATION
        if is_observation and column.shape[:1] == (steps + len(starts),):
            columns[key] = _without_last_observations(column, starts, steps)
    columns[EPISODE_START] = _flags_at(starts, steps)
    return ColumnTable(table.name, columns)


def _without_last_observations(column: Column, starts: Array, steps: int) -> Column:
    steps_read = rows_read = 0

    def read(count: int) -> Array:
        nonlocal steps_read, rows_read
        wanted = np.arange(steps_read, steps_read + count)
        rows = wanted + np.searchsorted(starts, wanted, side="right") - 1 - rows_read
        part = column.read(int(rows[-1]) + 1)
        steps_read += count
        rows_read += len(part)
        return np.asarray(part[rows])

    return Column((steps, *column.shape[1:]), column.dtype, read)


def _flags_at(starts: Array, steps: int) -> Column:
    done = 0

    def read(count: int) -> Array:
        nonlocal done
        done += count
        return np.isin(np.arange(done - count, done), starts)

    return Column((steps,), np.dtype(bool), read)
