"""Demonstrations as named arrays with one row per step, which are read a part at a time."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from distributed.envs.spec import PLAIN_OBSERVATION, Array, EnvSpec, Field
from distributed.run.errors import SettingsError

ACTION, REWARD, EPISODE_START = "action", "reward", "episode_start"


class Column(NamedTuple):
    """`read(count)` returns the next rows."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[int], Array]


class Table(NamedTuple):
    """Columns by key. `name` says in a message where they are."""

    name: str
    columns: Mapping[str, Column]


def require_room(size: int, folder: Path, what: str) -> None:
    """Refuses an uncompressed copy of `size` bytes that the folder's disk could not hold."""
    free = shutil.disk_usage(folder).free
    if size > free:
        raise SettingsError(
            f"{what} take {size / 1e6:,.0f} MB uncompressed, and {folder} has room for "
            f"{free / 1e6:,.0f} MB. Give a --root_dir on a larger disk, or fewer steps."
        )


def observation_keys(spec: EnvSpec) -> dict[str, Field]:
    if [field.name for field in spec.observation] == [PLAIN_OBSERVATION]:
        return {PLAIN_OBSERVATION: spec.observation[0]}
    return {f"{PLAIN_OBSERVATION}/{field.name}": field for field in spec.observation}


def action_keys(action: Field) -> dict[str, Field]:
    return {f"{ACTION}/{part.name}": part for part in action.parts} or {ACTION: action}
