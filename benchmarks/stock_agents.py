"""Measures TF-Agents' PPO through Rollcast, beside Rollcast's PPO and TF-Agents' own pipeline."""

import argparse
import dataclasses
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.processes import RunError, exit_on_sigterm, run_to_end
from benchmarks.rates import measure_rollcast
from benchmarks.report import Report
from benchmarks.window import Window
from benchmarks.workload import gin_file
from distributed.process.resources import usable_cores

_TARGET_RATIO = 3
_UPDATE_STEPS = 2048
_SLACK_S = 600
_OURS, _THROUGH_US = "Rollcast's PPO", "PPOClipAgent through Rollcast"


def _measure_stock_pipeline(window: Window, threads: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="rollcast-stock-") as folder:
        log, answer = Path(folder, "log"), Path(folder, "result.json")
        job = {"window": dataclasses.asdict(window), "threads": threads, "answer": str(answer)}
        command = [sys.executable, "-m", "benchmarks.stock_pipeline", json.dumps(job)]
        run_to_end("TF-Agents' own pipeline", command, log, window.seconds + _SLACK_S)
        return json.loads(answer.read_text())


def _measure_all(report: Report, seconds: float) -> None:
    def add(name: str, result: dict[str, Any]) -> None:
        print(f"  {name}: {result['steps_per_s']:,.0f} steps/s", flush=True)
        report.add(name, result)

    # Rollcast's warm-up also uses up what was collected while its learner was starting.
    window = Window(10 * _UPDATE_STEPS, seconds, _UPDATE_STEPS)
    add(_OURS, measure_rollcast(gin_file("cartpole"), window))
    add(_THROUGH_US, measure_rollcast(gin_file("cartpole_stock"), window))
    window = dataclasses.replace(window, warmup_steps=2 * _UPDATE_STEPS)
    for threads in sorted({1, usable_cores()}):
        name = f"PPOClipAgent under Actor and PPOLearner, threads={threads}"
        add(name, _measure_stock_pipeline(window, threads))


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark stock_agents", description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="the window of each run")
    seconds = parser.parse_args().seconds
    if not seconds > 0:
        parser.error("--seconds must be above 0")

    exit_on_sigterm()
    report = Report("stock_agents")
    try:
        _measure_all(report, seconds)
    except RunError as error:
        sys.exit(str(error))
    rates = {name: result["steps_per_s"] for name, result in report.results.items()}
    baseline = max(rate for name, rate in rates.items() if name not in (_OURS, _THROUGH_US))
    report.print_table(
        ["CartPole", "Steps/s", "Ratio to TF-Agents' own pipeline"],
        [[name, f"{rate:,.0f}", f"{rate / baseline:.1f}x"] for name, rate in rates.items()],
    )
    is_met = rates[_THROUGH_US] >= _TARGET_RATIO * baseline
    print(f"{_THROUGH_US}, at least {_TARGET_RATIO}x: {'met' if is_met else 'MISSED'}")
    report.print_footer()


if __name__ == "__main__":
    main()
