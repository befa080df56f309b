"""Writes TensorBoard's event files, without TensorFlow."""

import io
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from distributed.reporting.records.appending import append
from distributed.storage.atomic_files import PARTIAL_SUFFIX, write_atomically

_PREFIX = "events.out.tfevents."
_SUFFIX = ".rollcast"
_LENGTH_BYTES, _CHECKSUM_BYTES = 8, 4


class EventLog:
    """One new event file in `folder`, in which each tag's steps go on rising.

    Steps beyond `keep_until` are removed from the earlier files. The format's own restart
    marker is not enough, because only some of TensorBoard's readers heed it.
    """

    def __init__(self, folder: Path, keep_until: int | None) -> None:
        folder.mkdir(exist_ok=True)
        self._last_steps: dict[str, int] = {}
        self._pending: dict[int, tuple[float, dict[str, float]]] = {}
        for leftover in folder.glob(f"{_PREFIX}*{_SUFFIX}{PARTIAL_SUFFIX}"):
            leftover.unlink()
        stamp = int(time.time())
        for path in folder.glob(f"{_PREFIX}{'[0-9]' * 10}{_SUFFIX}"):
            self._purge(path, keep_until)
            # Files are read in the order of their names, whatever the clocks said.
            stamp = max(stamp, int(path.name.split(".")[-2]) + 1)
        self._path = folder / f"{_PREFIX}{stamp:010d}{_SUFFIX}"
        version = Event(wall_time=time.time(), file_version="brain.Event:2")
        restart = Event(
            wall_time=time.time(),
            step=max(self._last_steps.values(), default=-1) + 1,
            session_log=SessionLog(status=SessionLog.START),
        )
        append(self._path, _record(version) + _record(restart))

    def write(self, env_steps: int, values: Mapping[str, float]) -> None:
        self._pending.setdefault(env_steps, (time.time(), {}))[1].update(values)

    def flush(self) -> None:
        records = []
        last_steps = dict(self._last_steps)
        for step, (wall_time, values) in sorted(self._pending.items()):
            event = Event(wall_time=wall_time, step=step)
            add = event.summary.value.add
            for tag, value in values.items():
                if step > last_steps.get(tag, -1):
                    last_steps[tag] = step
                    add(tag=tag, simple_value=value)
            records.append(_record(event))
        append(self._path, b"".join(records))
        self._pending = {}
        self._last_steps = last_steps

    def _purge(self, path: Path, keep_until: int | None) -> None:
        content = path.read_bytes()
        kept = []
        for record, event in _read_records(content):
            if keep_until is None or event.step <= keep_until:
                kept.append(record)
                for value in event.summary.value:
                    last = self._last_steps.get(value.tag, -1)
                    self._last_steps[value.tag] = max(last, event.step)
        if sum(map(len, kept)) < len(content):
            write_atomically(path, b"".join(kept))


def _record(event: Event) -> bytes:
    return _framed(event.SerializeToString())


def _framed(data: bytes) -> bytes:
    record = io.BytesIO()
    RecordWriter(record).write(data)
    return record.getvalue()


def _read_records(content: bytes) -> Iterator[tuple[bytes, Event]]:
    """Yields each record with its event, up to the first that is torn or damaged."""
    start = 0
    while start < len(content):
        length = int.from_bytes(content[start : start + _LENGTH_BYTES], "little")
        data_start = start + _LENGTH_BYTES + _CHECKSUM_BYTES
        data = content[data_start : data_start + length]
        if not content.startswith(record := _framed(data), start):
            return
        yield record, Event.FromString(data)
        start += len(record)
