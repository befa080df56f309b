"""Measures what start-up, the ending, the learner's loop and --deterministic cost on CartPole."""

import argparse
import re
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
_START_UP_TARGET, _ENDING_TARGET = 1.5, 0.5
_FED_TARGET = 0.9
_TIMEOUT_S = 300
_CANNED = "Run.algorithm = 'benchmarks.canned:CannedPPO'"
_NO_VIDEO = "--gin_bindings=Evaluation.video = False"


def bare_import_s() -> float:
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        run_to_end("Python", [sys.executable, "-c", _BARE_IMPORT], Path(folder, "log"), _TIMEOUT_S)
        return time.monotonic() - start


def start_and_end_s(*flags: str) -> tuple[float, float]:
    """Times the preset from the command to its first update, and from its last to the exit."""
    with tempfile.TemporaryDirectory() as folder:
        log, start = Path(folder, "log"), time.time()
        command = rollcast("train", f"--root_dir={folder}/run", "--gin_files=cartpole_ppo.gin")
        with running([*command, *flags], log) as process:
            first = None
            while process.poll() is None and time.time() - start < _TIMEOUT_S:
                if not first and re.search(r" updates? \|", log.read_text()):
                    first = time.time()
                time.sleep(0.02)
            if process.poll() != 0 or not first:
                raise RunError("Rollcast did not finish", log)
        # The last checkpoint is begun straight after the last update.
        last = max(Path(folder, "run", "checkpoints").glob("step-*"))
        return first - start, time.time() - min(file.stat().st_mtime for file in last.iterdir())


def fed_learner_steps_per_s(seconds: float) -> float:
    """Feeds a learner one canned unroll over and over, through real servers."""
    with new_run(f"{gin_file('cartpole').read_text()}\n{_CANNED}") as run:
        run.start_servers_and_learner()
        run.start_collectors(2)
        first = run.warmed_up(collectors=2, updates=10)
        return trained_per_s(first, run.after(first, seconds))


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark overheads", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    repeats = range(parser.parse_args().repeats)
    exit_on_sigterm()
    report, window = Report("overheads"), WORKLOADS["cartpole"].window

    def measure_all() -> dict[str, float]:
        bare, (first, end) = bare_import_s(), start_and_end_s()
        lockstep = measure_rollcast(gin_file("cartpole"), window, "--deterministic")
        return {
            "bare import, s": bare,
            "command to first update, s": first,
            "last update to exit, s": end,
            "the same without a video, s": start_and_end_s(_NO_VIDEO)[1],
            "steps/s": measure_rollcast(gin_file("cartpole"), window)["steps_per_s"],
            "steps/s with --deterministic": lockstep["steps_per_s"],
            "steps/s of the bare update": measure_limit(gin_file("cartpole"))["update"],
            "steps/s of the learner alone": fed_learner_steps_per_s(window.seconds),
        }

    rounds = [measure_all() for _ in repeats]
    rows = []
    for name in rounds[0]:
        runs = [each[name] for each in rounds]
        report.add(name, {"median": statistics.median(runs), "runs": runs})
        rows.append([name, f"{statistics.median(runs):,.1f}", "; ".join(f"{r:,.1f}" for r in runs)])
    report.print_table(["Measure", "Median", "Runs"], rows)
    medians = (each["median"] for each in report.results.values())
    bare, first, end, unfilmed, free, lockstep, update, fed = medians
    print(f"Start-up takes {first / bare:.2f} bare imports; the target is {_START_UP_TARGET}.")
    print(
        f"The ending takes {end / bare:.2f}, or {unfilmed / bare:.2f} without a video; "
        f"the target is {_ENDING_TARGET}."
    )
    print(f"--deterministic runs at {lockstep / free:.0%} of the usual rate.")
    print(f"The learner has {fed / update:.0%} of the bare rate; the target is {_FED_TARGET:.0%}.")
    report.print_footer()


if __name__ == "__main__":
    main()
