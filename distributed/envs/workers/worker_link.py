"""One life of one worker process, whatever language it is written in."""

import abc
from collections.abc import Sequence

import numpy as np

from distributed.config.settings.shared import Env
from distributed.envs.batches.batch import Step
from distributed.envs.spec.fields import Array, EnvSpec, Observation
from distributed.envs.workers.channel import Channel, Deadline
from distributed.envs.workers.messages import PICTURE_SIZE, Kind
from distributed.envs.workers.process import WorkerFailure, WorkerProcess

_LARGEST_PICTURE = 2**27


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
    def reset(self, seeds: Sequence[int]) -> Observation:
        """Starts a new episode in every environment."""

    @abc.abstractmethod
    def send(self, actions: Array) -> None:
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
        """Also starts the deadline for the answer."""
        self._channel.send(kind, payload)
        self._deadline = Deadline(self._settings.step_timeout_s, "Env.step_timeout_s")
