"""One life of one worker process, and our end of its socket, where every answer has a deadline."""

import abc
import contextlib
import select
import socket
from collections.abc import Sequence

import numpy as np

from distributed.config.settings.shared import Env
from distributed.envs.batches.batch import Step
from distributed.envs.batches.setup import EpisodeSetup
from distributed.envs.spec.fields import Array, EnvSpec, Observation
from distributed.envs.workers.messages import HEADER, PICTURE_SIZE, Kind, frame
from distributed.envs.workers.process import WorkerFailure, WorkerProcess
from distributed.process.deadlines import Countdown

WATCH_INTERVAL_S = 0.1
"""How often a wait checks on the process, whose socket a grandchild may be holding open."""
_LONGEST_ERROR = 2**20
_EXIT_WAIT_S = 1.0
_EMPTY = {kind: memoryview(frame(kind)) for kind in Kind}
_LARGEST_PICTURE = 2**27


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


class Link(abc.ABC):
    """Starts a process when made, and talks to it. Whatever waits may raise `WorkerFailure`.

    Start-up has three stages (making the link, `connect`, `await_spaces`), so that a caller can
    take several links through each in turn while their processes load side by side.

    Attributes:
        size: How many environments are wanted; after `await_spaces`, how many it hosts.
        spec: Their spaces, once `await_spaces` has returned.
    """

    process: WorkerProcess
    spec: EnvSpec
    render_fps: float | None = None
    warnings: Sequence[str] = ()
    from_vector_function = False
    _channel: Channel

    def __init__(self, settings: Env, size: int) -> None:
        self.size = size
        self._settings = settings
        self._start_deadline = Deadline(settings.start_timeout_s, "Env.start_timeout_s")

    @abc.abstractmethod
    def connect(self) -> None:
        """Tells the worker what to make."""

    @abc.abstractmethod
    def await_spaces(self) -> None:
        """Waits until the worker has made its environments."""

    @abc.abstractmethod
    def reset(self, seeds: Sequence[int], setup: EpisodeSetup) -> Observation:
        """Starts a new episode in every environment. Only a Python worker can take a `setup`."""

    @abc.abstractmethod
    def send(self, actions: Array, setup: EpisodeSetup) -> None:
        """Starts a step. It neither blocks nor fails."""

    @abc.abstractmethod
    def poll(self) -> Step | None:
        """Waits for the worker's next answer. Returns the step, unless that needs another."""

    def receive(self) -> Step:
        """Finishes a step, and resets the environments whose episodes it ended."""
        while not (step := self.poll()):
            pass
        return step

    @property
    def is_sending(self) -> bool:
        return self._channel.is_sending

    @property
    def is_overdue(self) -> bool:
        return not self._deadline.left_s or bool(self.process.wait(0))

    def fileno(self) -> int:
        return self._channel.fileno()

    def render(self) -> Array | None:
        """Returns the first environment's picture, if it has one."""
        self._request(Kind.RENDER)
        payload = self._channel.receive(
            Kind.PICTURE, self._deadline, least=PICTURE_SIZE.size, most=_LARGEST_PICTURE
        )
        height, width = PICTURE_SIZE.unpack_from(payload)
        pixels = np.frombuffer(payload, np.uint8)[PICTURE_SIZE.size :]
        if pixels.size != height * width * 3:
            raise WorkerFailure(
                f"sent a malformed PICTURE message: {pixels.size:,} bytes "
                f"for {height} rows of {width} RGB pixels."
            )
        return pixels.reshape(height, width, 3) if pixels.size else None

    def close(self, grace_s: float = 0.0) -> None:
        """Asks the worker to exit, and kills it after `grace_s`. Safe to repeat."""
        if not hasattr(self, "_channel"):
            self.process.stop()
            return
        try:
            if grace_s:
                self._channel.hang_up()
            self.process.stop(grace_s)
        finally:
            self._channel.close()

    def post_mortem(self, failure: WorkerFailure) -> str:
        """Kills the worker, and returns what went wrong with the end of its log."""
        self.close()
        log = self.process.log_tail
        return f"{failure}\n" + (f"The end of its log:\n{log}" if log else "Its log is empty.")

    def _request(self, kind: Kind, payload: bytes = b"") -> None:
        """Sends a request, and starts the deadline for its answer."""
        self._channel.send(kind, payload)
        self._deadline = Deadline(self._settings.step_timeout_s, "Env.step_timeout_s")
