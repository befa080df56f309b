"""Keeps checked demonstrations in a temporary file, from which any rows can be read."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from distributed.config.errors import SettingsError
from distributed.envs.spec.fields import Array, EnvSpec
from distributed.experience.demonstrations.checks import StepChecker, Steps
from distributed.experience.demonstrations.columns import ColumnTable, in_our_layout, require_room
from distributed.experience.demonstrations.npz import npz_tables


class Demonstrations:
    """Rows of a structured type, in the order given.

    Attributes:
        episodes: The first row of each episode and the row after its last, as [episodes, 2]. If
            they are not known, all rows are one.
        warnings: About what was accepted, but may be a mistake.
    """

    def __init__(self, spec: EnvSpec, file: IO[bytes], parts: Iterable[Steps]) -> None:
        self._file = file
        self.warnings: list[str] = []
        self._names = {f"leaf_{index}": field.name for index, field in enumerate(spec.inputs)}
        self.row = _row_type(spec)
        starts = []
        total = 0
        for part in parts:
            rows = np.zeros(len(part.first), self.row)
            rows["action"] = part.action
            rows["first"] = part.first
            for key, name in self._names.items():
                rows[key] = part.observation[name]
            file.write(rows.view(np.uint8).data)
            starts.append(total + np.flatnonzero(part.first))
            total += len(rows)
        file.flush()
        edges = np.concatenate([*starts, [total]])
        self.episodes: Array = np.stack([edges[:-1], edges[1:]], axis=1)

    def read(self, ranges: Array) -> Array:
        """Returns the rows of these pairs of start and stop, one after another."""
        size = self.row.itemsize
        done = 0
        content = np.empty(steps_in(ranges) * size, np.uint8)
        for start, stop in (ranges * size).tolist():
            while start < stop:
                count = os.preadv(self._file.fileno(), [content[done:][: stop - start].data], start)
                start = start + count
                done = done + count
        return content.view(self.row)

    def steps(self, rows: Array) -> Steps:
        observation = {name: rows[key].copy() for key, name in self._names.items()}
        return Steps(observation, rows["action"].copy(), rows["first"].copy())


def _row_type(spec: EnvSpec) -> np.dtype[Any]:
    leaves = [(f"leaf_{i}", f.dtype, f.shape) for i, f in enumerate(spec.inputs)]
    action = ("action", spec.action.dtype, (spec.action.size,))
    return np.dtype([*leaves, action, ("first", bool)], align=True)


def steps_in(ranges: Array) -> int:
    return int(np.diff(ranges).sum())


@contextlib.contextmanager
def open_demonstrations(
    path: Path, spec: EnvSpec, scratch: Path, *, needs_episodes: bool
) -> Iterator[Demonstrations]:
    """Reads and checks all of them. The copy in the folder `scratch` has no name."""
    checker = StepChecker(spec, needs_episodes)
    row_bytes = _row_type(spec).itemsize

    def check_rows(rows: int) -> None:
        require_room(rows * row_bytes, scratch, f"The {rows:,} steps of {path}")

    with tempfile.TemporaryFile(dir=scratch) as file:
        tables = map(in_our_layout, _tables(path, scratch))
        parts = (part for table in tables for part in checker.steps_of(table, check_rows))
        demonstrations = Demonstrations(spec, file, parts)
        if not len(demonstrations.episodes):
            raise SettingsError(f"{path} holds no step.")
        demonstrations.warnings += checker.warnings.values()
        yield demonstrations


def _tables(path: Path, scratch: Path) -> Iterator[ColumnTable]:
    if not path.is_dir():
        return npz_tables(path, scratch)
    from distributed.experience.demonstrations.minari import minari_tables

    return minari_tables(path)
