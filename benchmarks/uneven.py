"""Measures how near to their ideal rate environments with uneven steps and resets are trained."""

import argparse
import json
import statistics

from benchmarks.processes import exit_on_sigterm
from benchmarks.rates import measure_rollcast
from benchmarks.report import Report
from benchmarks.sleeping_env import Uneven
from benchmarks.window import Window
from benchmarks.workload import gin_file

# The kind of `Uneven`, the workers in the one collector, and the share of the ideal to reach.
_CASES = {
    "heavy_tail": ("heavy_tail", 16, 0.8),
    "slow_reset": ("slow_reset", 16, 0.8),
    "slow_last_step": ("slow_last_step", 16, 0.8),
    "heavy_tail_64": ("heavy_tail", 64, 0.7),
}
_WARM_UP_S = 4
# Slow resets come nearly together, so a short window gains or loses a whole burst of steps.
_WINDOW_S = {"heavy_tail": 15, "slow_reset": 90, "slow_last_step": 15}


def share_of_ideal(kind: str, workers: int, seconds: float, bindings: list[str]) -> float:
    ideal = workers / Uneven.MEAN_STEP_S[kind]
    flags = [f"--n_envs={workers}", f"--env_kwargs={json.dumps({'kind': kind})}"]
    flags += [f"--gin_bindings={each}" for each in (f"Env.workers = {workers}", *bindings)]
    # The warm-up outlasts the rehearsal, and the start at which all environments are in step.
    window = Window(round(_WARM_UP_S * ideal), seconds, 0)
    rate: float = measure_rollcast(gin_file("uneven"), window, *flags)["steps_per_s"]
    return rate / ideal


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark uneven", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"default: {' '.join(_CASES)}")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    parser.add_argument(
        "--seconds", type=float, help="the window; default: 15, or 90 for slow resets"
    )
    parser.add_argument("--gin_bindings", action="append", default=[], help="changes the runs")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in _CASES]:
        parser.error(f"there is no case {unknown[0]}; choose from {', '.join(_CASES)}")
    exit_on_sigterm()
    report, rows = Report("uneven"), []
    for name in options.cases or _CASES:
        kind, workers, target = _CASES[name]
        seconds = options.seconds or _WINDOW_S[kind]
        shares = [
            share_of_ideal(
                kind, workers, seconds, [f"Run.seed = {1000 * run}", *options.gin_bindings]
            )
            for run in range(options.repeats)
        ]
        median, ideal = statistics.median(shares), workers / Uneven.MEAN_STEP_S[kind]
        report.add(name, {"ideal_steps_per_s": ideal, "median": median, "shares": shares})
        verdict = f"{target:.0%}: {'met' if median >= target else 'MISSED'}"
        runs = "; ".join(f"{share:.0%}" for share in shares)
        rows.append([kind, str(workers), f"{ideal:,.0f}", f"{median:.0%}", runs, verdict])
    report.print_table(["Workload", "Workers", "Ideal steps/s", "Median", "Runs", "Target"], rows)
    report.print_footer()


if __name__ == "__main__":
    main()
