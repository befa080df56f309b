"""Shows a sweep: one live table of its trials on a terminal, and plain lines anywhere else."""

import collections
import contextlib
import statistics
import sys
import time
from typing import Any, Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from distributed.reporting.comparison.results import one_line, short_names
from distributed.reporting.comparison.sweep_files import best_trial, value_text
from distributed.reporting.terminal.progress import can_animate
from distributed.reporting.terminal.progress_text import duration, printable, score_text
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
        self._console = Console(
            stderr=True,
            quiet=quiet,
            force_jupyter=False,
            markup=False,
            emoji=False,
            highlight=False,
        )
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
        names, best = list(trials[0].settings) if trials else [], best_trial(self._trials)
        table = Table(box=None, pad_edge=False)
        table.add_column("Trial", justify="right", min_width=5)
        for heading in short_names(names):
            table.add_column(one_line(heading), no_wrap=True, max_width=24)
        table.add_column("State", min_width=8)
        table.add_column("Progress", width=10)
        for heading in ("Seeds", "Return", "Fitness"):
            table.add_column(heading, justify="right", min_width=len(heading), no_wrap=True)
        for trial in trials:
            color, (fraction, train_return) = (
                _COLORS.get(trial.state, "none"),
                self._progress(trial),
            )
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
        """Only that of a running run is read again."""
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
