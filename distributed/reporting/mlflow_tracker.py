"""Checks the settings for MLflow, and starts the reporting to it."""

import importlib.util
import re
import urllib.parse
from collections.abc import Mapping

from distributed.config.credentials import hide_credentials
from distributed.config.errors import SettingsError, missing_extra
from distributed.config.settings.shared import Tracking
from distributed.reporting.mlflow_run import MlflowRun, import_mlflow
from distributed.reporting.tracker import Tracker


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
