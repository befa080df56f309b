"""metrics.csv: one row per step count, in rising order, and one column per metric."""

import io
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from distributed.config.errors import SettingsError
from distributed.reporting.records import appending
from distributed.storage.atomic_files import write_atomically

FILE_NAME = "metrics.csv"
_LEADING = ["env_steps", "time_s"]


class MetricsTable:
    """Appends rows. A new column or a late value replaces the whole file at once instead."""

    def __init__(self, path: Path, keep_until: int | None) -> None:
        self._path = path
        self._pending: dict[int, dict[str, float]] = {}
        self._columns: list[str] = []
        last: dict[str, float] = {}
        if path.exists():
            with path.open("r+b") as file:
                self._columns = appending.read_header(file)
                if self._columns[:2] not in ([], _LEADING):
                    raise SettingsError(
                        f"{path} is not a table of metrics that this version of Rollcast can "
                        "continue. Move it away, and a new one is started."
                    )
                last = appending.cut_tail(file, self._columns, keep_until)
        if not self._columns:
            self._columns = list(_LEADING)
            write_atomically(path, appending.header_line(_LEADING))
        self._last_step = int(last.get("env_steps", -1))
        self._started = time.monotonic() - last.get("time_s", 0.0)

    @property
    def time_s(self) -> float:
        """How long the run has been going, without the time between a stop and its resume."""
        return time.monotonic() - self._started

    def write(self, env_steps: int, values: Mapping[str, float]) -> None:
        self._pending.setdefault(env_steps, {"time_s": self.time_s}).update(values)

    def flush(self) -> None:
        if not self._pending:
            return
        columns = dict.fromkeys(self._columns)
        for row in self._pending.values():
            columns.update(dict.fromkeys(row))
        if len(columns) > len(self._columns) or min(self._pending) <= self._last_step:
            write_atomically(self._path, self._merged(list(columns)))
        else:
            appending.append(self._path, _lines(self._pending, self._columns))
        self._columns = list(columns)
        self._last_step = max(self._last_step, *self._pending)
        self._pending = {}

    def _merged(self, columns: list[str]) -> bytes:
        """Returns the file with the pending rows in place. Only rows they reach are parsed."""
        with self._path.open("rb") as file:
            appending.read_header(file)
            body = file.read()
        rows = dict(self._pending)
        earliest = min(self._pending)
        kept = len(body)
        for offset, line in appending.lines_backwards(io.BytesIO(body)):
            if stored := appending.parse_row(line, self._columns):
                step = int(stored.pop("env_steps"))
                if step < earliest:
                    break
                rows[step] = stored | rows.get(step, {}) | {"time_s": stored.get("time_s", 0.0)}
            kept = offset
        blanks = b"," * (len(columns) - len(self._columns))
        earlier = body[:kept].replace(b"\n", blanks + b"\n")
        return appending.header_line(columns) + earlier + _lines(rows, columns)


def read_rows(path: Path, only: Collection[str] = ()) -> Iterator[dict[str, float]]:
    """Yields each whole row without its blanks, or `only` some columns. The file may be absent."""
    if path.exists():
        with path.open("rb") as file:
            columns = appending.read_header(file)
            if only:
                columns = [name if name in (*_LEADING, *only) else "" for name in columns]
            yield from filter(None, (appending.parse_row(line, columns) for line in file))


def _lines(rows: Mapping[int, Mapping[str, float]], columns: list[str]) -> bytes:
    names = columns[len(_LEADING) :]
    lines = []
    time_s = float("inf")
    for step in sorted(rows, reverse=True):
        row = rows[step]
        time_s = min(time_s, row["time_s"])  # A late row is no younger than the one after it.
        cells = [f"{row[name]:.9g}" if name in row else "" for name in names]
        lines.append(",".join([str(step), f"{time_s:.3f}", *cells]) + "\n")
    return "".join(reversed(lines)).encode()
