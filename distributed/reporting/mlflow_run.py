"""One run on an MLflow server. Every call here waits for the server, and raises if it fails."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from distributed.run.errors import missing_extra
from distributed.run.settings import Tracking

MOST_POINTS_PER_CALL = 1000
_LONGEST_NAME, _LONGEST_TEXT = 240, 6000
_KEY_TAG = "rollcast.run_key"
_STATUS = {"finished": "FINISHED", "failed": "FAILED", "pruned": "KILLED", "interrupted": "KILLED"}
# MLflow's client takes its options only from the environment.
_CLIENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_CONFIGURE_LOGGING": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # The URL may hold a password.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "5",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
}


class Point(NamedTuple):
    name: str
    value: float
    wall_time: float
    step: int


def import_mlflow() -> Any:
    for name, value in _CLIENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    try:
        import mlflow
    except ImportError as error:
        raise missing_extra("Tracking.mlflow_uri", "mlflow") from error
    return mlflow


class MlflowRun:
    """Finds the run that is tagged with `key`, or creates it, and marks it as running."""

    def __init__(
        self, tracking: Tracking, *, key: str, name: str, parameters: Mapping[str, str]
    ) -> None:
        mlflow = import_mlflow()
        self._entities = mlflow.entities
        self._client = mlflow.MlflowClient(tracking.mlflow_uri)
        run = self._find_or_create(tracking.mlflow_experiment, key, name)
        self._id = run.info.run_id
        self._last_steps = {metric.key: metric.step for metric in run.data.to_proto().metrics}
        self._describe(run.data, parameters, tracking.mlflow_tags)
        self._client.update_run(self._id, status="RUNNING")

    def log(self, points: Sequence[Point]) -> None:
        """Sends the points beyond each metric's last step, since MLflow can forget none."""
        metrics = []
        for point in points:
            name = _name(point.name)
            if point.step > self._last_steps.get(name, -1):
                self._last_steps[name] = point.step
                timestamp = int(point.wall_time * 1000)
                metrics.append(self._entities.Metric(name, point.value, timestamp, point.step))
        if metrics:
            self._client.log_batch(self._id, metrics=metrics, synchronous=True)

    def end(self, state: str, artifacts: Sequence[Path]) -> None:
        """Uploads those of the files and folders that exist, then sets the run's status."""
        try:
            for path in artifacts:
                if path.is_dir():
                    self._client.log_artifacts(self._id, str(path), path.name)
                elif path.exists():
                    self._client.log_artifact(self._id, str(path))
        finally:
            self._client.set_tag(self._id, "rollcast.state", state, synchronous=True)
            self._client.set_terminated(self._id, _STATUS[state])

    def _find_or_create(self, experiment_name: str, key: str, name: str) -> Any:
        experiment = self._client.get_experiment_by_name(experiment_name)
        if experiment is None:
            experiment_id = self._client.create_experiment(experiment_name)
        else:
            experiment_id = experiment.experiment_id
        found = self._client.search_runs([experiment_id], f"tags.`{_KEY_TAG}` = '{key}'")
        if found:
            return found[0]
        return self._client.create_run(experiment_id, tags={_KEY_TAG: key}, run_name=name)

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


def _name(name: str) -> str:
    """Returns the nearest name that MLflow accepts: few symbols, and no tricks as a path."""
    parts = re.sub(r"[^\w.\- /]", "_", name[:_LONGEST_NAME]).split("/")
    return "/".join(re.sub(r"^\.\.|^\.?$", "_", part) for part in parts)
