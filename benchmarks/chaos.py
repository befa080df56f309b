"""Kills, freezes and cuts off roles at random during a training, which must still succeed.

The run has two replay shards and a weights relay.
"""

import argparse
import collections
import random
import signal
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.learning import GOALS
from benchmarks.pacing import paced
from benchmarks.processes import exit_on_sigterm
from benchmarks.report import Report
from tests.support import namespaces
from tests.support.cluster import SCALED_OUT, Cluster, ForkServer, flaws_in_records, wait_for

_COLLECTORS = 3
_ROLES = (*SCALED_OUT, "learner", "evaluator", *(f"collector-{n}" for n in range(_COLLECTORS)))
_KINDS = ("kill", "freeze", "partition")
_LONGEST_FAULT_S = 9.0
_HANG_S = 600.0
_BINDINGS = (
    "Evaluation.episodes = 100",
    "Evaluation.video = False",
    f"Collection.collectors = {_COLLECTORS}",
    "Collection.unroll_length = 64",
)


class Workload(NamedTuple):
    """Training must outlast the faults, so each step takes `delay_s` until they are over."""

    delay_s: float
    steps_per_fault: int
    bindings: tuple[str, ...]


_WORKLOADS = {
    "cartpole_ppo": Workload(0.002, 10_000, ("Run.save_freq = 4_096",)),
    "pendulum_sac": Workload(0.05, 400, ("Run.save_freq = 256",)),
    "cartpole_dqn": Workload(0.02, 500, ("Run.save_freq = 512", "DQN.priority_exponent = 0.6")),
}


class Fault(NamedTuple):
    role: str
    kind: str
    seconds: float


def planned(count: int, seed: int) -> list[list[Fault]]:
    """Returns rounds of one to three faults at once. Every role suffers every kind in turn."""
    chance = random.Random(seed)
    pairs = [(role, kind) for role in _ROLES for kind in _KINDS]
    order: list[tuple[str, str]] = []
    while len(order) < count:
        order += chance.sample(pairs, len(pairs))
    rounds: list[list[Fault]] = [[]]
    size = chance.randint(1, 3)
    for role, kind in order[:count]:
        if len(rounds[-1]) == size or role in (fault.role for fault in rounds[-1]):
            rounds.append([])
            size = chance.randint(1, 3)
        rounds[-1].append(Fault(role, kind, round(chance.uniform(0.5, _LONGEST_FAULT_S), 1)))
    return rounds


def suffer(cluster: Cluster, faults: list[Fault]) -> float:
    """Returns the seconds from the end of the last fault until training was seen to go on."""
    start = time.monotonic()
    for role, kind, _ in faults:
        if kind == "partition":
            cluster.cut_off(role)
        else:
            cluster[role].send(signal.SIGKILL if kind == "kill" else signal.SIGSTOP)
    for role, kind, seconds in sorted(faults, key=lambda fault: fault.seconds):
        time.sleep(max(0.0, start + seconds - time.monotonic()))
        if kind == "partition":
            cluster.reconnect(role)
        elif kind == "freeze":
            cluster[role].send(signal.SIGCONT)
        else:
            cluster[role].wait()
            _start(cluster, role)
    healed = time.monotonic()
    cluster.train_on(updates=2)
    return time.monotonic() - healed


def train_under(cluster: Cluster, rounds: list[list[Fault]], calm: Path) -> dict[str, Any]:
    start = time.monotonic()
    for role in _ROLES:
        _start(cluster, role)
    cluster.train_on(updates=1)
    recoveries_s = []
    for faults in rounds:
        recoveries_s.append(suffer(cluster, faults))
        named = ", ".join(f"{kind} {role} for {seconds} s" for role, kind, seconds in faults)
        steps = cluster.summary()["env_steps"]
        print(f"{steps:9,} steps: {named}; going on after {recoveries_s[-1]:.1f} s", flush=True)
    calm.touch()
    _wait_for_the_end(cluster)
    return {
        "rounds": rounds,
        "recoveries_s": recoveries_s,
        "statuses": {name: process.wait() for name, process in cluster.roles.items()},
        "wall_s": time.monotonic() - start,
        "summary": cluster.summary(),
        "flaws": flaws_in_records(cluster.directory),
    }


def _start(cluster: Cluster, role: str) -> None:
    binary, _, task = role.partition("-")
    own = {"learner": ["--resume"], "collector": [f"--task={task}"]}.get(binary, [])
    cluster.start(role, *own, *(["--linger=15"] if role in SCALED_OUT else []))


def _wait_for_the_end(cluster: Cluster) -> None:
    learner, steps = cluster["learner"], -1

    def has_moved() -> bool:
        return learner.status is not None or cluster.summary()["env_steps"] > steps

    while learner.status is None:
        steps = cluster.summary()["env_steps"]
        wait_for("the run to go on", has_moved, _HANG_S)


def _verdicts(preset: str, result: dict[str, Any]) -> list[list[str]]:
    summary, target = result["summary"], GOALS[preset].target
    score, statuses = summary["eval_return"], result["statuses"]
    checks = [
        (f"The final policy scores {target:g}", score, score is not None and score >= target),
        ("Every role exits with 0", sorted(statuses.values()), not any(statuses.values())),
        ("The records are sound", result["flaws"] or summary["steps"], not result["flaws"]),
    ]
    return [[preset, what, str(found), "yes" if met else "NO"] for what, found, met in checks]


def _run(preset: str, faults: int, seed: int, report: Report) -> dict[str, Any]:
    workload, rounds = _WORKLOADS[preset], planned(faults, seed)
    folder = report.folder / report.name / preset
    pacing = paced(workload.delay_s, until=str(calm := folder / "calm"))
    steps = max(GOALS[preset].steps, workload.steps_per_fault * faults)
    flags = (f"--gin_files={preset}.gin", f"--seed={seed}", f"--total_timesteps={steps}")
    with (
        namespaces.Host() as host,
        ForkServer(host) as fork_server,
        Cluster(
            fork_server,
            folder,
            (*_BINDINGS, *workload.bindings, *pacing),
            *flags,
            servers=SCALED_OUT,
        ) as cluster,
    ):
        result = train_under(cluster, rounds, calm)
    report.add(f"{preset}, seed {seed}", result)
    kinds = collections.Counter(fault.kind for each in rounds for fault in each)
    recoveries_s = sorted(result["recoveries_s"])
    print(
        f"{preset}: {dict(kinds)} in {len(rounds)} rounds and {result['wall_s']:.0f} s. Two more "
        f"updates took {recoveries_s[len(rounds) // 2]:.1f} s in the median, and "
        f"{recoveries_s[-1]:.1f} s at most."
    )
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", help=f"Any of {', '.join(_WORKLOADS)}; else all.")
    parser.add_argument("--seed", type=int, default=0, help="Seeds the faults and the training.")
    parser.add_argument("--faults", type=int, default=108, help="How many faults in each training.")
    arguments = parser.parse_args()
    if unknown := set(arguments.presets) - _WORKLOADS.keys():
        parser.error(f"there is no workload for {', '.join(unknown)}")
    if reason := namespaces.why_unavailable():
        parser.error(f"partitions cannot be made: {reason}")
    exit_on_sigterm()
    report, verdicts = Report("chaos"), []
    for preset in arguments.presets or _WORKLOADS:
        verdicts += _verdicts(preset, _run(preset, arguments.faults, arguments.seed, report))
    report.print_table(["Preset", "Check", "Found", "Met"], verdicts)
    report.print_footer()
    return int(any(row[-1] == "NO" for row in verdicts))


if __name__ == "__main__":
    sys.exit(main())
