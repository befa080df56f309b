"""Draws curves.png: return, losses and throughput over the steps of a run."""

import collections
import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from distributed.reporting.metrics_table import FILE_NAME, read_rows
from distributed.reporting.plot_style import (
    BLUE,
    GREEN,
    INK,
    MUTED,
    ORANGE,
    PURPLE,
    style_axes,
    write_png,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Series = list[tuple[float, float]]

_MOST_LOSSES = 4
_MOST_POINTS = 2000
_MOST_SMOOTH_POINTS = 100
_MOST_MARKERS = 40


def draw_curves(root_dir: Path, title: str) -> None:
    """Writes curves.png from metrics.csv, with whatever that holds."""
    from matplotlib.figure import Figure

    series = _read_series(root_dir / FILE_NAME)
    losses = [name for name in series if name.startswith("loss/")][:_MOST_LOSSES] or ["loss/"]
    last_step = max((points[-1][0] for points in series.values()), default=0)

    # A fixed layout, because an automatic one draws the figure twice.
    figure = Figure(figsize=(12, 7), dpi=100)
    figure.text(0.07, 0.945, title, size=16, weight="bold", color=INK, parse_math=False)
    figure.text(0.52, 0.02, "Environment steps", color=MUTED, ha="center")
    margins = {"left": 0.07, "right": 0.97, "wspace": 0.28}
    top = figure.add_gridspec(1, 3, top=0.87, bottom=0.44, **margins)
    bottom = figure.add_gridspec(1, len(losses), top=0.33, bottom=0.09, **margins)

    returns = figure.add_subplot(top[:2])
    _plot(returns, series["train/return"], BLUE, "Training")
    _plot(returns, series["eval/return"], ORANGE, "Evaluation")
    if returns.lines:
        returns.legend(
            loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0
        )
    style_axes(returns, "Return", last_step)

    speed = figure.add_subplot(top[2])
    _plot(speed, series["speed/steps_per_s"], GREEN)
    speed.set_ylim(0, 1.1 * max((rate for _, rate in series["speed/steps_per_s"]), default=0) or 1)
    style_axes(speed, "Steps per second", last_step)

    for index, name in enumerate(losses):
        axes = figure.add_subplot(bottom[index])
        _plot(axes, series[name], PURPLE)
        style_axes(axes, f"{name.removeprefix('loss/')} loss".strip().capitalize(), last_step)

    write_png(figure, root_dir / "curves.png")


def _read_series(path: Path) -> collections.defaultdict[str, _Series]:
    series = collections.defaultdict(list)
    for row in read_rows(path):
        for name, value in row.items():
            drawn = name.startswith(("loss/", "train/return", "eval/return", "speed/"))
            if drawn and math.isfinite(value):
                series[name].append((row["env_steps"], value))
    return series


def _plot(axes: "Axes", series: _Series, color: str, label: str | None = None) -> None:
    if not series:
        return
    points = np.array(series)
    if len(points) > 2 * _MOST_SMOOTH_POINTS:
        axes.plot(*_averaged(points, _MOST_POINTS).T, color=color, linewidth=0.7, alpha=0.25)
        points = _averaged(points, _MOST_SMOOTH_POINTS)
    marker = "o" if len(points) <= _MOST_MARKERS else ""
    axes.plot(*points.T, color=color, label=label, linewidth=1.5, marker=marker, markersize=4)


def _averaged(points: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    """Returns the means of at most `count` runs of neighbouring points."""
    starts = np.linspace(0, len(points), min(count, len(points)), endpoint=False).astype(int)
    return np.add.reduceat(points, starts) / np.diff(starts, append=len(points))[:, None]
