"""Our end of a worker's socket: sends never block, and every answer has a deadline."""

import contextlib
import select
import socket

from distributed.envs.workers.messages import HEADER, Kind, frame
from distributed.envs.workers.process import WorkerFailure, WorkerProcess
from distributed.process.deadlines import Countdown

WATCH_INTERVAL_S = 0.1
"""How often a wait checks on the process, whose socket a grandchild may be holding open."""

_LONGEST_ERROR = 2**20
_EXIT_WAIT_S = 1.0
_EMPTY = {kind: memoryview(frame(kind)) for kind in Kind}


class WorkerSilent(WorkerFailure):
    """A deadline passed."""


class WorkerReportedError(WorkerFailure):
    """The worker sent an ERROR message."""


class Deadline(Countdown):
    """A time limit, and the setting that it came from."""

    def __init__(self, seconds: float, setting: str) -> None:
        super().__init__(seconds)
        self.setting = setting

    def __str__(self) -> str:
        return f"{self.seconds:g} s ({self.setting})"


class Channel:
    """Requests and their answers, one at a time."""

    def __init__(self, connection: socket.socket, process: WorkerProcess) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._process = process
        self._poll = select.poll()
        self._unsent = memoryview(b"")

    def send(self, kind: Kind, payload: bytes = b"") -> None:
        """Sends what fits. `receive` sends the rest, and is the one to report a failure."""
        self._unsent = memoryview(frame(kind, payload)) if payload else _EMPTY[kind]
        self._flush()

    def receive(self, kind: Kind, deadline: Deadline, *, most: int, least: int = 0) -> bytearray:
        """Returns the payload of the next message, which must be a `kind` of a fitting length.

        Raises:
            WorkerFailure: Anything else happened. The channel is then useless.
        """
        while self._unsent:
            self._wait(select.POLLOUT, kind, deadline)
            self._flush()
        header = self._read(HEADER.size, kind, deadline)
        if header == _EMPTY[kind] and not least:  # Most steps of a Python worker.
            return bytearray()
        found, length = HEADER.unpack(header)
        if not deadline.left_s:  # The answer had begun while nobody read it.
            deadline = Deadline(deadline.seconds, deadline.setting)
        if found == Kind.ERROR:
            text = self._read(min(length, _LONGEST_ERROR), Kind.ERROR, deadline)
            raise WorkerReportedError(
                "reported an error:\n" + text.decode(errors="replace").strip()
            )
        if found != kind:
            raise WorkerFailure(
                f"sent a malformed message: kind {found}, where {kind.name} ({kind.value}) was due."
            )
        if not least <= length <= most:
            flaw = "an oversized" if length > most else "a malformed"
            allowed = f"{most:,}" if least == most else f"from {least:,} to {most:,}"
            raise WorkerFailure(
                f"sent {flaw} {kind.name} message: {length:,} bytes, where {allowed} were due."
            )
        return self._read(length, kind, deadline)

    @property
    def is_sending(self) -> bool:
        return bool(self._unsent)

    def fileno(self) -> int:
        return self._socket.fileno()

    def hang_up(self) -> None:
        """Tells the worker to exit, while letting it finish an answer that it has begun."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._socket.close()

    def _flush(self) -> None:
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent, socket.MSG_NOSIGNAL) :]
        except BlockingIOError:
            pass
        except ConnectionError:  # Its last message may still be waiting to be read.
            self._unsent = memoryview(b"")

    def _read(self, length: int, kind: Kind, deadline: Deadline) -> bytearray:
        data = bytearray(length)
        missing = memoryview(data)
        while missing:
            try:
                count = self._socket.recv_into(missing)
            except BlockingIOError:
                self._wait(select.POLLIN, kind, deadline)
                continue
            except ConnectionError:
                count = 0
            if not count:
                end = self._process.wait(_EXIT_WAIT_S) or "closed its connection"
                raise WorkerFailure(f"{end}.")
            missing = missing[count:]
        return data

    def _wait(self, event: int, kind: Kind, deadline: Deadline) -> None:
        self._poll.register(self._socket, event)
        while not self._poll.poll(1000 * min(WATCH_INTERVAL_S, deadline.left_s)):
            if (end := self._process.wait(0)) and not self._poll.poll(0):
                raise WorkerFailure(f"{end}.")
            if not deadline.left_s:
                raise WorkerSilent(f"hung: no whole {kind.name} message came within {deadline}.")
