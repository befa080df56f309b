"""Draws the curves of a comparison, and for a sweep how each searched setting fared."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from distributed.reporting.comparison import results
from distributed.reporting.comparison.intervals import bootstrap_interval, iqm
from distributed.reporting.plots.style import (
    BLUE,
    GREEN,
    INK,
    MUTED,
    ORANGE,
    PURPLE,
    run_title,
    style_axes,
    write_png,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

By = Literal["steps", "time"]

_COLORS = (BLUE, ORANGE, GREEN, PURPLE, "#db2777", "#0891b2", "#a16207", "#4b5563")
_POINTS = 120
_PANELS_IN_A_ROW = 3
_LONGEST_LABEL, _LONGEST_TICK = 130, 18
_LOG_SCALE_RATIO = 20


class Searched(NamedTuple):
    """A searched setting, and the fitness of each finished run beside its value."""

    name: str
    points: list[tuple[Any, float]]


def draw_comparison(
    comparison: results.Comparison, path: Path, by: By = "steps", searched: Sequence[Searched] = ()
) -> None:
    from matplotlib.figure import Figure

    drawn = [pair for pair in zip(comparison.groups, comparison.records, strict=True) if pair[1]]
    rows = math.ceil(len(searched) / _PANELS_IN_A_ROW)
    heights = [5.4 + 0.2 * len(drawn[: len(_COLORS)]), *[2.8] * rows]
    figure = Figure(figsize=(12, sum(heights)), dpi=100)
    figure.set_layout_engine("constrained", w_pad=0.25, h_pad=0.15)
    grid = figure.add_gridspec(
        1 + rows, min(len(searched), _PANELS_IN_A_ROW) or 1, height_ratios=heights
    )
    title = _title([runs[0].settings for _, runs in drawn])
    figure.suptitle(title, x=0.02, ha="left", size=16, weight="bold", color=INK, parse_math=False)
    _draw_curves(figure.add_subplot(grid[0, :]), drawn, comparison, by)
    for index, each in enumerate(searched):
        row, column = divmod(index, _PANELS_IN_A_ROW)
        _draw_searched(figure.add_subplot(grid[1 + row, column]), each)
    write_png(figure, path)


def _title(settings: Sequence[Mapping[str, Any]]) -> str:
    names = "Run.algorithm", "Env.id", "Env.executable", "Env.kwargs"
    titles = list(dict.fromkeys(run_title(*map(each.get, names)) for each in settings))
    return _shortened(", ".join(titles), 90)


def _draw_curves(
    axes: "Axes",
    drawn: Sequence[tuple[results.Group, list[results.RunRecord]]],
    comparison: results.Comparison,
    by: By,
) -> None:
    target = comparison.target
    column = ("steps", "time").index(by)
    last = 0.0
    for (group, runs), color in zip(drawn, _COLORS, strict=False):
        # Only where every run has values, or the mean would jump as one of them ends.
        start, end = max(r.curve[0, column] for r in runs), min(r.curve[-1, column] for r in runs)
        xs = np.linspace(min(start, end), end, _POINTS)
        values = np.stack([np.interp(xs, r.curve[:, column], r.curve[:, 2]) for r in runs], axis=1)
        marker = "o" if start >= end else ""
        axes.plot(xs, iqm(values), color=color, lw=1.8, marker=marker, label=_label(group, runs))
        if len(runs) > 1:
            axes.fill_between(xs, *bootstrap_interval(values), color=color, alpha=0.13, lw=0)
        last = max(last, end)
    more = f", for the best {len(_COLORS)} of {len(drawn)} settings" * (len(drawn) > len(_COLORS))
    metric = _shortened(comparison.metric, _LONGEST_TICK)
    style_axes(
        axes, f"Training {metric}: interquartile mean and 95% interval over seeds{more}", last
    )
    axes.set_xlabel("Environment steps" if by == "steps" else "Seconds", color=MUTED)
    if drawn:
        legend = axes.legend(loc="upper left", bbox_to_anchor=(0, -0.12), frameon=False, fontsize=9)
        for text in legend.get_texts():
            text.set_parse_math(False)
        if target is not None:
            axes.axhline(target, color=MUTED, lw=0.8, linestyle=":")
            axes.annotate(
                f"Target: {target:g}",
                (0, target),
                (3, 3),
                textcoords="offset points",
                color=MUTED,
                size=9,
            )


def _label(group: results.Group, runs: Sequence[results.RunRecord]) -> str:
    pairs = zip(results.short_names(list(group.settings)), group.settings.values(), strict=True)
    settings = _shortened(", ".join(f"{name} = {value}" for name, value in pairs), _LONGEST_LABEL)
    place = f"{group.rank}." if group.rank else "No score:"
    return f"{place} {settings or 'All runs'} ({len(runs)} run{'s' * (len(runs) > 1)})"


def _draw_searched(axes: "Axes", searched: Searched) -> None:
    values = [value for value, _ in searched.points]
    labels = list(dict.fromkeys(map(repr, values)))
    is_numeric = all(type(value) in (int, float) for value in values)
    if is_numeric:
        labels.sort(key=float)
    is_continuous = is_numeric and len(labels) > len(_COLORS)
    xs = values if is_continuous else [labels.index(repr(value)) for value in values]
    if values:
        axes.plot(xs, [fitness for _, fitness in searched.points], "o", color=BLUE, alpha=0.55)
    style_axes(axes, f"Fitness by {_shortened(searched.name, 36)}")
    if not is_continuous:
        ticks = [_shortened(label, _LONGEST_TICK) for label in labels]
        axes.set_xticks(range(len(labels)), ticks, parse_math=False)
        axes.set_xlim(-0.5, max(1, len(labels)) - 0.5)
    elif min(values) > 0 and max(values) > _LOG_SCALE_RATIO * min(values):
        axes.set_xscale("log")


def _shortened(text: str, most: int) -> str:
    text = results.one_line(text)
    return text if len(text) <= most else text[: most - 1] + "…"
