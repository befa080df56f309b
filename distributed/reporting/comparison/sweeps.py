"""What people see of a sweep: its live table, trials.csv, best.gin and sweep.png."""

import collections
import contextlib
import csv
import io
import json
import statistics
import sys
import time
from collections.abc import Sequence
from typing import Any, Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from distributed.reporting.comparison.curves import Searched, draw_comparison
from distributed.reporting.comparison.ranking import compare_runs, sweep_runs
from distributed.reporting.comparison.results import one_line, short_names
from distributed.reporting.records.appending import text_cell
from distributed.reporting.terminal.progress import can_animate
from distributed.reporting.terminal.progress_text import duration, printable, score_text
from distributed.reporting.terminal.status import plain_console
from distributed.storage.atomic_files import write_atomically
from distributed.storage.sweep_directory import SweepDirectory, Trial, TrialRun

_COLORS = {"finished": "green", "failed": "red", "pruned": "yellow", "running": "cyan"}
_LINE_INTERVAL_S = 30.0
_OTHER_LINES = 4
_TRIALS_SORTED_PER_S = 1_000


class SweepDisplay:
    """Reads `trials` as the sweep changes them. `count` is how many there will be."""

    def __init__(
        self, directory: SweepDirectory, trials: list[Trial], count: int, *, quiet: bool
    ) -> None:
        self.directory, self._trials, self._count = directory, trials, count
        self._console = plain_console(stderr=True, quiet=quiet)
        is_live = not quiet and can_animate(sys.stderr)
        self._live = (
            Live(console=self._console, auto_refresh=False, transient=True) if is_live else None
        )
        self._summaries: dict[tuple[int, int, str], dict[str, Any]] = {}
        self._started = self._line_at = time.monotonic()

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(OSError):
            if self._live:
                self._live.stop()
                self._console.print(self._table(self._trials))
            else:
                self.note(self._totals())

    def note(self, text: str) -> None:
        with contextlib.suppress(OSError, UnicodeError):  # A reader that has left stops no sweep.
            self._console.print(Text(printable(text)), soft_wrap=True)

    def run_ended(self, trial: Trial, run: TrialRun) -> None:
        if run.state != "failed" and (self._live or run.state == "waiting"):
            return
        settings = ", ".join(f"{name} = {value_text(x)}" for name, x in trial.settings.items())
        fitness = "" if run.fitness is None else f", with a fitness of {score_text(run.fitness)}"
        cause = "".join(f" {line}" for line in run.cause.splitlines()[-1:])
        described = f" ({one_line(settings)})" if settings else ""
        self.note(f"Trial {trial.number}{described}, seed {run.seed}: {run.state}{fitness}.{cause}")

    def refresh(self) -> None:
        if self._live:
            if time.monotonic() - self._line_at < len(self._trials) / _TRIALS_SORTED_PER_S:
                return
            self._line_at = time.monotonic()
            with contextlib.suppress(OSError):
                self._live.update(self._table(self._fitting()), refresh=True)
        elif time.monotonic() - self._line_at > _LINE_INTERVAL_S:
            self._line_at = time.monotonic()
            self.note(self._totals())

    def _fitting(self) -> list[Trial]:
        """Returns the running trials, and as many of the best others as the screen has room for."""

        def importance(trial: Trial) -> tuple[bool, bool, float]:
            return trial.state != "running", trial.fitness is None, -(trial.fitness or trial.number)

        shown = sorted(self._trials, key=importance)[: max(1, self._console.height - _OTHER_LINES)]
        return sorted(shown, key=lambda trial: trial.number)

    def _table(self, trials: list[Trial]) -> RenderableType:
        names = list(trials[0].settings) if trials else []
        best = best_trial(self._trials)
        table = Table(box=None, pad_edge=False)
        table.add_column("Trial", justify="right", min_width=5)
        for heading in short_names(names):
            table.add_column(one_line(heading), no_wrap=True, max_width=24)
        table.add_column("State", min_width=8)
        table.add_column("Progress", width=10)
        for heading in ("Seeds", "Return", "Fitness"):
            table.add_column(heading, justify="right", min_width=len(heading), no_wrap=True)
        for trial in trials:
            color = _COLORS.get(trial.state, "none")
            (fraction, train_return) = self._progress(trial)
            table.add_row(
                str(trial.number),
                *(one_line(value_text(trial.settings[name])) for name in names),
                Text(trial.state, style=color),
                ProgressBar(1.0, fraction, complete_style=color, finished_style=color),
                f"{sum(run.state == 'finished' for run in trial.runs)}/{len(trial.runs)}",
                "-" if train_return is None else score_text(train_return),
                "-" if trial.fitness is None else score_text(trial.fitness),
                style="bold" if trial is best else None,
            )
        return Group(table, Text(self._totals(), style="dim"))

    def _progress(self, trial: Trial) -> tuple[float, float | None]:
        """Returns the share of its steps that are done, and its seeds' mean training return."""
        summaries = [self._summary(trial, run) for run in trial.runs]
        shares = [
            1.0 if run.state == "finished" else s.get("env_steps", 0) / s.get("total_timesteps", 1)
            for run, s in zip(trial.runs, summaries, strict=True)
        ]
        returns = [s["train_return"] for s in summaries if s.get("train_return") is not None]
        return min(1.0, statistics.fmean(shares)), statistics.fmean(returns) if returns else None

    def _summary(self, trial: Trial, run: TrialRun) -> dict[str, Any]:
        """Returns a run's summary, which is read again only while it runs."""
        key = trial.number, run.seed, run.state
        if run.state == "running" or key not in self._summaries:
            self._summaries[key] = self.directory.run_directory(*key[:2]).read_summary()
        return self._summaries[key]

    def _totals(self) -> str:
        states = collections.Counter(trial.state for trial in self._trials)
        ended = sum(states[state] for state in ("finished", "pruned", "failed"))
        phrases = [f"{ended}/{max(self._count, len(self._trials))} trials done"]
        phrases += [
            f"{states[state]} {state}" for state in ("running", "pruned", "failed") if states[state]
        ]
        if (best := best_trial(self._trials)) and best.fitness is not None:
            phrases.append(f"best {score_text(best.fitness)} (trial {best.number})")
        return " | ".join([*phrases, duration(time.monotonic() - self._started)])


def best_trial(trials: Sequence[Trial]) -> Trial | None:
    finished = [trial for trial in trials if trial.fitness is not None]
    return max(finished, key=lambda trial: trial.fitness or 0.0, default=None)


def write_table(directory: SweepDirectory, names: Sequence[str], trials: Sequence[Trial]) -> None:
    """Writes one row for each trial and seed."""
    text = io.StringIO()
    writer = csv.writer(text)
    leading = "trial", "seed", "state", "fitness", "trial_fitness"
    writer.writerow([*leading, *map(_cell, names), "directory", "cause"])
    for trial in trials:
        values = [_cell(trial.settings[name]) for name in names]
        for run in trial.runs:
            root = directory.run_directory(trial.number, run.seed).root
            figures = trial.number, run.seed, run.state, run.fitness, trial.fitness
            writer.writerow([*figures, *values, root.relative_to(directory.root), _cell(run.cause)])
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
