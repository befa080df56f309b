"""Submits a custom job and follows it, through the user's own `gcloud` and its sign-in."""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any

from distributed.config.errors import DeadlineError, RollcastError, SettingsError
from distributed.launchers.cluster.vertex.job import VertexOptions

_CALL_S = 300.0
_FIRST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 30.0
_MOST_FAILED_LOOKS = 8
_QUEUE_S = 24 * 3600.0
_ENDS = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED", "PARTIALLY_SUCCEEDED")


class Gcloud:
    def __init__(self, options: VertexOptions) -> None:
        self._options = options
        if not (program := shutil.which("gcloud")):
            raise SettingsError(
                "--training_location=gcp needs `gcloud`, which is not on PATH. Install the Google "
                "Cloud CLI, and sign in with `gcloud auth login`."
            )
        self._program = program

    def submit(self, job: Mapping[str, Any]) -> str:
        """Returns the job's full name. It is never tried twice, which could start two jobs."""
        labels = ",".join(f"{key}={value}" for key, value in job["labels"].items())
        with tempfile.NamedTemporaryFile("w", suffix=".json") as spec:
            json.dump(job["jobSpec"], spec)
            spec.flush()
            names = [f"--display-name={job['displayName']}", f"--labels={labels}"]
            return str(
                self._call("create", *names, f"--config={spec.name}", needing="name")["name"]
            )

    def wait(self, name: str, on_state: Callable[[str], None]) -> None:
        """Returns once the job has succeeded, and raises if it ends in any other way."""
        deadline = time.monotonic() + _QUEUE_S + self._options.max_hours * 3600
        pause_s = _FIRST_PAUSE_S
        failed_looks = 0
        state = ""
        while time.monotonic() < deadline:
            try:
                job = self._call("describe", name, needing="state")
                failed_looks = 0
            except RollcastError as error:
                if (failed_looks := failed_looks + 1) == _MOST_FAILED_LOOKS:
                    raise RollcastError(f"The job {name} may still be running. {error}") from error
            else:
                before = state
                state = job["state"].removeprefix("JOB_STATE_")
                if state != before:
                    on_state(state.lower())
                if state == "SUCCEEDED":
                    return
                if state in _ENDS:
                    cause = job.get("error", {}).get("message", "")
                    raise RollcastError(f"The job {name} ended as {state}. {cause}".strip())
            time.sleep(pause_s)
            pause_s = min(1.5 * pause_s, _LONGEST_PAUSE_S)
        raise DeadlineError(f"The job {name} has outlived --max_hours by a day. Cancel it.")

    def _call(self, verb: str, *arguments: str, needing: str) -> dict[str, Any]:
        place = [f"--project={self._options.project}", f"--region={self._options.region}"]
        command = [self._program, "ai", "custom-jobs", verb, *arguments, *place]
        label = f"`gcloud ai custom-jobs {verb}`"
        try:
            done = subprocess.run(
                [*command, "--format=json", "--quiet"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=_CALL_S,
            )
        except subprocess.TimeoutExpired:
            raise DeadlineError(
                f"{label} gave no answer in {_CALL_S:g} s. See `gcloud ai custom-jobs list`."
            ) from None
        if done.returncode:
            raise RollcastError(f"{label} failed: {done.stderr.strip()}")
        try:
            answer: dict[str, Any] = json.loads(done.stdout)
            answer[needing]
        except (ValueError, KeyError, TypeError):
            raise RollcastError(f"{label} gave no {needing}: {done.stdout!r}") from None
        return answer
