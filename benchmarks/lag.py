"""Bounds what policy lag costs: steps to solve CartPole, beside Stable-Baselines3's."""

import argparse
import statistics
import sys
from collections.abc import Callable

from benchmarks.learning import seed_list
from benchmarks.processes import RunError, exit_on_sigterm
from benchmarks.racing import Finish, Race
from benchmarks.report import Report
from benchmarks.workload import gin_file

_RACE = Race(str(gin_file("cartpole")), 475, 100, ("Run.total_timesteps = 1_024_000",))
_MOST_RATIO = 1.5


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark lag", description=__doc__)
    parser.add_argument("--seeds", type=seed_list, default="0,1,2,3,4", help="default: 0 to 4")
    seeds = parser.parse_args().seeds
    exit_on_sigterm()
    sides: dict[str, Callable[[int], Finish]] = {
        "Stable-Baselines3": _RACE.of_peer,
        "2 collectors": _RACE.of_rollcast,
        "8 collectors": lambda seed: _RACE.of_rollcast(seed, "--collectors=8", "--n_envs=16"),
    }
    report = Report("lag")
    rows: list[list[str]] = []
    for name, run in sides.items():
        try:
            steps = [run(seed).steps for seed in seeds]
        except RunError as error:
            sys.exit(str(error))
        median = statistics.median(steps)
        report.add(name, {"seeds": seeds, "steps": steps, "median": median})
        ratio = median / report.results["Stable-Baselines3"]["median"]
        verdict = f"{ratio:.2f}x: {'met' if ratio <= _MOST_RATIO else 'MISSED'}" if rows else ""
        rows.append([name, "; ".join(f"{each:,.0f}" for each in steps), f"{median:,.0f}", verdict])
    report.print_table(["Trainer", "Steps by seed", "Median", f"At most {_MOST_RATIO}x"], rows)
    report.print_footer()


if __name__ == "__main__":
    main()
