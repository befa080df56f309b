"""Times runs from the command to a return, beside Stable-Baselines3 and SBX.

`cartpole` gives both sides the same settings. The other rows give Rollcast none, and the peers
those of rl-baselines3-zoo, and end at the zoo's score.
"""

import argparse
import fnmatch
import math
import statistics
import sys
from typing import Any

from benchmarks.learning import matching, seed_list
from benchmarks.processes import RunError, exit_on_sigterm
from benchmarks.racing import Race, ZooRace
from benchmarks.report import Report
from benchmarks.workload import LIBRARIES, gin_file
from benchmarks.zoo import TASKS

_CARTPOLE = Race(str(gin_file("cartpole_to_495")), 495, episodes=20)
_TASKS = {task.name: task for task in TASKS if task.zoo_settings}
_PEERS = ("sb3", "sbx")
# A peer is stopped once it has had so many times Rollcast's time, or the other peer's.
_PATIENCE = 5


def _cartpole(seed: int) -> dict[str, float]:
    return {"rollcast": _CARTPOLE.of_rollcast(seed).seconds, "sb3": _CARTPOLE.of_peer(seed).seconds}


def _with_no_settings(name: str, seed: int) -> dict[str, float]:
    """Returns each side's seconds. The peers run only if Rollcast has arrived."""
    race = ZooRace(_TASKS[name], seed)
    if math.isinf(ours := race.of_rollcast()):
        return {"rollcast": ours}
    sbx = race.of_peer("sbx", _PATIENCE * ours)
    sb3 = race.of_peer("sb3", min(sbx, _PATIENCE * ours))
    return {"rollcast": ours, "sbx": sbx, "sb3": sb3}


def _row(name: str, runs: list[dict[str, float]]) -> list[Any]:
    def shown(seconds: float | None) -> str:
        return (
            "" if seconds is None else "not reached" if math.isinf(seconds) else f"{seconds:.1f} s"
        )

    def lead(run: dict[str, float]) -> float:
        if math.isinf(run["rollcast"]):
            return 0.0
        return min(run[peer] for peer in _PEERS if peer in run) / run["rollcast"]

    sides = ["; ".join(shown(run.get(side)) for run in runs) for side in ("rollcast", *_PEERS)]
    ratio = statistics.median(map(lead, runs))
    return [name, *sides, f"over {_PATIENCE}x" if math.isinf(ratio) else f"{ratio:.1f}x"]


def main() -> None:
    names = ["cartpole", *_TASKS]
    parser = argparse.ArgumentParser("scripts/benchmark time_to_target", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"names or patterns; default: {' '.join(names)}")
    parser.add_argument("--seeds", type=seed_list, default="0,1,2", help="default: 0,1,2")
    options = parser.parse_args()
    patterns = options.rows or ["*"]
    if unknown := [each for each in patterns if not fnmatch.filter(names, each)]:
        parser.error(f"{unknown[0]} is not timed; choose from {', '.join(names)}")

    exit_on_sigterm()
    report = Report("time_to_target")
    rows = []
    for name in matching(names, patterns):
        try:
            runs = [
                _cartpole(seed) if name == "cartpole" else _with_no_settings(name, seed)
                for seed in options.seeds
            ]
        except RunError as error:
            sys.exit(str(error))
        report.add(name, {"seeds": options.seeds, "seconds": runs})
        rows.append(_row(name, runs))
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    report.print_table(
        ["Row", "Rollcast", *(LIBRARIES[peer] for peer in _PEERS), "Sooner by"], rows
    )
    report.print_footer()


if __name__ == "__main__":
    main()
