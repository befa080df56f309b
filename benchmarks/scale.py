"""Measures how the rate grows with the collectors, and what many of them cost the servers.

It prints the tables of docs/reference/performance.md.
"""

import argparse
import itertools
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import psutil

from benchmarks.by_hand import Run, grown, new_run, trained_per_s
from benchmarks.processes import RunError, exit_on_sigterm
from benchmarks.rates import time_shares
from benchmarks.report import Report

_EVEN_STEP_S = (0.01,)
_UNEVEN_STEP_S = (0.005, 0.01, 0.02, 0.04)
_UNROLL_S = 2.0
_UNROLL_STEPS = 8 * 32
_PROJECTED = 2_000
_LEAST_SHARE, _MOST_STALE = 0.85, 0.05
_ROLES = ("replay_server", "variable_server", "learner")
_SHARED = """
Env.id = 'benchmarks.sleeping_env:Sleeping'
Env.max_episode_steps = 200
Run.total_timesteps = 1_000_000_000
Evaluation.freq = 0
PPO.n_epochs = 4
"""
_SCALING = """
Collection.envs_per_collector = 1
Collection.unroll_length = 16
PPO.n_steps = 256
"""
_LOADING = f"""
Env.kwargs = {{'step_s': [{_UNROLL_S / _UNROLL_STEPS}]}}
Collection.envs_per_collector = 8
Collection.unroll_length = 32
PPO.batch_size = 4096
"""


def measure_scaling(collectors: int, step_s: Sequence[float], seconds: float) -> dict[str, Any]:
    with new_run(f"{_SHARED}{_SCALING}Env.kwargs = {{'step_s': {list(step_s)}}}") as run:
        run.start_role("train", f"--root_dir={run.directory.root}", f"--collectors={collectors}")
        first = run.warmed_up(collectors, updates=2)
        last = run.after(first, seconds)
    sleeps = itertools.islice(itertools.cycle(step_s), collectors)
    return {
        "steps_per_s": trained_per_s(first, last),
        "sleep_bound": sum(1 / each for each in sleeps),
        "stale": grown(first, last, "stale") / grown(first, last, "received"),
        "bottleneck": last["gauges"]["bottleneck"],
    }


def measure_load(
    counts: Sequence[int], seconds: float, epochs: int, *, apart: bool
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Adds collectors to one run, in which each update takes an unroll from each of them."""
    n_steps = _UNROLL_STEPS * max(counts)
    with new_run(f"{_SHARED}{_LOADING}PPO.n_steps = {n_steps}\nPPO.n_epochs = {epochs}") as run:
        cores = sorted(os.sched_getaffinity(0))
        half = len(cores) // 2
        os.sched_setaffinity(0, cores[:half] if apart else cores)  # The children inherit it.
        roles = run.start_servers_and_learner()
        os.sched_setaffinity(0, cores[half:] if apart else cores)
        run.until(lambda _: True)
        for before, count in itertools.pairwise([0, *counts]):
            run.start_collectors(count - before)
            run.warmed_up(count, updates=1)
            yield count, _watch_load(run, roles, seconds)


def _watch_load(run: Run, roles: Mapping[str, psutil.Process], seconds: float) -> dict[str, Any]:
    first = run.until(lambda _: True)
    for process in roles.values():
        process.cpu_percent()
    psutil.cpu_percent()
    last = run.after(first, seconds)
    received, shares = grown(first, last, "received"), time_shares(first["timers"], last["timers"])
    return {
        "unrolls_per_s": trained_per_s(first, last) / _UNROLL_STEPS,
        "stale": grown(first, last, "stale") / max(1, received),
        **{f"{phase}_share": share for phase, share in shares["collector"].items()},
        "updating_share": shares["learner"]["updating"],
        "alive": last["gauges"]["collectors"],
        "collector_mb": max(each.memory_info().rss for each in run.collectors) / 1e6,
        "machine_busy_percent": psutil.cpu_percent(),
        **{f"{name}_cores": process.cpu_percent() / 100 for name, process in roles.items()},
        **{f"{name}_mb": process.memory_info().rss / 1e6 for name, process in roles.items()},
    }


def _print_scaling(report: Report, results: Mapping[tuple[int, str], Mapping[str, Any]]) -> None:
    """Linear is the fewest collectors' rate, scaled by what the sleeps alone would allow."""
    fewest = next(iter(results.values()))
    rows = []
    for (count, speeds), each in results.items():
        linear = fewest["steps_per_s"] * each["sleep_bound"] / fewest["sleep_bound"]
        share = each["steps_per_s"] / linear
        is_met = share >= _LEAST_SHARE and each["stale"] < _MOST_STALE
        figures = [f"{each['steps_per_s']:,.0f}", f"{share:.0%}", f"{each['stale']:.1%}"]
        verdict = [str(each["bottleneck"]), "met" if is_met else "MISSED"]
        rows.append([str(count), speeds, *figures, *verdict])
    columns = ["Collectors", "Speeds", "Steps/s", "Of linear", "Stale", "Limited by", "Target"]
    report.print_table(columns, rows)


def _print_load(report: Report, results: Mapping[int, Mapping[str, Any]]) -> None:
    """The projection is the line through the two largest loads, and never below the largest."""

    def costs(each: Mapping[str, Any]) -> list[str]:
        return [f"{each[f'{r}_cores']:.2f} cores, {each[f'{r}_mb']:,.0f} MB" for r in _ROLES]

    rows = [
        [
            f"{count} ({each['alive']} alive)",
            f"{each['unrolls_per_s']:,.0f} of {count / _UNROLL_S:,.0f}",
            f"{each['stale']:.1%}",
            *costs(each),
        ]
        for count, each in results.items()
    ]
    if len(results) > 1:
        (few, low), (many, high) = list(results.items())[-2:]
        reach = (_PROJECTED - many) / (many - few)
        line = {name: high[name] + max(0, high[name] - low[name]) * reach for name in high}
        rate = f"{line['unrolls_per_s']:,.0f} of {_PROJECTED / _UNROLL_S:,.0f}"
        rows.append([f"{_PROJECTED}, projected", rate, "", *costs(line)])
    columns = ["Collectors", "Unrolls/s", "Stale", "Replay server", "Variable server", "Learner"]
    report.print_table(columns, rows)
    phases = "stepping", "waiting", "writing", "updating"
    rows = [
        [
            str(count),
            *(f"{each[f'{p}_share']:.0%}" for p in phases),
            f"{each['machine_busy_percent']:.0f}%",
            f"{each['collector_mb']:.0f} MB",
        ]
        for count, each in results.items()
    ]
    waits = ["Waiting", "Writing"]
    columns = ["Collectors", "Stepping", *waits, "Learner updating", "Machine busy", "A collector"]
    report.print_table(columns, rows)


def main() -> None:
    def counts(text: str) -> list[int]:
        return sorted({int(word) for word in text.split(",") if word})

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--even", type=counts, default="1,2,4,8,16", help="Collectors alike.")
    parser.add_argument("--uneven", type=counts, default="4,16", help="Collectors 8 times apart.")
    parser.add_argument("--load", type=counts, default="100,150", help="Collectors as a load.")
    parser.add_argument("--seconds", type=float, default=5, help="The window; 4 times it for load.")
    parser.add_argument("--epochs", type=int, default=4, help="The learner's work under load.")
    parser.add_argument("--apart", action="store_true", help="Keep them to half the cores.")
    options = parser.parse_args()
    exit_on_sigterm()
    report, scaling, load = Report("scale"), {}, {}
    try:
        for speeds, step_s in (("even", _EVEN_STEP_S), ("uneven", _UNEVEN_STEP_S)):
            for count in getattr(options, speeds):
                print(f"{count} collector(s), {speeds}...", file=sys.stderr)
                scaling[count, speeds] = measure_scaling(count, step_s, options.seconds)
                report.add(f"{count} {speeds}", scaling[count, speeds])
        if scaling:
            _print_scaling(report, scaling)
        if options.load:
            for count, result in measure_load(
                options.load, 4 * options.seconds, options.epochs, apart=options.apart
            ):
                load[count] = result
                report.add(f"{count} under load", result)
            _print_load(report, load)
    except RunError as error:
        sys.exit(str(error))
    report.print_footer()


if __name__ == "__main__":
    main()
