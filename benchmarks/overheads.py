"""Measures what start-up, the learner's loop and --deterministic cost, on the CartPole workload."""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.by_hand import new_run, trained_per_s
from benchmarks.processes import RunError, exit_on_sigterm, rollcast, run_to_end, running
from benchmarks.rates import measure_limit, measure_rollcast
from benchmarks.report import Report
from benchmarks.workload import WORKLOADS, gin_file

_BARE_IMPORT = "import tensorflow, reverb, tf_agents, os; os._exit(0)"
_START_UP_TARGET = 4
_FED_TARGET = 0.85
_TIMEOUT_S = 300


def bare_import_s() -> float:
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        run_to_end("Python", [sys.executable, "-c", _BARE_IMPORT], Path(folder, "log"), _TIMEOUT_S)
        return time.monotonic() - start


def first_update_s() -> float:
    """Times the preset from the command to the first progress line that shows an update."""
    with tempfile.TemporaryDirectory() as folder:
        log, start = Path(folder, "log"), time.monotonic()
        command = rollcast("train", f"--root_dir={folder}/run", "--gin_files=cartpole_ppo.gin")
        with running(command, log) as process:
            while " updates |" not in log.read_text():
                if process.poll() is not None or time.monotonic() - start > _TIMEOUT_S:
                    raise RunError("Rollcast made no update", log)
                time.sleep(0.02)
            return time.monotonic() - start


def fed_learner_steps_per_s(seconds: float) -> float:
    """Feeds a learner one canned unroll over and over, through real servers."""
    with new_run(gin_file("cartpole").read_text()) as run:
        run.start_servers_and_learner()
        run.start_light_clients(2, unroll_s=0)
        first = run.warmed_up(collectors=2, updates=10)
        return trained_per_s(first, run.after(first, seconds))


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark overheads", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    repeats = range(parser.parse_args().repeats)
    exit_on_sigterm()
    report, window = Report("overheads"), WORKLOADS["cartpole"].window
    measures = {
        "bare import, s": bare_import_s,
        "command to first update, s": first_update_s,
        "steps/s": lambda: measure_rollcast("cartpole", window)["steps_per_s"],
        "steps/s with --deterministic": lambda: measure_rollcast(
            "cartpole", window, "--deterministic"
        )["steps_per_s"],
        "steps/s of the bare update": lambda: measure_limit("cartpole")["update"],
        "steps/s of the learner alone": lambda: fed_learner_steps_per_s(window.seconds),
    }
    rounds = [[measure() for measure in measures.values()] for _ in repeats]
    rows = []
    for name, runs in zip(measures, zip(*rounds, strict=True), strict=True):
        report.add(name, {"median": statistics.median(runs), "runs": runs})
        rows.append([name, f"{statistics.median(runs):,.1f}", "; ".join(f"{r:,.1f}" for r in runs)])
    report.print_table(["Measure", "Median", "Runs"], rows)
    bare, first, free, lockstep, update, fed = (each["median"] for each in report.results.values())
    print(f"Start-up takes {first / bare:.2f} bare imports; the target is {_START_UP_TARGET}.")
    print(f"--deterministic runs at {lockstep / free:.0%} of the usual rate.")
    print(f"The learner has {fed / update:.0%} of the bare rate; the target is {_FED_TARGET:.0%}.")
    report.print_footer()


if __name__ == "__main__":
    main()
