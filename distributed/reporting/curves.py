"""Draws curves.png: return, losses and throughput over the steps of a run."""

import collections
import io
import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from distributed.reporting.metrics_table import FILE_NAME, read_rows
from distributed.run.storage.atomic_files import write_atomically

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Series = list[tuple[float, float]]

_BLUE, _ORANGE, _PURPLE, _GREEN = "#2563eb", "#ea580c", "#7c3aed", "#059669"
_INK, _MUTED, _GRID = "#111827", "#6b7280", "#e5e7eb"
_MOST_LOSSES = 4
_MOST_POINTS = 2000
_MOST_SMOOTH_POINTS = 100
_MOST_MARKERS = 40


def draw_curves(root_dir: Path, title: str) -> None:
    """Writes curves.png from metrics.csv, with whatever that holds."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    series = _read_series(root_dir / FILE_NAME)
    losses = [name for name in series if name.startswith("loss/")][:_MOST_LOSSES] or ["loss/"]
    last_step = max((points[-1][0] for points in series.values()), default=0)

    # A fixed layout, because an automatic one draws the figure twice.
    figure = Figure(figsize=(12, 7), dpi=100)
    figure.text(0.07, 0.945, title, size=16, weight="bold", color=_INK, parse_math=False)
    figure.text(0.52, 0.02, "Environment steps", color=_MUTED, ha="center")
    margins = {"left": 0.07, "right": 0.97, "wspace": 0.28}
    top = figure.add_gridspec(1, 3, top=0.87, bottom=0.44, **margins)
    bottom = figure.add_gridspec(1, len(losses), top=0.33, bottom=0.09, **margins)

    returns = figure.add_subplot(top[:2])
    _plot(returns, series["train/return"], _BLUE, "Training")
    _plot(returns, series["eval/return"], _ORANGE, "Evaluation")
    if returns.lines:
        returns.legend(
            loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0
        )
    _style(returns, "Return", last_step)

    speed = figure.add_subplot(top[2])
    _plot(speed, series["speed/steps_per_s"], _GREEN)
    speed.set_ylim(0, 1.1 * max((rate for _, rate in series["speed/steps_per_s"]), default=0) or 1)
    _style(speed, "Steps per second", last_step)

    for index, name in enumerate(losses):
        axes = figure.add_subplot(bottom[index])
        _plot(axes, series[name], _PURPLE)
        _style(axes, f"{name.removeprefix('loss/')} loss".strip().capitalize(), last_step)

    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A title may be in any script.
        FigureCanvasAgg(figure).print_png(image, pil_kwargs={"compress_level": 3})
    write_atomically(root_dir / "curves.png", image.getvalue())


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


def _style(axes: "Axes", title: str, last_step: float) -> None:
    axes.set_title(title, loc="left", y=1.02, size=11, weight="bold", color=_INK, parse_math=False)
    axes.set_xlim(0, 1.02 * last_step or 1)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(_MUTED)
    axes.tick_params(length=0, pad=5, labelsize=9, labelcolor=_MUTED)
    axes.grid(axis="y", color=_GRID)
    axes.locator_params(nbins=6)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda value, _: _abbreviated(value))
    if not axes.lines:
        axes.set(xticks=[], yticks=[])
        axes.text(0.5, 0.5, "No data", color=_MUTED, ha="center", transform=axes.transAxes)


def _abbreviated(value: float) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(value) >= size:
            return f"{value / size:.4g}{unit}"
    return f"{round(value, 12) + 0.0:.4g}"
