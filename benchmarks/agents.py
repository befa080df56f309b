"""Trains the presets with several agents, and scores them against opponents or beside a peer."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.learning import seed_list
from benchmarks.particle_players import Player, chase, flee, share_at_right_landmark, tag_returns
from benchmarks.processes import ROOT, exit_on_sigterm, rollcast, run_to_end
from benchmarks.report import Report
from distributed import load_policy

Figures = dict[str, float]

_FIRST_SEED, _EPISODES, _GAMES = 10_000, 100, 1000
_SPREAD_STEPS = 2_000_000
_TIMEOUT_S = 4 * 3600
_PLAYERS = "benchmarks.board_players"
_PEER = "stable_baselines3"


def _train(run: Path, preset: str, seed: int, bindings: list[str]) -> Figures:
    flags = [f"--root_dir={run}", f"--gin_files={preset}.gin", f"--seed={seed}"]
    flags += [f"--gin_bindings={binding}" for binding in bindings]
    started = time.monotonic()
    run_to_end("train", rollcast("train", *flags), run.with_suffix(".train.log"), _TIMEOUT_S)
    steps = json.loads((run / "summary.json").read_text())["env_steps"]
    return {"steps": steps, "wall_s": time.monotonic() - started}


def _play(run: Path, episodes: int, *flags: str) -> Figures:
    given = f"--root_dir={run}", "--which=final", f"--episodes={episodes}", f"--seed={_FIRST_SEED}"
    run_to_end("play", rollcast("play", *given, *flags), run.with_suffix(".play.log"), _TIMEOUT_S)
    gauges = json.loads((run / "play.json").read_text())["gauges"]
    return {name: gauge["mean"] for name, gauge in gauges.items()}


def _by_seat(run: Path, opponent: str, outcome: str) -> Figures:
    means = _play(run, _GAMES, f"--opponent={opponent}")
    name = opponent.rpartition(":")[2]
    return {f"{n} vs {name}": mean for n, mean in means.items() if n.startswith(f"{outcome}_as_")}


def _tictactoe(run: Path) -> Figures:
    return _by_seat(run, f"{_PLAYERS}:perfect_tictactoe", "loss") | _by_seat(run, "random", "loss")


def _connect_four(run: Path) -> Figures:
    lookahead = f"{_PLAYERS}:lookahead_connect_four"
    return _by_seat(run, "random", "win") | _by_seat(run, lookahead, "win")


def _final_player(run: Path) -> Player:
    policy = load_policy(run, "final", seed=0)
    return lambda observation, agent: policy(observation, agent=agent)


def _speaker_listener(run: Path) -> Figures:
    seeds = range(_FIRST_SEED, _FIRST_SEED + _EPISODES)
    return {"at the right landmark": share_at_right_landmark(_final_player(run), seeds)}


def _tag(run: Path) -> Figures:
    seeds = range(_FIRST_SEED, _FIRST_SEED + _GAMES)
    trained = _final_player(run)
    scripts = tag_returns(chase, flee, seeds)
    return {
        "hunter, script": scripts["hunter"],
        "hunter, trained": tag_returns(trained, flee, seeds)["hunter"],
        "prey, script": scripts["prey"],
        "prey, trained": tag_returns(chase, trained, seeds)["prey"],
    }


def _spread_peer(run: Path, seed: int) -> Figures:
    output, started = run.with_suffix(".json"), time.monotonic()
    arguments = map(str, (_SPREAD_STEPS, seed, _FIRST_SEED, _EPISODES, output))
    command = [str(ROOT / ".venv-peers/bin/python"), "-m", "benchmarks.spread_peer", *arguments]
    run_to_end(_PEER, command, run.with_suffix(".log"), _TIMEOUT_S)
    score = json.loads(output.read_text())["return"]
    return {"steps": _SPREAD_STEPS, "wall_s": time.monotonic() - started, "return": score}


_SCORERS: dict[str, Callable[[Path], Figures]] = {
    "tictactoe_ppo": _tictactoe,
    "connect_four_ppo": _connect_four,
    "simple_spread_ppo": lambda run: {"return": _play(run, _EPISODES)["return"]},
    "speaker_listener_ppo": _speaker_listener,
    "simple_tag_ppo": _tag,
}


def main() -> None:
    known = [*_SCORERS, _PEER]
    parser = argparse.ArgumentParser("scripts/benchmark agents", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"default: {' '.join(known)}")
    parser.add_argument("--seeds", type=seed_list, default=[0, 1, 2], help="default: 0,1,2")
    parser.add_argument("--gin_bindings", action="append", default=[], help="changes the presets")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in known]:
        parser.error(f"there is no case {unknown[0]}; choose from {', '.join(known)}")
    exit_on_sigterm()
    report, rows = Report("agents"), []
    for case in options.cases or known:
        runs: dict[Any, Figures] = {}
        for seed in options.seeds:
            run = report.folder / report.name / f"{case}-{seed}"
            run.parent.mkdir(parents=True, exist_ok=True)
            if case == _PEER:
                runs[seed] = _spread_peer(run, seed)
            else:
                runs[seed] = _train(run, case, seed, options.gin_bindings) | _SCORERS[case](run)
            print(f"{case}, seed {seed}: {runs[seed]}", flush=True)
            report.add(case, {"seeds": runs})
        for name in sorted(runs[options.seeds[0]]):
            values = [each[name] for each in runs.values()]
            shown = "; ".join(f"{value:,.7g}" for value in values)
            rows.append([case, name, shown, f"{statistics.median(values):,.7g}"])
    report.print_table(["Case", "Figure", "By seed", "Median"], rows)
    report.print_footer()


if __name__ == "__main__":
    main()
