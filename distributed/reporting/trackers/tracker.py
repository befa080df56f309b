"""Reports to a tracking service from a thread, so that its health is not the learner's concern."""

import collections
import importlib
import logging
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from distributed.config.credentials import hide_credentials
from distributed.config.errors import RollcastError, missing_extra
from distributed.process.threads import start_thread

_LOGGER = logging.getLogger(__name__)
_MOST_POINTS_PER_CALL = 1000  # MLflow's limit.
_MOST_BUFFERED_POINTS = 100_000
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 30.0
_CLOSE_S, _HURRIED_CLOSE_S = 60.0, 3.0


class Point(NamedTuple):
    name: str
    value: float
    wall_time: float
    step: int


class TrackedRun(Protocol):
    """One run of a service. Its methods may wait, and raise if the service fails."""

    def log(self, points: Sequence[Point]) -> None:
        """Sends those that the run did not have when it was opened."""

    def end(self, state: str, artifacts: Sequence[Path]) -> None:
        """Uploads those of the files and folders that exist, and records how the run ended."""


class Tracker:
    """Buffers metrics and sends them in batches. Only `join` waits, and nothing raises.

    While the service is away the newest points are kept, and it is tried ever less often.

    Args:
        name: Names the thread.
        place: Names the service in a warning.
        open_run: Finds or creates the run. It is called again after each failure.
        redacted: Takes the service's secrets out of a text.
    """

    def __init__(
        self,
        name: str,
        place: str,
        open_run: Callable[[], TrackedRun],
        redacted: Callable[[str], str] = hide_credentials,
    ) -> None:
        self._place = place
        self._open = open_run
        self._redacted = redacted
        self._points: collections.deque[Point] = collections.deque(maxlen=_MOST_BUFFERED_POINTS)
        self._batch: list[Point] = []
        self._ending: tuple[str, Sequence[Path]] = ("interrupted", ())
        self._wake = threading.Event()
        self._closing = threading.Event()
        self._failing = self._warned = False
        self._wait_s = self._closed_at = 0.0
        self._thread = start_thread(name, self._report)

    def write(self, env_steps: int, values: Mapping[str, float], wall_time: float) -> None:
        self._points.extend([Point(*item, wall_time, env_steps) for item in values.items()])

    def flush(self) -> None:
        self._wake.set()

    def close(self, state: str, artifacts: Sequence[Path]) -> None:
        """Has the thread send the rest and end the run."""
        self._ending = (state, artifacts)
        self._closed_at = time.monotonic()
        self._wait_s = _HURRIED_CLOSE_S if self._failing or state == "interrupted" else _CLOSE_S
        self._closing.set()
        self._wake.set()

    def join(self) -> None:
        """Waits until 60 s after `close`, or 3 s if interrupted or the service is failing."""
        self._thread.join(max(0.0, self._closed_at + self._wait_s - time.monotonic()))
        if self._thread.is_alive():
            self._warn(f"it had not taken everything after {self._wait_s:.0f} s")

    def _report(self) -> None:
        retry_s = _FIRST_RETRY_S
        while True:
            try:
                self._deliver(self._open())
                return
            except Exception as error:  # Whatever a server or its client raises.
                self._warn(_first_cause(error))
                was_failing, self._failing = self._failing, True
            if self._closing.is_set():
                return
            retry_s = min(2 * retry_s, _LONGEST_RETRY_S) if was_failing else _FIRST_RETRY_S
            self._closing.wait(retry_s)

    def _deliver(self, run: TrackedRun) -> None:
        """Sends until the run ends. A failed batch stays, and a reopened run skips what it has."""
        closing = False
        while not closing:
            self._wake.clear()
            closing = self._closing.is_set()
            while self._batch or self._points:
                count = min(len(self._points), _MOST_POINTS_PER_CALL - len(self._batch))
                self._batch += [self._points.popleft() for _ in range(count)]
                run.log(self._batch)
                self._batch = []
            self._failing = False
            if not closing:
                self._wake.wait(_LONGEST_RETRY_S)
        run.end(*self._ending)

    def _warn(self, cause: str) -> None:
        if not self._warned:
            self._warned = True
            _LOGGER.warning(
                "Cannot report to %s. Training is not affected, and metrics.csv has "
                "every value. The cause: %.300s",
                self._redacted(self._place),
                self._redacted(cause),
            )


def import_client(name: str, setting: str, environ: Mapping[str, str]) -> Any:
    """Imports the library of the extra `name`, which reads `environ` unless the user has set it."""
    for variable, value in environ.items():
        os.environ.setdefault(variable, value)
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise missing_extra(setting, name) from error


def _first_cause(error: BaseException) -> str:
    """Returns what began it, such as 'Connection refused', without the layers on top."""
    while error.__context__ and not isinstance(error, RollcastError):
        error = error.__context__
    return str(error) or type(error).__name__
