"""What a sweep leaves for people: trials.csv, best.gin and sweep.png."""

import csv
import io
import json
from collections.abc import Sequence
from typing import Any

from distributed.reporting.comparison.curves import Searched, draw_comparison
from distributed.reporting.comparison.ranking import compare_runs, sweep_runs
from distributed.reporting.records.appending import text_cell
from distributed.reporting.terminal.progress_text import printable
from distributed.storage.atomic_files import write_atomically
from distributed.storage.sweep_directory import SweepDirectory, Trial


def best_trial(trials: Sequence[Trial]) -> Trial | None:
    finished = [trial for trial in trials if trial.fitness is not None]
    return max(finished, key=lambda trial: trial.fitness or 0.0, default=None)


def write_table(directory: SweepDirectory, names: Sequence[str], trials: Sequence[Trial]) -> None:
    """Writes one row for each trial and seed."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(
        [
            "trial",
            "seed",
            "state",
            "fitness",
            "trial_fitness",
            *map(_cell, names),
            "directory",
            "cause",
        ]
    )
    for trial in trials:
        values = [_cell(trial.settings[name]) for name in names]
        for run in trial.runs:
            folder = directory.run_directory(trial.number, run.seed).root.relative_to(
                directory.root
            )
            figures = trial.number, run.seed, run.state, run.fitness, trial.fitness
            writer.writerow([*figures, *values, folder, _cell(run.cause)])
    write_atomically(directory.table, text.getvalue())


def write_best(directory: SweepDirectory, trials: Sequence[Trial]) -> None:
    """Copies the whole config of the best trial so far, so that it repeats that trial."""
    best = best_trial(trials)
    if not best:
        if not any(trial.state in ("waiting", "running") for trial in trials):
            directory.best.unlink(missing_ok=True)  # Its trial has failed on a seed that was added.
        return
    configs = (directory.run_directory(best.number, run.seed).config for run in best.runs)
    if config := next((each for each in configs if each.exists()), None):
        write_atomically(directory.best, config.read_bytes())


def draw_sweep(directory: SweepDirectory, trials: Sequence[Trial]) -> None:
    runs = [(trial, run) for trial in trials for run in trial.runs]
    records = sweep_runs(directory, trials)
    searched = [
        Searched(
            name, [(t.settings[name], run.fitness) for t, run in runs if run.fitness is not None]
        )
        for name in trials[0].settings
    ]
    draw_comparison(compare_runs(records), directory.picture, "steps", searched)


def value_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _cell(value: Any) -> str:
    text = printable(value_text(value))
    return text_cell(text) if isinstance(value, str) else text
