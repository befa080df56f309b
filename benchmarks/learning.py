"""Trains presets, and tasks with no settings, and scores each final policy against its goal."""

import argparse
import dataclasses
import fnmatch
import json
import statistics
import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from benchmarks.episodes import read_episodes
from benchmarks.processes import RunError, exit_on_sigterm, rollcast, run_to_end
from benchmarks.report import Report
from benchmarks.zoo import TASKS

_FIRST_EPISODE_SEED = 10_000
_TRAIN_TIMEOUT_S = 24 * 3600
_PLAY_TIMEOUT_S = 2 * 3600
_STAGE_STEPS = {
    "1-1": 1_000_000,
    "1-2": 1_000_000,
    "1-3": 1_000_000,
    "1-4": 500_000,
    "3-2": 1_000_000,
    "3-4": 750_000,
    "4-1": 1_000_000,
    "4-4": 1_500_000,
}


@dataclasses.dataclass(frozen=True)
class Goal:
    """What the median score over `seeds` must reach after `steps`, and the `least` of any.

    With `least_on_nes_py`, every policy must also reach that score on Mario's other emulator.
    With `stage`, `mario_stages_ppo.gin` trains and is scored on that stage alone.
    With `flags`, those replace the preset.
    """

    steps: int
    target: float
    seeds: tuple[int, ...] = (0, 1, 2)
    episodes: int = 100
    gauge: str = "return"
    greedy: bool = True
    must_exceed: bool = False
    least: float | None = None
    least_on_nes_py: float | None = None
    stage: str | None = None
    flags: tuple[str, ...] = ()

    def is_met(self, runs: Collection[dict[str, Any]]) -> bool:
        for name, least in (("score", self.least), ("on_nes_py", self.least_on_nes_py)):
            if least is not None and any(run[name] < least for run in runs):
                return False
        scores = [run["score"] for run in runs]
        median = statistics.median(scores)
        return median > self.target if self.must_exceed else median >= self.target


GOALS = {
    "cartpole_ppo": Goal(100_000, 500),
    "pendulum_ppo": Goal(100_000, -170),
    "lunar_lander_ppo": Goal(1_000_000, 270),
    "half_cheetah_ppo": Goal(1_000_000, 5_900),
    "pendulum_sac": Goal(20_000, -150),
    "lunar_lander_sac": Goal(100_000, 260, least=200),
    "half_cheetah_sac": Goal(300_000, 9_600, seeds=(0,)),
    "pong_ppo": Goal(2_000_000, 18, seeds=(0,), episodes=20),
    "mario_ppo": Goal(
        499_712, 0.9, (0, 1, 2, 3, 4), gauge="flag", greedy=False, least=0.9, least_on_nes_py=0.7
    ),
    **{
        f"mario_{stage}": Goal(steps, 0.8, (0,), gauge="flag", greedy=False, stage=stage)
        for stage, steps in _STAGE_STEPS.items()
    },
    "cartpole_memory_ppo": Goal(200_000, 475),
    "pendulum_memory_ppo": Goal(400_000, -220),
    "popgym_ppo": Goal(1_000_000, 0.9),
    "mountain_car_continuous_sac": Goal(30_000, 90),
    "cartpole_dqn": Goal(50_000, 495),
    "lunar_lander_dqn": Goal(100_000, 200),
    "mountain_car_dqn": Goal(120_000, -110),
    "pong_dqn": Goal(300_000, 0, seeds=(0,), episodes=20, must_exceed=True),
}


GOALS |= {
    task.name: Goal(
        task.steps,
        task.target,
        tuple(range(task.seeds)),
        flags=(f"--algorithm={task.algorithm}", f"--env={task.env}"),
    )
    for task in TASKS
}


def _with_hindsight(env: str, steps: int, target: float, seeds: tuple[int, ...]) -> Goal:
    flags = "--algorithm=sac", f"--env={env}", "--gin_bindings=Evaluation.metric = 'is_success'"
    return Goal(steps, target, seeds, gauge="is_success", flags=flags)


GOALS |= {
    "hard_FetchReach": _with_hindsight("FetchReach-v4", 20_000, 0.98, (0, 1, 2)),
    "hard_FetchPush": _with_hindsight("FetchPush-v4", 500_000, 0.9, (0,)),
    "hard_parking": _with_hindsight("parking-v0", 50_000, 0.9, (0, 1, 2)),
    "hard_MultiRoom": Goal(
        5_000_000,
        0.5,
        greedy=False,
        flags=("--env=MiniGrid-MultiRoom-N4-S5-v0", "--gin_bindings=Curiosity.coef = 1"),
    ),
}


def train_and_score(preset: str, seed: int, run: Path, bindings: list[str]) -> dict[str, Any]:
    """Returns the final policy's `score`, the mean return while learning, and the wall time."""
    goal = GOALS[preset]
    run.parent.mkdir(parents=True, exist_ok=True)
    on_stage = []
    if goal.stage:
        preset = "mario_stages_ppo"
        on_stage = [f"--env_kwargs={json.dumps({'stages': [goal.stage]})}"]
        # Only the final policy is scored.
        bindings = ["Evaluation.freq=0", *bindings]
    train = rollcast(
        "train",
        f"--root_dir={run}",
        *(goal.flags or [f"--gin_files={preset}.gin"]),
        f"--total_timesteps={goal.steps}",
        f"--seed={seed}",
        *on_stage,
        *(f"--gin_bindings={binding}" for binding in bindings),
    )
    started = time.monotonic()
    run_to_end("train", train, run.with_suffix(".train.log"), _TRAIN_TIMEOUT_S)
    wall_s = time.monotonic() - started
    scores = {"score": _score(goal, run, "play", *on_stage)}
    if goal.least_on_nes_py is not None:
        scores["on_nes_py"] = _score(goal, run, "nes_py", '--env_kwargs={"backend": "nes_py"}')
    return {**scores, "on_the_way": _mean_return(run), "wall_s": wall_s, "root_dir": str(run)}


def _score(goal: Goal, run: Path, name: str, *flags: str) -> float:
    output = run / f"{name}.json"
    play = rollcast(
        "play",
        f"--root_dir={run}",
        "--which=final",
        f"--episodes={goal.episodes}",
        f"--seed={_FIRST_EPISODE_SEED}",
        f"--gin_bindings=Evaluation.greedy={goal.greedy}",
        f"--output={output}",
        *flags,
    )
    run_to_end("play", play, run.with_suffix(f".{name}.log"), _PLAY_TIMEOUT_S)
    return float(json.loads(output.read_text())["gauges"][goal.gauge]["mean"])


def _mean_return(run: Path) -> float:
    """Averages every training episode, which shows slower learning that a final score hides."""
    return statistics.fmean(float(row["r"]) for row in read_episodes(run / "monitor.csv").rows)


def _summarise(goal: Goal, runs: dict[int, dict[str, Any]]) -> dict[str, Any]:
    """A preset with a failed seed has no median: leaving that seed out would flatter it."""
    result = {"goal": dataclasses.asdict(goal), "seeds": runs, "met": False}
    if all("score" in run for run in runs.values()):
        median = statistics.median(run["score"] for run in runs.values())
        wall_s = statistics.median(run["wall_s"] for run in runs.values())
        result |= {"median": median, "median_wall_s": wall_s, "met": goal.is_met(runs.values())}
    return result


def _row(preset: str, result: dict[str, Any]) -> list[str]:
    goal = GOALS[preset]
    seeds = "; ".join(f"{seed}: {_show(run.get('score'))}" for seed, run in result["seeds"].items())
    wall = f"{result['median_wall_s']:,.0f} s" if "median" in result else ""
    target = f"{goal.gauge} {'>' if goal.must_exceed else '>='} {goal.target:,}"
    target += "" if goal.least is None else f", none under {goal.least:,}"
    if goal.least_on_nes_py is not None:
        target += f", or {goal.least_on_nes_py} on nes_py"
        others = "; ".join(_show(run.get("on_nes_py")) for run in result["seeds"].values())
        seeds += f" (on nes_py: {others})"
    verdict = f"{target}: {'met' if result['met'] else 'MISSED'}"
    way = "; ".join(_show(run.get("on_the_way")) for run in result["seeds"].values())
    return [preset, f"{goal.steps:,}", seeds, _show(result.get("median")), way, wall, verdict]


def _show(score: float | None) -> str:
    return "failed" if score is None else f"{score:,.2f}"


def seed_list(text: str) -> list[int]:
    return list(dict.fromkeys(int(seed) for seed in text.split(",")))


def matching(names: Collection[str], patterns: Sequence[str]) -> list[str]:
    """Returns the names that match, in the patterns' order."""
    return list(dict.fromkeys(name for each in patterns for name in fnmatch.filter(names, each)))


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark learning", description=__doc__)
    parser.add_argument("presets", nargs="*", help=f"names or patterns; default: {' '.join(GOALS)}")
    parser.add_argument("--seeds", type=seed_list, help="such as 0,1,2; default: the preset's")
    parser.add_argument("--gin_bindings", action="append", default=[], help="changes the presets")
    options = parser.parse_args()
    patterns = [name.removesuffix(".gin") for name in options.presets] or ["*"]
    presets = matching(GOALS, patterns)
    if unknown := [each for each in patterns if not fnmatch.filter(GOALS, each)]:
        parser.error(f"there is no preset {unknown[0]}; choose from {', '.join(GOALS)}")

    exit_on_sigterm()
    report = Report("learning")
    for preset in presets:
        runs: dict[int, dict[str, Any]] = {}
        for seed in options.seeds or GOALS[preset].seeds:
            try:
                run = report.folder / report.name / f"{preset}-{seed}"
                runs[seed] = train_and_score(preset, seed, run, options.gin_bindings)
            except RunError as error:
                print(error, file=sys.stderr)
                runs[seed] = {"error": str(error)}
            print(f"{preset}, seed {seed}: {_show(runs[seed].get('score'))}", flush=True)
            report.add(preset, _summarise(GOALS[preset], runs))

    columns = ["Preset", "Steps", "Score by seed", "Median", "Mean training return by seed"]
    columns += ["Median wall time", "Target"]
    report.print_table(columns, [_row(*item) for item in report.results.items()])
    report.print_footer()
    if failed := [preset for preset, result in report.results.items() if "median" not in result]:
        sys.exit(f"Runs failed for: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
