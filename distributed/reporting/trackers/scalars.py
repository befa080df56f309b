"""Sends each of a run's numbers to metrics.csv, TensorBoard, MLflow and Weights & Biases."""

import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from distributed.config.credentials import without_secrets
from distributed.config.settings.shared import Tracking
from distributed.reporting.records.metrics_table import FILE_NAME, MetricsTable, read_rows
from distributed.reporting.trackers.mlflow_tracker import check_mlflow, mlflow_tracker
from distributed.reporting.trackers.tracker import Tracker
from distributed.reporting.trackers.wandb_tracker import check_wandb, wandb_tracker


def check_tracking(tracking: Tracking) -> None:
    """Raises `SettingsError` if these settings cannot work. Contacts no server."""
    check_mlflow(tracking)
    check_wandb(tracking)


class Scalars:
    """Buffers values in `write` and stores them in `flush`. One thread uses it at a time.

    Args:
        root_dir: The run directory. What it already holds is continued.
        tracking: Where the values go besides metrics.csv.
        run_id: Names the run in MLflow and W&B.
        parameters: The settings that they show.
        keep_until: Values already there with more environment steps than this are dropped.
        tracker_run: The attribute of that name from before a resume.
        wandb_dir: Where W&B's own process makes its folder; by default `root_dir`.

    Attributes:
        tracker_run: The key that finds the run there again. It is known from the start,
            whether or not the server answers.
    """

    def __init__(
        self,
        root_dir: Path,
        tracking: Tracking,
        *,
        run_id: str,
        parameters: Mapping[str, Any],
        keep_until: int | None = None,
        tracker_run: str | None = None,
        wandb_dir: Path | None = None,
    ) -> None:
        check_tracking(tracking)
        parameters = {name: without_secrets(value) for name, value in parameters.items()}
        self.tracker_run = tracker_run
        self._table = MetricsTable(root_dir / FILE_NAME, keep_until)
        self._events = None
        self._trackers: list[Tracker] = []
        if tracking.tensorboard:
            from distributed.reporting.trackers.tensorboard_writer import EventLog

            self._events = EventLog(root_dir / "tensorboard", keep_until)
        key = tracker_run or uuid.uuid4().hex
        if tracking.mlflow_uri:
            texts = {name: str(value) for name, value in parameters.items()}
            self._trackers.append(mlflow_tracker(tracking, key=key, name=run_id, parameters=texts))
        if tracking.wandb_project:
            self._trackers.append(
                wandb_tracker(
                    tracking, wandb_dir or root_dir, key=key, name=run_id, parameters=parameters
                )
            )
        if self._trackers:
            self.tracker_run = key
            # A server may have missed these; it is sent only those that it lacks.
            started = time.time() - self._table.time_s
            for row in read_rows(root_dir / FILE_NAME):
                step = int(row.pop("env_steps"))
                wall_time = started + row.pop("time_s", 0.0)
                for tracker in self._trackers:
                    tracker.write(step, row, wall_time)

    def write(self, env_steps: int, values: Mapping[str, float]) -> None:
        """Buffers values by name. `env_steps` may be that of an earlier write, or before it."""
        step = int(env_steps)
        numbers = {name: float(value) for name, value in values.items()}
        self._table.write(step, numbers)
        if self._events:
            self._events.write(step, numbers)
        for tracker in self._trackers:
            tracker.write(step, numbers, time.time())

    def flush(self) -> None:
        """Writes the files, and never waits for a server. After an `OSError` a retry is safe."""
        for tracker in self._trackers:
            tracker.flush()
        self._table.flush()
        if self._events:
            self._events.flush()

    def close(self, state: str, artifacts: Sequence[Path] = ()) -> None:
        """Flushes, and ends the tracked runs with the files and folders in `artifacts`.

        `state` is finished, pruned, failed or interrupted. The servers get at most 60 s, and
        only 3 s if the run was interrupted or the server is already failing.
        """
        try:
            self.flush()
        finally:
            trackers, self._trackers = self._trackers, []
            for tracker in trackers:
                tracker.close(state, artifacts)
            for tracker in trackers:
                tracker.join()
