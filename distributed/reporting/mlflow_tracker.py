"""Reports to MLflow from a thread, so that the server's health is never the learner's concern."""

import collections
import importlib.util
import logging
import re
import threading
import urllib.parse
from collections.abc import Mapping, Sequence
from pathlib import Path

from distributed.process.threads import start_thread
from distributed.reporting.mlflow_run import MOST_POINTS_PER_CALL, MlflowRun, Point, import_mlflow
from distributed.run.credentials import hide_credentials
from distributed.run.errors import SettingsError, missing_extra
from distributed.run.settings import Tracking

_LOGGER = logging.getLogger(__name__)
_MOST_BUFFERED_POINTS = 100_000
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 30.0
_CLOSE_S, _HURRIED_CLOSE_S = 60.0, 3.0


def check_tracking(tracking: Tracking) -> None:
    """Raises `SettingsError` if these settings cannot work. Contacts no server."""
    uri = tracking.mlflow_uri
    if not uri:
        return
    if importlib.util.find_spec("mlflow") is None:
        raise missing_extra("Tracking.mlflow_uri", "mlflow")
    if not _is_tracking_uri(uri):
        raise SettingsError(
            "Tracking.mlflow_uri is not a URI. Write it like http://localhost:5000, with any "
            "symbols in a user name or password percent-encoded."
        )
    if not tracking.mlflow_experiment.strip():
        raise SettingsError("Tracking.mlflow_experiment is empty. Give the experiment a name.")


class Tracker:
    """Buffers metrics and sends them in batches. Only `close` waits, and nothing raises.

    While the server is away the newest points are kept, and it is tried ever less often.
    """

    def __init__(
        self, tracking: Tracking, *, key: str, name: str, parameters: Mapping[str, str]
    ) -> None:
        import_mlflow()  # In the thread, this would compete with training for the interpreter.
        self._uri = tracking.mlflow_uri or ""
        redacted = {label: self._redacted(text) for label, text in parameters.items()}
        self._open = lambda: MlflowRun(tracking, key=key, name=name, parameters=redacted)
        self._points: collections.deque[Point] = collections.deque(maxlen=_MOST_BUFFERED_POINTS)
        self._batch: list[Point] = []
        self._ending: tuple[str, Sequence[Path]] = ("interrupted", ())
        self._wake, self._closing = threading.Event(), threading.Event()
        self._failing = self._warned = False
        self._thread = start_thread("mlflow", self._report)

    def write(self, env_steps: int, values: Mapping[str, float], wall_time: float) -> None:
        self._points.extend([Point(*item, wall_time, env_steps) for item in values.items()])

    def flush(self) -> None:
        self._wake.set()

    def close(self, state: str, artifacts: Sequence[Path]) -> None:
        """Ends the run: waits up to 60 s, or 3 s if interrupted or the server is failing."""
        self._ending = (state, artifacts)
        wait_s = _HURRIED_CLOSE_S if self._failing or state == "interrupted" else _CLOSE_S
        self._closing.set()
        self._wake.set()
        self._thread.join(wait_s)
        if self._thread.is_alive():
            self._warn(f"it had not taken everything after {wait_s:.0f} s")

    def _report(self) -> None:
        retry_s = _FIRST_RETRY_S
        while True:
            try:
                self._deliver(self._open())
                return
            except Exception as error:  # Whatever a server or one of MLflow's plugins raises.
                self._warn(_first_cause(error))
                was_failing, self._failing = self._failing, True
            if self._closing.is_set():
                return
            retry_s = min(2 * retry_s, _LONGEST_RETRY_S) if was_failing else _FIRST_RETRY_S
            self._closing.wait(retry_s)

    def _deliver(self, run: MlflowRun) -> None:
        """Sends until the run ends. A failed batch stays, and a reopened run skips what it has."""
        closing = False
        while not closing:
            self._wake.clear()
            closing = self._closing.is_set()
            while self._batch or self._points:
                count = min(len(self._points), MOST_POINTS_PER_CALL - len(self._batch))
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
                "Cannot report to MLflow at %s. Training is not affected, and metrics.csv has "
                "every value. The cause: %.300s",
                self._redacted(self._uri),
                self._redacted(cause),
            )

    def _redacted(self, text: str) -> str:
        """Returns `text` without the credentials and the query of the tracking URI."""
        query = urllib.parse.urlsplit(self._uri).query
        return hide_credentials(text.replace(f"?{query}", "") if query else text)


def _first_cause(error: BaseException) -> str:
    """Returns what began it, such as 'Connection refused', without the layers on top."""
    while error.__context__:
        error = error.__context__
    return str(error) or type(error).__name__


def _is_tracking_uri(uri: str) -> bool:
    try:
        parts = urllib.parse.urlsplit(uri)
        if parts.scheme in ("http", "https"):
            after_host = parts.path + parts.query + parts.fragment
            return bool(parts.hostname) and parts.port != 0 and "@" not in after_host
    except ValueError:
        return False
    return bool(re.match(r"[\w+-]+://|file:|arn:|/|databricks", uri))
