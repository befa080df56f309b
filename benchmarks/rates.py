"""One measurement of Rollcast, of its limit or of a peer, each in fresh processes."""

import dataclasses
import json
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.processes import ROOT, RunError, rollcast, run_to_end, running
from benchmarks.window import Mark, Window, steps_per_s
from benchmarks.workload import Peer, read_bindings
from distributed.process.resources import usable_cores

_SLACK_S = 600  # For start-up and warm-up, on top of the window.
_POLL_S = 0.25

Timers = dict[str, dict[str, float]]


def peer_command(
    peer: Peer, settings: Mapping[str, Any], folder: str, module: str = "peer", **job: Any
) -> tuple[list[str], dict[str, str]]:
    """Returns the command and the environment variables that give a peer's module a job."""
    request = {"peer": dataclasses.asdict(peer), "settings": settings, **job}
    variables = {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": str(peer.threads), "SB3_LOGDIR": folder}
    if peer.threads == 1:
        # With one thread, handing each call to another only adds a wait.
        variables["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
        variables["JAX_CPU_ENABLE_ASYNC_DISPATCH"] = "false"
    venv = ".venv-peers"
    if peer.library == "rejax":
        venv, module = ".venv-rejax", "rejax_peer"
    python = ROOT / venv / "bin" / "python"
    return [str(python), "-m", f"benchmarks.{module}", json.dumps(request)], variables


def measure_peer(workload: str, peer: Peer, window: Window) -> dict[str, Any]:
    """Returns the peer's `steps_per_s` and package `versions`."""
    with tempfile.TemporaryDirectory(prefix="rollcast-peer-") as folder:
        log, answer = Path(folder, "log"), Path(folder, "result.json")
        job: dict[str, Any] = {"window": dataclasses.asdict(window), "answer": str(answer)}
        command, variables = peer_command(peer, read_bindings(workload), folder, **job)
        run_to_end(str(peer), command, log, window.seconds + _SLACK_S, variables)
        return json.loads(answer.read_text())


def measure_limit(gin_file: Path, seconds: float = 3.0) -> dict[str, float]:
    """Returns the steps per second of the bare `update`, of the `env` on one core, and of `both`.

    `both` is the limit: the rate if nothing else took time, and the cores were shared perfectly.
    """
    with tempfile.TemporaryDirectory(prefix="rollcast-bare-") as folder:
        log, answer = Path(folder, "log"), Path(folder, "result.json")
        command = [
            sys.executable,
            "-m",
            "benchmarks.bare",
            str(gin_file),
            str(seconds),
            str(answer),
        ]
        run_to_end("The bare update", command, log, _SLACK_S)
        bare = json.loads(answer.read_text())
    update, env_s = bare["update"], bare["env_cpu_s"]
    both = min(update["steps_per_s"], usable_cores() / (update["cpu_s"] + env_s))
    return {"update": update["steps_per_s"], "env": 1 / env_s, "both": both}


def measure_rollcast(
    gin_file: Path, window: Window, *flags: str, python: str = sys.executable
) -> dict[str, Any]:
    """Returns Rollcast's `steps_per_s` and `first_update_s`, and each role's `time_shares`."""
    with tempfile.TemporaryDirectory(prefix="rollcast-speed-") as folder:
        log, run = Path(folder, "log"), Path(folder, "run")
        command = rollcast(
            "train", f"--root_dir={run}", f"--gin_files={gin_file}", *flags, python=python
        )
        start = time.monotonic()
        deadline = start + window.seconds + _SLACK_S
        first_update_s = 0.0
        marks: list[Mark] = []
        summaries: dict[Mark, dict[str, Any]] = {}
        with running(command, log) as process:
            while not (ends := window.find(marks)):
                if process.poll() is not None:
                    raise RunError(f"Rollcast exited with status {process.returncode}", log)
                if time.monotonic() > deadline:
                    raise RunError("Rollcast did not get to the end of the window in time", log)
                time.sleep(_POLL_S)
                summary = _read_summary(run)
                trained = summary.get("steps", {}).get("trained", 0)
                # The first summary to show an update is the nearest to its end.
                if trained > (marks[-1].steps if marks else 0):
                    marks.append(Mark(summary["elapsed_s"], trained))
                    summaries[marks[-1]] = summary
                    first_update_s = first_update_s or time.monotonic() - start
    first, last = (summaries[mark] for mark in ends)
    return {
        "steps_per_s": steps_per_s(*ends),
        "first_update_s": first_update_s,
        "window_s": last["elapsed_s"] - first["elapsed_s"],
        "updates": last["updates"] - first["updates"],
        "time_shares": time_shares(first["timers"], last["timers"]),
    }


def _read_summary(run: Path) -> dict[str, Any]:
    try:
        return json.loads((run / "summary.json").read_text())
    except (FileNotFoundError, json.JSONDecodeError):  # Not there yet, or being written.
        return {}


def time_shares(before: Timers, after: Timers) -> Timers:
    shares = {}
    for role, phases in after.items():
        earlier = before.get(role, {})
        spent = {phase: seconds - earlier.get(phase, 0) for phase, seconds in phases.items()}
        if total := sum(spent.values()):
            shares[role] = {phase: seconds / total for phase, seconds in spent.items()}
    return shares
