"""Measures the speed workloads with a learner on a current TensorFlow, in turns with 2.15."""

import argparse
import dataclasses
import os
import statistics
import sys

from benchmarks.processes import ROOT, exit_on_sigterm
from benchmarks.rates import measure_rollcast
from benchmarks.report import Report
from benchmarks.workload import WORKLOADS, gin_file
from distributed.process.installation import SERVER_PYTHON

_PYTHONS = {"2.15": sys.executable, "current": str(ROOT / ".venv-learner" / "bin" / "python")}
# Mario's emulators are not in the learner's lock.
_USUAL = ["cartpole", "cartpole_recurrent", "sac", "dqn"]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark tensorflows", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"default: {' '.join(_USUAL)}")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=6.0, help="of each measurement")
    options = parser.parse_args()
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"there is no workload {unknown.pop()}; choose from {', '.join(WORKLOADS)}")

    exit_on_sigterm()
    os.environ[SERVER_PYTHON] = sys.executable
    report = Report("tensorflows")
    rows = []
    for name in options.workloads or _USUAL:
        window = dataclasses.replace(WORKLOADS[name].window, seconds=options.seconds)
        rates: dict[str, list[float]] = {version: [] for version in _PYTHONS}
        for version in [*_PYTHONS] * options.repeats:
            found = measure_rollcast(gin_file(name), window, python=_PYTHONS[version])
            rates[version].append(found["steps_per_s"])
        report.add(name, rates)
        old, current = map(statistics.median, rates.values())
        rows.append([name, f"{old:,.0f}", f"{current:,.0f}", f"{current / old:.2f}"])
    report.print_table(["Workload", "TensorFlow 2.15", "Current", "Ratio"], rows)
    report.print_footer()


if __name__ == "__main__":
    main()
