"""The runs and groups of a comparison, and the table that `compare` prints."""

import dataclasses
import math
import shutil
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.table import Table

from distributed.config import formats
from distributed.config.errors import SettingsError
from distributed.config.gin.parser import Binding, read_file
from distributed.reporting.comparison.intervals import Numbers
from distributed.reporting.plots.style import abbreviated
from distributed.reporting.records.metrics_table import FILE_NAME, read_rows
from distributed.reporting.records.monitor import reported_name
from distributed.reporting.terminal.progress_text import duration, printable, score_text
from distributed.reporting.terminal.status import plain_lines
from distributed.storage.changes import read_changes
from distributed.storage.directory import RunDirectory

LEAST_SEEDS = 3
"""With fewer, an interval says nothing."""


class RunRecord(NamedTuple):
    """What is compared of one run.

    Attributes:
        score: The final policy's, if it has finished.
        curve: Rows of steps, seconds and the training episodes' mean `metric`.
    """

    root: Path
    settings: dict[str, Any]
    state: str
    score: float | None
    curve: Numbers

    @classmethod
    def read(cls, directory: RunDirectory) -> "RunRecord":
        origin = directory.described().get("init_from")
        if not directory.config.is_file():
            raise SettingsError(f"The run in {directory.root} is damaged: it has no config.gin.")
        statements = read_file(str(directory.config), is_stored=True)
        summary = directory.read_summary()
        state = directory.outcome() or "unfinished"
        if summary:
            formats.SUMMARY.version_of(summary, directory.summary)
        settings = {
            f"{b.selector}.{b.field}": b.value for b in statements if isinstance(b, Binding)
        }
        changes = [tuple(change) for change in read_changes(directory.changes)]
        column = f"train/{reported_name(_metric_in(settings))}"
        rows = [
            (row["env_steps"], row.get("time_s", 0.0), row[column])
            for row in read_rows(directory.root / FILE_NAME, only=[column])
            if math.isfinite(row.get(column, math.nan))
        ]
        return cls(
            directory.root,
            settings | {"init_from": origin, "changes": changes or None},
            state,
            summary.get("eval_return") if state == "finished" else None,
            np.array(rows, np.float64).reshape(-1, 3),
        )

    @property
    def metric(self) -> str:
        return _metric_in(self.settings)

    def first_at(self, target: float) -> tuple[float, float]:
        """Returns the steps and seconds at which the curve reached it, or infinities."""
        reached = self.curve[self.curve[:, 2] >= target]
        return (reached[0, 0], reached[0, 1]) if len(reached) else (math.inf, math.inf)


def _metric_in(settings: Mapping[str, Any]) -> str:
    return str(settings.get("Evaluation.metric") or "return")


@dataclasses.dataclass(frozen=True)
class Group:
    """The runs of one setting. The fields are those of `compare --json`.

    Attributes:
        rank: From 1 within its `scoring`, by its share of `lost_seeds` and then by `iqm`; None
            without a score.
        scoring: From 1. Groups with the same number were scored in the same environment.
        settings: Those that differ between the groups, as gin text.
        runs: The directories of the runs that are counted.
        seeds: How many different seeds they have.
        lost_seeds: How many more have failed or been pruned.
        scores: Their final evaluation returns.
        left_out: How many others are unfinished, pruned or failed, by state.
        iqm: The interquartile mean of the scores.
        interval: Its 95% bootstrap interval, if there are two scores or more.
        reached: How many of the runs reached the target.
        steps_to_target: The median over the runs; None unless most reached it.
        seconds_to_target: Likewise.
        not_told_from: The ranks of the groups that these seeds cannot tell this one from: for
            the best any, and for another the best and those within ten ranks.
    """

    rank: int | None
    scoring: int
    settings: dict[str, str]
    runs: list[str]
    seeds: int
    lost_seeds: int
    scores: list[float]
    left_out: dict[str, int]
    iqm: float | None
    interval: tuple[float, float] | None
    reached: int
    steps_to_target: float | None
    seconds_to_target: float | None
    not_told_from: list[int]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The groups, best first. Printing it shows the table.

    Attributes:
        groups: One for each setting.
        target: The training return that steps and time are counted to.
        records: The runs of each group that have curves to draw.
    """

    groups: list[Group]
    target: float | None
    records: list[list[RunRecord]] = dataclasses.field(repr=False)

    @property
    def metric(self) -> str:
        """What the runs' scores and curves are of."""
        metrics = dict.fromkeys(run.metric for runs in self.records for run in runs)
        return one_line(" or ".join(metrics)) or "return"

    def to_json(self) -> dict[str, Any]:
        groups = [dataclasses.asdict(group) for group in self.groups]
        return formats.COMPARISON.stamped({"target": self.target, "groups": groups})

    def __str__(self) -> str:
        return comparison_text(self)


def comparison_text(comparison: Comparison) -> str:
    """Returns the table, as wide as the terminal, or elsewhere with one line for a group."""
    groups = comparison.groups
    target = comparison.target
    names = list(dict.fromkeys(name for group in groups for name in group.settings))
    goal = "target" if target is None else f"{target:g}"
    table = Table(box=None, pad_edge=False)
    table.add_column("Rank", justify="right", no_wrap=True)
    for heading in short_names(names):
        table.add_column(one_line(heading), overflow="fold")
    for heading in ("Seeds", "IQM", "95% interval", f"Steps to {goal}", "Time"):
        table.add_column(heading, justify="right", no_wrap=True)
    for group in groups:
        values = (one_line(group.settings.get(name, "-")) for name in names)
        table.add_row(_rank(group, comparison), *values, *_figures(group))
    width = shutil.get_terminal_size((10_000, 0)).columns
    notes = [textwrap.fill(note, min(width, 100)) for note in _notes(comparison)]
    return "\n".join([*plain_lines(table, width), "", *notes])


def short_names(names: Sequence[str]) -> list[str]:
    """Leaves out the section where the rest says enough."""
    fields = [name.rpartition(".")[2] for name in names]
    return [
        field if fields.count(field) == 1 and field not in ("id", "kwargs", "enabled") else name
        for name, field in zip(names, fields, strict=True)
    ]


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def _rank(group: Group, comparison: Comparison, offset: int = 0) -> str:
    """Starts with the number of the group's scoring, where there are several."""
    if not group.rank:
        return "-"
    has_several = comparison.groups[-1].scoring > 1
    return f"{group.scoring}." * has_several + str(group.rank + offset)


def _figures(group: Group) -> list[str]:
    runs = len(group.scores)
    steps = group.steps_to_target
    seconds = group.seconds_to_target
    tried = group.seeds + group.lost_seeds
    share = f" ({group.reached}/{runs})" if 0 < group.reached < runs else ""
    return [
        f"{group.seeds} of {tried}" if tried > group.seeds else str(group.seeds),
        "-" if group.iqm is None else score_text(group.iqm),
        " to ".join(map(score_text, group.interval)) if group.interval else "-",
        ("-" if steps is None else abbreviated(float(f"{steps:.3g}"))) + share,
        "-" if seconds is None else duration(seconds),
    ]


def _notes(comparison: Comparison) -> list[str]:
    ranked = [group for group in comparison.groups if group.rank]
    metric = comparison.metric
    scores = "returns" if metric == "return" else f"means of {metric}"
    notes = [
        f"IQM is the interquartile mean of the final evaluation {scores}. Steps and time are the "
        f"median until the training {metric} first reached the target."
    ]
    # Neighbours only, or the pairs of a large sweep would fill the page.
    pairs = [
        f"{_rank(group, comparison)} from {_rank(group, comparison, 1)}"
        for group in ranked
        if group.rank and group.rank + 1 in group.not_told_from
    ]
    if len(ranked) > 1 and max(group.seeds for group in ranked) < LEAST_SEEDS:
        notes.append(
            f"There are too few seeds to tell any two settings apart. That takes {LEAST_SEEDS} "
            "of each at least."
        )
    elif pairs:
        notes.append(f"There are too few seeds to tell rank {', '.join(pairs)}.")
    if any(group.lost_seeds for group in ranked):
        notes.append(
            "A setting with failed or pruned seeds ranks below those with a smaller share of them. "
            "Its figures are those of the seeds that finished."
        )
    if repeats := sum(len(group.scores) - group.seeds for group in ranked):
        notes.append(f"{repeats} run(s) repeat a seed, so they are not independent of the others.")
    if comparison.groups[-1].scoring > 1:
        notes.append(
            "The runs were scored in different environments, so each has a ranking of its own: "
            "2.1 is the best in the second."
        )
    states = sorted({state for group in comparison.groups for state in group.left_out})
    counts = [f"{sum(g.left_out.get(s, 0) for g in comparison.groups)} {s}" for s in states]
    if counts:
        notes.append(f"Runs without a final score: {', '.join(counts)}.")
    return notes
