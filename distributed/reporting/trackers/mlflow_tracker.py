"""Reports a run to MLflow."""

import contextlib
import functools
import importlib.util
import json
import math
import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from distributed.config.credentials import hide_credentials, without_secrets
from distributed.config.errors import SettingsError, missing_extra
from distributed.config.settings.shared import Tracking
from distributed.reporting.trackers.tracker import Point, Tracker, import_client
from distributed.storage.own_files import exported_files

_LONGEST_NAME, _LONGEST_TEXT = 240, 6000
_LOG_BATCH = "/api/2.0/mlflow/runs/log-batch"
_KEY_TAG = "rollcast.run_key"
_STATUS = {"finished": "FINISHED", "failed": "FAILED", "pruned": "KILLED", "interrupted": "KILLED"}
_TIMEOUT, _UPLOAD_S = "MLFLOW_HTTP_REQUEST_TIMEOUT", 60
# MLflow's client takes its options only from the environment.
_CLIENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_CONFIGURE_LOGGING": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # The URL may hold a password.
    _TIMEOUT: "5",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
}


def check_mlflow(tracking: Tracking) -> None:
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


def mlflow_tracker(
    tracking: Tracking, *, key: str, name: str, parameters: Mapping[str, str]
) -> Tracker:
    import_mlflow()  # In the thread, this would compete with training for the interpreter.
    uri = tracking.mlflow_uri or ""
    query = urllib.parse.urlsplit(uri).query

    def redacted(text: str) -> str:
        return hide_credentials(text.replace(f"?{query}", "") if query else text)

    shown = {label: redacted(text) for label, text in parameters.items()}
    return Tracker(
        "mlflow",
        f"MLflow at {uri}",
        lambda: MlflowRun(tracking, key=key, name=name, parameters=shown),
        redacted,
    )


def _is_tracking_uri(uri: str) -> bool:
    try:
        parts = urllib.parse.urlsplit(uri)
        if parts.scheme in ("http", "https"):
            after_host = parts.path + parts.query + parts.fragment
            return bool(parts.hostname) and parts.port != 0 and "@" not in after_host
    except ValueError:
        return False
    return bool(re.match(r"[\w+-]+://|file:|arn:|/|databricks", uri))


def import_mlflow() -> Any:
    return import_client("mlflow", "Tracking.mlflow_uri", _CLIENT_DEFAULTS)


class MlflowRun:
    """Finds the run that is tagged with `key`, or creates it, and marks it as running."""

    def __init__(
        self, tracking: Tracking, *, key: str, name: str, parameters: Mapping[str, str]
    ) -> None:
        mlflow = import_mlflow()
        self._entities = mlflow.entities
        self._error = mlflow.MlflowException
        self._uri = tracking.mlflow_uri or ""
        self._client = mlflow.MlflowClient(self._uri)
        run = self._find_or_create(tracking.mlflow_experiment, key, name)
        self._id = run.info.run_id
        self._artifact_uri = run.info.artifact_uri
        self._last_steps = {metric.key: metric.step for metric in run.data.to_proto().metrics}
        self._describe(run.data, parameters, without_secrets(tracking.mlflow_tags))
        self._client.update_run(self._id, status="RUNNING")

    def log(self, points: Sequence[Point]) -> None:
        """Sends the points beyond each metric's last step, since MLflow can forget none."""
        metrics = []
        for name, value, wall_time, step in points:
            key = _name(name)
            timestamp = int(wall_time * 1000)
            if step > self._last_steps.get(key, -1):
                self._last_steps[key] = step
                metrics.append({"key": key, "value": value, "timestamp": timestamp, "step": step})
        if self._uri.startswith(("http://", "https://")):
            self._post(metrics)
        else:
            entities = [self._entities.Metric(**metric) for metric in metrics]
            self._client.log_batch(self._id, metrics=entities, synchronous=True)

    def end(self, state: str, artifacts: Sequence[Path]) -> None:
        """Uploads those of the files and folders that exist, then sets the run's status."""
        try:
            with _upload_timeout():
                self._upload(artifacts)
        finally:
            self._client.set_tag(self._id, "rollcast.state", state, synchronous=True)
            self._client.set_terminated(self._id, _STATUS[state])

    def _post(self, metrics: list[dict[str, Any]]) -> None:
        """Sends plain JSON; the client's detour through protobuf would slow the learner."""
        from mlflow.utils.credentials import get_default_host_creds
        from mlflow.utils.rest_utils import http_request_safe

        for metric in metrics:
            if not math.isfinite(metric["value"]):
                metric["value"] = json.dumps(metric["value"])  # "NaN", "Infinity", "-Infinity"
        if metrics:
            body = {"run_id": self._id, "metrics": metrics}
            http_request_safe(get_default_host_creds(self._uri), _LOG_BATCH, "POST", json=body)

    def _upload(self, artifacts: Sequence[Path]) -> None:
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        # The client's own upload ignores the client's URI in favour of a process-wide one.
        store = get_artifact_repository(self._artifact_uri, tracking_uri=self._uri)
        for path in artifacts:
            if path.is_dir():
                for name in exported_files(path):
                    store.log_artifact(str(path / name), str(Path(path.name, name).parent))
            elif path.exists():
                store.log_artifact(str(path))

    def _find_or_create(self, experiment_name: str, key: str, name: str) -> Any:
        experiment_id = self._experiment_id(experiment_name)
        found = self._client.search_runs([experiment_id], f"tags.`{_KEY_TAG}` = '{key}'")
        if found:
            return found[0]
        return self._client.create_run(experiment_id, tags={_KEY_TAG: key}, run_name=name)

    def _experiment_id(self, name: str) -> Any:
        if self._client.get_experiment_by_name(name) is None:
            try:
                return self._client.create_experiment(name)
            except self._error as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # A parallel run was first.
                    raise
        return self._client.get_experiment_by_name(name).experiment_id

    def _describe(
        self, stored: Any, parameters: Mapping[str, str], user_tags: Mapping[str, str]
    ) -> None:
        tags = {_name(name): text[:_LONGEST_TEXT] for name, text in user_tags.items()}
        tags["rollcast.state"] = "running"
        new = []
        for name, text in {_name(k): v[:_LONGEST_TEXT] for k, v in parameters.items()}.items():
            if name not in stored.params:
                new.append(self._entities.Param(name, text))
            elif text != stored.params[name] or f"resumed.{name}" in stored.tags:
                tags[f"resumed.{name}"] = text  # MLflow never lets a parameter change.
        run_tags = [self._entities.RunTag(name, text) for name, text in tags.items()]
        self._client.log_batch(self._id, params=new, tags=run_tags, synchronous=True)


@contextlib.contextmanager
def _upload_timeout() -> Iterator[None]:
    """Lengthens the timeout, as a server answers only once it has stored an upload."""
    usual = os.environ.get(_TIMEOUT, _CLIENT_DEFAULTS[_TIMEOUT])
    os.environ[_TIMEOUT] = str(max(int(usual), _UPLOAD_S))
    try:
        yield
    finally:
        os.environ[_TIMEOUT] = usual


@functools.cache
def _name(name: str) -> str:
    """Returns the nearest name that MLflow accepts: few symbols, and no tricks as a path."""
    parts = re.sub(r"[^\w.\- /]", "_", name[:_LONGEST_NAME]).split("/")
    return "/".join(re.sub(r"^\.\.|^\.?$", "_", part) for part in parts)
