"""The table that `compare` prints, and the notes below it."""

import shutil
import textwrap
from collections.abc import Sequence

from rich.table import Table

from distributed.reporting.comparison import LEAST_SEEDS, Comparison, Group
from distributed.reporting.plot_style import abbreviated
from distributed.reporting.progress_text import duration, printable, score_text
from distributed.reporting.status import plain_lines


def comparison_text(comparison: Comparison) -> str:
    """It fits the terminal's width; anywhere else, each group has one line."""
    groups, target = comparison.groups, comparison.target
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
    runs, steps, seconds = len(group.scores), group.steps_to_target, group.seconds_to_target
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
    notes = [
        "IQM is the interquartile mean of the final evaluation returns. Steps and time are the "
        "median until the training return first reached the target."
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
