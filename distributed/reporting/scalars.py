"""Sends each of a run's numbers to metrics.csv, TensorBoard and MLflow."""

import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from distributed.reporting.metrics_table import FILE_NAME, MetricsTable, read_rows
from distributed.reporting.mlflow_tracker import Tracker, check_tracking
from distributed.run.settings import Tracking

__all__ = ["Scalars", "check_tracking"]


class Scalars:
    """Buffers values in `write` and stores them in `flush`. One thread uses it at a time.

    Args:
        root_dir: The run directory. What it already holds is continued.
        tracking: Where the values go besides metrics.csv.
        run_id: Names the MLflow run.
        parameters: The MLflow run's parameters.
        keep_until: Values already there with more environment steps than this are dropped.
        tracker_run: The attribute of that name from before a resume.

    Attributes:
        tracker_run: The key that finds the MLflow run again. It is known from the start,
            whether or not the server answers.
    """

    def __init__(
        self,
        root_dir: Path,
        tracking: Tracking,
        *,
        run_id: str,
        parameters: Mapping[str, str],
        keep_until: int | None = None,
        tracker_run: str | None = None,
    ) -> None:
        check_tracking(tracking)
        self.tracker_run = tracker_run
        self._table = MetricsTable(root_dir / FILE_NAME, keep_until)
        self._events = None
        self._tracker = None
        if tracking.tensorboard:
            from distributed.reporting.tensorboard_writer import EventLog

            self._events = EventLog(root_dir / "tensorboard", keep_until)
        if tracking.mlflow_uri:
            self.tracker_run = key = tracker_run or uuid.uuid4().hex
            self._tracker = Tracker(tracking, key=key, name=run_id, parameters=parameters)
            # The server may have missed these; it is sent only those that it lacks.
            started = time.time() - self._table.time_s
            for row in read_rows(root_dir / FILE_NAME):
                step, wall_time = int(row.pop("env_steps")), started + row.pop("time_s", 0.0)
                self._tracker.write(step, row, wall_time)

    def write(self, env_steps: int, values: Mapping[str, float]) -> None:
        """Buffers values by name. `env_steps` may be that of an earlier write, or before it."""
        step, numbers = int(env_steps), {name: float(value) for name, value in values.items()}
        self._table.write(step, numbers)
        if self._events:
            self._events.write(step, numbers)
        if self._tracker:
            self._tracker.write(step, numbers, time.time())

    def flush(self) -> None:
        """Writes the files, and never waits for MLflow. After an `OSError` a retry is safe."""
        if self._tracker:
            self._tracker.flush()
        self._table.flush()
        if self._events:
            self._events.flush()

    def close(self, state: str, artifacts: Sequence[Path] = ()) -> None:
        """Flushes, and ends the MLflow run with the files and folders in `artifacts`.

        `state` is finished, pruned, failed or interrupted. MLflow gets at most 60 s, and only
        3 s if the run was interrupted or the server is already failing.
        """
        try:
            self.flush()
        finally:
            tracker, self._tracker = self._tracker, None
            if tracker:
                tracker.close(state, artifacts)
