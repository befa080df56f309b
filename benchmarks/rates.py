"""One measurement of Rollcast or of a peer, each in fresh processes."""

import dataclasses
import json
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.processes import ROOT, RunError, rollcast, run_to_end, running
from benchmarks.window import Mark, Window, steps_per_s
from benchmarks.workload import Peer, gin_file, read_bindings

_PEER_PYTHON = ROOT / ".venv-peers" / "bin" / "python"
_SLACK_S = 600  # For start-up and warm-up, on top of the window.
_POLL_S = 0.25

Timers = dict[str, dict[str, float]]


def measure_peer(workload: str, peer: Peer, window: Window) -> dict[str, Any]:
    """Returns the peer's `steps_per_s` and package `versions`."""
    request = {
        "peer": dataclasses.asdict(peer),
        "settings": read_bindings(workload),
        "window": dataclasses.asdict(window),
    }
    variables = {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": str(peer.threads)}
    if peer.threads == 1:
        # With one thread, handing each call to another only adds a wait.
        variables["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
        variables["JAX_CPU_ENABLE_ASYNC_DISPATCH"] = "false"
    with tempfile.TemporaryDirectory(prefix="rollcast-peer-") as folder:
        log, output = Path(folder, "log"), Path(folder, "result.json")
        command = [str(_PEER_PYTHON), "-m", "benchmarks.peer", json.dumps(request), str(output)]
        variables["SB3_LOGDIR"] = folder
        run_to_end(str(peer), command, log, window.seconds + _SLACK_S, variables)
        return json.loads(output.read_text())


def measure_rollcast(workload: str, window: Window, *flags: str) -> dict[str, Any]:
    """Returns Rollcast's `steps_per_s`, and the `time_shares` of each role's phases."""
    with tempfile.TemporaryDirectory(prefix="rollcast-speed-") as folder:
        log, run = Path(folder, "log"), Path(folder, "run")
        command = rollcast(
            "train", f"--root_dir={run}", f"--gin_files={gin_file(workload)}", *flags
        )
        deadline = time.monotonic() + window.seconds + _SLACK_S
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
    first, last = (summaries[mark] for mark in ends)
    return {
        "steps_per_s": steps_per_s(*ends),
        "window_s": last["elapsed_s"] - first["elapsed_s"],
        "updates": last["updates"] - first["updates"],
        "time_shares": _time_shares(first["timers"], last["timers"]),
    }


def _read_summary(run: Path) -> dict[str, Any]:
    try:
        return json.loads((run / "summary.json").read_text())
    except (FileNotFoundError, json.JSONDecodeError):  # Not there yet, or being written.
        return {}


def _time_shares(before: Timers, after: Timers) -> Timers:
    shares = {}
    for role, phases in after.items():
        earlier = before.get(role, {})
        spent = {phase: seconds - earlier.get(phase, 0) for phase, seconds in phases.items()}
        if total := sum(spent.values()):
            shares[role] = {phase: seconds / total for phase, seconds in spent.items()}
    return shares
