"""One CSV row per episode, in the Monitor format of Stable-Baselines3."""

import functools
import itertools
import json
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from distributed.config import formats
from distributed.config.errors import SettingsError
from distributed.config.settings.config import OWN_EPISODE_METRICS
from distributed.reporting.records.appending import (
    append,
    cut_tail,
    header_line,
    parse_row,
    read_header,
)
from distributed.storage.atomic_files import write_atomically

INFO_PREFIX = "info_"
_OWN_METRICS = re.compile(
    r"return|return_std|episode_length|episodes|policy_lag|elo"
    r"|(win|draw|loss)_vs_(random|pool|opponent)"
)
_LEADING = ("r", "l", "t", "env_steps")
# Stable-Baselines3 loads every *monitor.csv of a folder into one table; this tells them apart.
_EVALUATION = "evaluation"


class Episode(NamedTuple):
    """A finished episode: its raw return, its length, numbers from its last info and its task."""

    reward: float
    length: int
    metrics: Mapping[str, float]
    task: str | None = None

    def values(self) -> dict[str, float]:
        """Returns its numbers, by the names under which they are reported."""
        metrics = {metric_name(key): value for key, value in self.metrics.items()}
        return metrics | {"return": self.reward, "episode_length": self.length}


@functools.cache
def metric_name(key: str) -> str:
    """Returns the name under which an info key is reported: with a prefix, if it is one of ours."""
    return INFO_PREFIX + key if _OWN_METRICS.fullmatch(key) else key


def reported_name(metric: str) -> str:
    """Returns what follows "train/" and "eval/" for a metric that a setting names."""
    return metric if metric in OWN_EPISODE_METRICS else metric_name(metric)


class Monitor:
    """Buffers episodes and adds them to `path` on `flush`. An existing file is continued.

    Args:
        path: The file. If its name starts with "eval", its rows are marked as evaluation.
        env_id: Recorded in the header.
        columns: The episodes' metrics to record.
        keep_until: Rows already there with more environment steps than this are dropped.
    """

    def __init__(
        self, path: Path, env_id: str, columns: Sequence[str] = (), keep_until: int | None = None
    ) -> None:
        self._path = path
        self._ending = f",{int(path.name.startswith('eval'))}\n"
        self._pending: list[str] = []
        self._t_start = time.time()
        self._t = 0.0
        stored = self._repair(keep_until) if path.exists() else None
        metric_by_column = {_column(metric): metric for metric in columns}
        extras = list(dict.fromkeys([*(stored or ()), *metric_by_column]))
        self._metrics = [metric_by_column.get(column, column) for column in extras]
        if extras != stored or not self._has_header(extras):
            self._write_header(env_id, extras, stored)

    def add(self, episodes: Iterable[Episode], env_steps: int) -> None:
        """Buffers episodes that had ended when the run stood at `env_steps`."""
        # A resumed run's clock may be behind that of the machine before it.
        self._t = max(self._t, time.time() - self._t_start)
        shared = f"{self._t:.6f},{int(env_steps)}"
        for reward, length, metrics, _ in episodes:
            row = f"{round(float(reward), 6)},{int(length)},{shared}"
            for name in self._metrics:
                row += f",{float(metrics[name]):.9g}" if name in metrics else ","
            self._pending.append(row + self._ending)

    def flush(self) -> None:
        append(self._path, "".join(self._pending).encode())
        self._pending.clear()

    def close(self) -> None:
        self.flush()

    def _repair(self, keep_until: int | None) -> list[str] | None:
        """Readies the file for more rows. Returns its metric columns; None if it has no header."""
        with self._path.open("r+b") as file:
            comment = file.readline()
            columns = read_header(file)
            if not columns:
                return None
            try:
                about = json.loads(comment.removeprefix(b"#"))
                known = bool(formats.MONITOR.version_of(about, self._path))
                self._t_start = float(about["t_start"])
            except (ValueError, KeyError, TypeError, AttributeError):
                known = False
            if not known or (*columns[: len(_LEADING)], columns[-1]) != (*_LEADING, _EVALUATION):
                raise SettingsError(
                    f"{self._path} is not a monitor file that this version of Rollcast can "
                    "continue. Move it away, and a new one is started."
                )
            self._t = cut_tail(file, columns, keep_until).get("t", 0.0)
        return columns[len(_LEADING) : -1]

    def _has_header(self, extras: list[str]) -> bool:
        """Whether the names are spelt as they would be now. Earlier releases left formulas."""
        header = header_line([*_LEADING, *extras, _EVALUATION])
        with self._path.open("rb") as file:
            file.readline()
            return file.read(len(header)) == header

    def _write_header(self, env_id: str, extras: list[str], stored: list[str] | None) -> None:
        """Starts the file, or gives the rows that it has a blank for each new column."""
        rows = b""
        if stored is not None:
            with self._path.open("rb") as file:
                file.readline()
                read_header(file)
                ending = self._ending.encode()
                rows = file.read().replace(ending, b"," * (len(extras) - len(stored)) + ending)
        about = formats.MONITOR.stamped({"t_start": self._t_start, "env_id": env_id})
        header = header_line([*_LEADING, *extras, _EVALUATION])
        # A spreadsheet would start a cell at a comma in the environment's name.
        name = json.dumps(env_id)
        comment = json.dumps(about).replace(name, name.replace(",", r"\u002c"))
        write_atomically(self._path, f"#{comment}\n".encode() + header + rows)


def sample_episodes(path: Path, most: int) -> list[dict[str, float]]:
    """Returns up to `most` evenly spaced rows of a monitor file, and parses no others."""
    with path.open("rb") as file:
        file.readline()
        columns = read_header(file)
        start = file.tell()
        stride = sum(1 for _ in file) // most + 1
        file.seek(start)
        rows = (parse_row(line, columns) for line in itertools.islice(file, 0, None, stride))
        return list(filter(None, rows))


def _column(metric: str) -> str:
    return INFO_PREFIX + metric if metric in (*_LEADING, _EVALUATION) else metric
