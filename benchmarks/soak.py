"""Trains PPO and SAC side by side for a long time, and checks that no role's memory grows."""

import argparse
import collections
import contextlib
import re
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from benchmarks.pacing import paced
from benchmarks.processes import RunError, exit_on_sigterm, rollcast, running
from benchmarks.report import Report
from distributed.storage.directory import RunDirectory

_MOST_GROWTH = 0.05
_LARGEST_COLLECTOR_MB = 700
_SAMPLE_S = 2.0
_WINDOW = 0.02
"""The share of the run whose median is taken, so that one export or video does not count."""

WORKLOADS = {
    "ppo": [
        "Env.id = 'CartPole-v1'",
        "PPO.n_steps = 512",
        "PPO.n_epochs = 4",
        "Evaluation.freq = 25_000",
        *paced(0.0005),
    ],
    "sac": [
        "Run.algorithm = 'sac'",
        "Env.id = 'Pendulum-v1'",
        "Policy.net_arch = [64, 64]",
        "SAC.batch_size = 128",
        "SAC.buffer_size = 5_000",
        "Evaluation.freq = 2_500",
        "Run.save_freq = 10_000",
        *paced(0.006),
    ],
}


class Sample(NamedTuple):
    """`own_mb` leaves out mapped files, whose pages the kernel may drop and so hide a leak."""

    share_of_run: float
    resident_mb: float
    own_mb: float


Samples = dict[tuple[str, int], list[Sample]]
"""By role and process id."""


def soak(names: list[str], seconds: float, folder: Path) -> dict[str, Samples]:
    samples: dict[str, Samples] = {name: collections.defaultdict(list) for name in names}
    folder.mkdir(parents=True)
    with contextlib.ExitStack() as stack:
        trains = {
            name: stack.enter_context(running(_train(name, folder), folder / f"{name}.log"))
            for name in names
        }
        start = time.monotonic()
        while (share := (time.monotonic() - start) / seconds) < 1:
            for name, train in trains.items():
                if train.poll() is not None:
                    raise RunError(f"{name} ended early", folder / f"{name}.log")
                for role, megabytes in _resident(psutil.Process(train.pid)).items():
                    samples[name][role].append(Sample(share, *megabytes))
            time.sleep(_SAMPLE_S)
    return samples


def with_fitness(role: str, samples: list[Sample]) -> dict[str, Any]:
    """A process that did not live from a tenth of the run to its end fails."""
    early = [each for each in samples if 0.1 - _WINDOW <= each.share_of_run <= 0.1]
    late = [each for each in samples if each.share_of_run >= 1 - _WINDOW]
    peak_mb = max(each.resident_mb for each in samples)
    if not (early and late):
        return {"peak_mb": peak_mb, "met": False}
    first, last = (Sample(*np.median(window, axis=0).tolist()) for window in (early, late))
    early_mb, late_mb = first.resident_mb, last.resident_mb
    growth = max(late_mb - early_mb, last.own_mb - first.own_mb) / early_mb
    too_large = role.startswith("collector") and peak_mb >= _LARGEST_COLLECTOR_MB
    met = growth <= _MOST_GROWTH and not too_large
    return {
        "early_mb": early_mb,
        "late_mb": late_mb,
        "growth": growth,
        "peak_mb": peak_mb,
        "met": met,
    }


def _train(name: str, folder: Path) -> list[str]:
    bindings = [*WORKLOADS[name], "Run.total_timesteps = 1_000_000_000", "Run.log_freq = 2_000"]
    flags = [f"--gin_bindings={binding}" for binding in bindings]
    return rollcast("train", f"--root_dir={folder / name}", *flags)


def _resident(train: psutil.Process) -> dict[tuple[str, int], tuple[float, float]]:
    """Measures `train`, and the roles, which are the children of its one lasting child."""
    found = {}
    with contextlib.suppress(psutil.Error):
        roles = [role for child in train.children() for role in child.children()]
        for process in (train, *roles):
            command = " ".join(process.cmdline())
            if match := re.search(r"distributed\.binaries\.(\w+)(?: --task=(\d+))?", command):
                name = "-".join(filter(None, match.groups()))
                memory = process.memory_info()
                found[name, process.pid] = memory.rss / 1e6, (memory.rss - memory.shared) / 1e6
    return found


def _row(workload: str, role: str, result: dict[str, Any]) -> list[str]:
    forms = {"early_mb": "{:.0f}", "late_mb": "{:.0f}", "growth": "{:+.1%}", "peak_mb": "{:.0f}"}
    figures = [form.format(result[key]) if key in result else "-" for key, form in forms.items()]
    return [workload, role, *figures, "yes" if result["met"] else "NO"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="ppo or sac; by default both.")
    parser.add_argument("--minutes", type=float, default=30, help="How long to train.")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    exit_on_sigterm()
    report = Report("soak")
    folder = report.folder / report.name
    rows = []
    names = arguments.names or list(WORKLOADS)
    for name, samples in soak(names, 60 * arguments.minutes, folder).items():
        summary = RunDirectory(folder / name).read_summary()
        roles = []
        for (role, _), each in sorted(samples.items()):
            result = with_fitness(role, each)
            roles.append({"role": role, **result, "samples": each})
            rows.append(_row(name, role, result))
        report.add(name, {"minutes": arguments.minutes, "summary": summary, "roles": roles})
        print(f"{name}: {summary['env_steps']:,} steps and {summary['updates']:,} updates.")
    report.print_table(
        ["Run", "Role", "MB at a tenth", "At the end", "Growth", "Peak", "Met"], rows
    )
    report.print_footer()
    return int(any(row[-1] == "NO" for row in rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RunError as error:
        sys.exit(f"Error: {error}")
