"""Measures how near a clone comes to its teacher, and the steps that starting from one saves."""

import argparse
import math
import statistics
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.episodes import read_episodes
from benchmarks.learning import seed_list
from benchmarks.processes import RunError, exit_on_sigterm, rollcast, run_to_end
from benchmarks.racing import Race
from benchmarks.report import Report
from distributed.storage.atomic_files import read_json

_CLONED = ("cartpole_ppo", "pendulum_ppo", "pendulum_sac")
_LANDER = "lunar_lander_ppo"
_TEACHER_SEED, _DEMONSTRATIONS, _SCORED = 100, 50, 100
_LEAST_SHARE, _MOST_STEPS_RATIO = 0.95, 0.5
_RACE = Race(_LANDER, 200, 100)
_FOLLOWED_STEPS = 300_000
_TIMEOUT_S = 3600
_SCORING = (f"--eval_episodes={_SCORED}", "--gin_bindings=Evaluation.video = False")


def _run(command: str, root: Path, *flags: str) -> None:
    root.parent.mkdir(parents=True, exist_ok=True)
    words = rollcast(command, f"--root_dir={root}", *flags)
    run_to_end(f"{command} in {root}", words, root.parent / "log", _TIMEOUT_S)


def _teacher(teachers: Path, preset: str) -> Path:
    if not ((root := teachers / preset) / "finished").exists():
        flags = (f"--gin_files={preset}", f"--seed={_TEACHER_SEED}", "--eval_freq=0", "--force")
        _run("train", root, *flags, *_SCORING)
    return root


def _clone(teacher: Path, preset: str, seed: int, root: Path) -> dict[str, Any]:
    """Each seed has episodes of its own, and none is among those that are scored."""
    recording, first = root.with_suffix(".npz"), f"--seed={20_000 + 1000 * seed}"
    outputs = (f"--record={recording}", f"--output={root.with_suffix('.json')}")
    _run("play", teacher, "--which=final", f"--episodes={_DEMONSTRATIONS}", first, *outputs)
    flags = (f"--gin_files={preset}", f"--demonstrations={recording}", f"--seed={seed}")
    _run("pretrain", root, *flags, *_SCORING)
    clone = read_json(root / "pretrain.json")
    ours, theirs = clone["eval_return"], read_json(teacher / "summary.json")["eval_return"]
    # A ratio would exceed 1 for a worse negative return, so the shortfall is what is compared.
    share = 1 - (theirs - ours) / abs(theirs)
    return {"teacher": theirs, "clone": ours, "share": share, "held_out": clone["held_out"]}


def _warm_run(clone: Path, seed: int, root: Path) -> dict[str, float]:
    """Returns the steps to the target, and the lowest mean return from then on."""
    flags = (f"--gin_files={_LANDER}", f"--seed={seed}", f"--init_from={clone}", "--eval_freq=0")
    _run("train", root, *flags, f"--total_timesteps={_FOLLOWED_STEPS}", *_SCORING)
    rows, count = read_episodes(root / "monitor.csv").rows, _RACE.episodes
    returns = [float(row["r"]) for row in rows]
    means = np.lib.stride_tricks.sliding_window_view(returns, count).mean(axis=1)
    final = read_json(root / "summary.json")["eval_return"]
    for first in np.flatnonzero(means >= _RACE.target)[:1]:
        steps = sum(int(row["l"]) for row in rows[: first + count])
        return {"steps": steps, "lowest_after": float(means[first:].min()), "final": final}
    return {"steps": math.inf, "lowest_after": math.nan, "final": final}


def _measure_cloning(report: Report, teachers: Path, seeds: list[int]) -> None:
    rows = []
    for preset in _CLONED:
        teacher, folder = _teacher(teachers, preset), report.folder / report.name
        runs = [_clone(teacher, preset, seed, folder / f"{preset}-{seed}") for seed in seeds]
        report.add(preset, {"seeds": seeds, "runs": runs})
        verdict = "met" if min(run["share"] for run in runs) >= _LEAST_SHARE else "MISSED"
        clones, shares = _listed(runs, "clone", ".1f"), _listed(runs, "share", ".1%")
        rows.append([preset, f"{runs[0]['teacher']:.1f}", clones, shares, verdict])
    columns = ["Preset", "Teacher", "Clone by seed", "Share", f"At least {_LEAST_SHARE:.0%}"]
    report.print_table(columns, rows)


def _measure_lander(report: Report, teachers: Path, seeds: list[int]) -> None:
    teacher, folder = _teacher(teachers, _LANDER), report.folder / report.name
    runs = []
    for seed in seeds:
        clone = folder / f"{_LANDER}-{seed}"
        run = _clone(teacher, _LANDER, seed, clone) | _warm_run(
            clone, seed, folder / f"warm-{seed}"
        )
        runs.append(run | {"cold_steps": _RACE.of_rollcast(seed).steps})
        report.add(_LANDER, {"seeds": seeds, "runs": runs})
    warm, cold = (statistics.median(run[name] for run in runs) for name in ("steps", "cold_steps"))
    verdict = f"{warm / cold:.2f}x: {'met' if warm / cold <= _MOST_STEPS_RATIO else 'MISSED'}"
    rows = [
        ["Teacher's return", f"{runs[0]['teacher']:.0f}"],
        ["Clone's return", _listed(runs, "clone", ".0f")],
        [f"Steps to {_RACE.target} from scratch", _listed(runs, "cold_steps", ",.0f")],
        [f"Steps to {_RACE.target} from the clone", _listed(runs, "steps", ",.0f")],
        ["Lowest training return after that", _listed(runs, "lowest_after", ".0f")],
        [f"Return after {_FOLLOWED_STEPS:,} steps", _listed(runs, "final", ".0f")],
        [f"Median steps, at most {_MOST_STEPS_RATIO}x", verdict],
    ]
    report.print_table([_LANDER, "By seed"], rows)


def _listed(runs: list[dict[str, Any]], name: str, form: str) -> str:
    return "; ".join(format(run[name], form) for run in runs)


def main() -> None:
    parts = {"cloning": _measure_cloning, "lander": _measure_lander}
    parser = argparse.ArgumentParser("scripts/benchmark warm_start", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"default: {' '.join(parts)}")
    parser.add_argument("--seeds", type=seed_list, default="0,1,2", help="default: 0 to 2")
    parser.add_argument("--teachers", type=Path, help="a folder that keeps them for the next time")
    options = parser.parse_args()
    for name in set(options.parts) - set(parts):
        parser.error(f"there is no part {name}; choose from {', '.join(parts)}")
    exit_on_sigterm()
    report = Report("warm_start")
    teachers = (options.teachers or report.folder / report.name / "teachers").resolve()
    try:
        for name in options.parts or parts:
            parts[name](report, teachers, options.seeds)
    except RunError as error:
        sys.exit(str(error))
    report.print_footer()


if __name__ == "__main__":
    main()
