"""Measures steps trained on per second, beside Stable-Baselines3 and SBX on the same cores."""

import argparse
import dataclasses
import functools
import statistics
import sys
from typing import Any

from benchmarks.processes import RunError, exit_on_sigterm
from benchmarks.rates import measure_limit, measure_peer, measure_rollcast
from benchmarks.report import Report
from benchmarks.window import Window
from benchmarks.workload import WORKLOADS, Peer, Workload, gin_file


@functools.cache
def _peer_run(settings: str, peer: Peer, window: Window, label: str) -> dict[str, Any]:
    """Measures once for each set of arguments, so workloads with the same peer share its runs."""
    result = measure_peer(settings, peer, window)
    print(f"  {label}: {peer}: {result['steps_per_s']:,.0f} steps/s", flush=True)
    return result


def compare(workload: Workload, repeats: int) -> dict[str, Any]:
    """Finds each peer's fastest settings, then measures all sides in turn, so drift hits all."""
    trials: dict[Peer, float] = {}
    runs: dict[Peer, list[dict[str, Any]]] = {}
    for library in (*workload.libraries, *workload.anchors):
        candidates = workload.candidates(library)
        for peer in candidates:
            trial = _peer_run(workload.peer_settings, peer, workload.trial, "trial")
            trials[peer] = trial["steps_per_s"]
        runs[max(candidates, key=trials.__getitem__)] = []

    ours = []
    limits = []
    for repeat in range(repeats):
        label = f"run {repeat + 1}"
        ours.append(measure_rollcast(gin_file(workload.name), workload.window))
        print(f"  {label}: Rollcast: {ours[-1]['steps_per_s']:,.0f} steps/s", flush=True)
        limits.append(measure_limit(gin_file(workload.name)))
        for peer, results in runs.items():
            results.append(_peer_run(workload.peer_settings, peer, workload.window, label))

    rollcast = _summarise(ours)
    peers = {str(peer): _summarise(results) for peer, results in runs.items()}
    rivals = [peers[str(peer)] for peer in runs if peer.library in workload.libraries]
    return {
        "rollcast": rollcast,
        "peers": peers,
        "limit": {part: statistics.median(each[part] for each in limits) for part in limits[0]},
        "ratio": rollcast["median"] / max(peer["median"] for peer in rivals),
        "target_ratio": workload.target_ratio,
        "window": dataclasses.asdict(workload.window),
        "trials": {str(peer): rate for peer, rate in trials.items()},
    }


def _summarise(runs: list[dict[str, Any]]) -> dict[str, Any]:
    return {"median": statistics.median(run["steps_per_s"] for run in runs), "runs": runs}


def _print(report: Report) -> None:
    rates, limits, shares = [], [], []
    for name, result in report.results.items():
        ratio, target = result["ratio"], result["target_ratio"]
        peers = "; ".join(f"{peer} {side['median']:,.0f}" for peer, side in result["peers"].items())
        verdict = f"{target}x: {'met' if ratio >= target else 'MISSED'}"
        rates.append(
            [name, f"{result['rollcast']['median']:,.0f}", peers, f"{ratio:.2f}x", verdict]
        )
        limit = result["limit"]
        reached = result["rollcast"]["median"] / limit["both"]
        limits.append([name, *(f"{rate:,.0f}" for rate in limit.values()), f"{reached:.0%}"])
        runs = sorted(result["rollcast"]["runs"], key=lambda run: run["steps_per_s"])
        for role, phases in runs[len(runs) // 2]["time_shares"].items():
            largest_first = sorted(phases.items(), key=lambda item: -item[1])
            shares.append([name, role, ", ".join(f"{p} {share:.0%}" for p, share in largest_first)])
    report.print_table(
        ["Workload", "Rollcast, steps/s", "Peers, steps/s", "Ratio", "Target"], rates
    )
    report.print_table(
        ["Workload", "Bare update", "Environment, one core", "Limit", "Rollcast reaches"], limits
    )
    report.print_table(["Workload", "Role", "Share of its time in the median run"], shares)
    report.print_footer()


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark speed", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: {' '.join(WORKLOADS)}")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the median of")
    parser.add_argument("--seconds", type=float, help="the window; default: 10, or 30 for Mario")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]}; choose from {', '.join(WORKLOADS)}")
    if options.repeats < 1 or (options.seconds is not None and not options.seconds > 0):
        parser.error("--repeats and --seconds must be above 0")

    exit_on_sigterm()
    report = Report("speed")
    failed = []
    for name in options.workloads or WORKLOADS:
        workload = WORKLOADS[name]
        if options.seconds:
            window = dataclasses.replace(workload.window, seconds=options.seconds)
            workload = dataclasses.replace(workload, window=window)
        print(name, flush=True)
        try:
            report.add(name, compare(workload, options.repeats))
        except RunError as error:
            print(error, file=sys.stderr)
            failed.append(name)
    if report.results:
        _print(report)
    if failed:
        sys.exit(f"Not measured: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
