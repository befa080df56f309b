"""Times presets from the command to their target return, beside Stable-Baselines3."""

import argparse
import math
import statistics
import sys

from benchmarks.learning import seed_list
from benchmarks.processes import RunError, exit_on_sigterm
from benchmarks.racing import Finish, Race
from benchmarks.report import Report

# The return that each is timed to.
_PRESETS = {"cartpole_ppo": 495, "lunar_lander_ppo": 240, "lunar_lander_sac": 200}
_EPISODES = 20


def _show(finish: Finish) -> str:
    if math.isinf(finish.steps):
        return "not reached"
    return f"{finish.seconds:,.0f} s ({finish.steps:,.0f} steps)"


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark time_to_target", description=__doc__)
    parser.add_argument("presets", nargs="*", help=f"default: {' '.join(_PRESETS)}")
    parser.add_argument("--seeds", type=seed_list, default="0,1,2", help="default: 0,1,2")
    options = parser.parse_args()
    if unknown := [name for name in options.presets if name not in _PRESETS]:
        parser.error(f"{unknown[0]} is not timed; choose from {', '.join(_PRESETS)}")

    exit_on_sigterm()
    report, rows = Report("time_to_target"), []
    for preset in options.presets or _PRESETS:
        race = Race(f"{preset}.gin", _PRESETS[preset], _EPISODES)
        try:
            pairs = [(race.of_rollcast(seed), race.of_peer(seed)) for seed in options.seeds]
        except RunError as error:
            sys.exit(str(error))
        ours, peers = zip(*pairs, strict=True)
        report.add(preset, {"seeds": options.seeds, "rollcast": ours, "sb3": peers})
        our_s, peer_s = (statistics.median(f.seconds for f in side) for side in (ours, peers))
        shown = ["; ".join(map(_show, side)) for side in (ours, peers)]
        rows.append([preset, f"{race.target:,}", *shown, f"{peer_s / our_s:.1f}x"])
    report.print_table(["Preset", "Return", "Rollcast", "Stable-Baselines3", "Sooner by"], rows)
    report.print_footer()


if __name__ == "__main__":
    main()
