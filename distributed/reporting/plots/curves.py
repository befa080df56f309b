"""Draws curves.png: a run's return, its environment's metrics, diagnostics and losses."""

import collections
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from distributed.reporting.plots import style
from distributed.reporting.records.metrics_table import FILE_NAME, read_rows
from distributed.reporting.records.monitor import metric_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.gridspec import GridSpec
    from matplotlib.lines import Line2D

_Series = list[tuple[float, float]]

_NEGATIVE_ENTROPY = "loss/entropy"
_LEVEL = "curriculum/level"
_DIAGNOSTICS = {
    "ppo/approx_kl": "KL of an update",
    "ppo/explained_variance": "Explained variance",
    _NEGATIVE_ENTROPY: "Entropy",
    "sac/entropy": "Entropy",
    "sac/temperature": "Temperature",
    "dqn/q": "Value of the actions taken",
    "dqn/td_error": "TD error",
    "dqn/epsilon": "Epsilon",
    "curiosity/bonus": "Novelty bonus",
    _LEVEL: "Level",
}
_SPEED = "speed/steps_per_s"
_POLICY_COLORS = (style.PURPLE, style.GREEN, style.BLUE, style.ORANGE, style.INK)
_MOST_LOSSES = 4
_PER_ROW = 3
_MOST_ROWS = 4
_ROW_INCHES = 2.45
_SCALE_RATIO = 4
_MOST_POINTS = 2000
_MOST_SMOOTH_POINTS = 100
_MOST_MARKERS = 40


def draw_curves(
    root_dir: Path, title: str, info_metrics: Sequence[str] = (), policies: Sequence[str] = ()
) -> None:
    """Writes curves.png from metrics.csv, with whatever that holds. `policies` names several."""
    from matplotlib.figure import Figure

    of_sides = [f"{kind}_{policy}" for kind in ("return", "elo") for policy in policies]
    info_metrics = [*of_sides, *map(metric_name, info_metrics)]
    series = _read_series(root_dir / FILE_NAME, ["return", *info_metrics], policies)
    logged = dict.fromkeys(_unscoped(name, policies) for name in series)
    diagnostics = [name for name in _DIAGNOSTICS if name in logged]
    losses = [name for name in logged if name.startswith("loss/") and name not in diagnostics]
    last_step = max((points[-1][0] for points in series.values()), default=0)
    metrics = [name for name in info_metrics if series[f"train/{name}"] or series[f"eval/{name}"]]
    rows = [metrics[at : at + _PER_ROW] for at in range(0, len(metrics), _PER_ROW)][:_MOST_ROWS]

    # A fixed layout, in inches from the top, because an automatic one draws the figure twice.
    height = 7 + _ROW_INCHES * (len(rows) + bool(diagnostics))
    figure = Figure(figsize=(12, height), dpi=100)
    figure.text(
        0.07, 1 - 0.39 / height, title, size=16, weight="bold", color=style.INK, parse_math=False
    )
    figure.text(0.5, 0.14 / height, "Environment steps", color=style.MUTED, ha="center")

    def grid(columns: int, top: float, inches: float) -> "GridSpec":
        edges = {"top": 1 - top / height, "bottom": 1 - (top + inches) / height}
        return figure.add_gridspec(1, columns, left=0.07, right=0.95, wspace=0.36, **edges)

    tops = itertools.count(4.7, _ROW_INCHES)

    def next_row(columns: int) -> list["Axes"]:
        return list(map(figure.add_subplot, grid(columns, next(tops), 1.7)))

    returns = figure.add_subplot(grid(1, 0.9, 3.0)[0])
    lines = _plot_both(returns, series, "return", "Return", last_step)
    if lines:
        returns.legend(
            handles=lines,
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=2,
            frameon=False,
            borderaxespad=0,
        )

    for row in rows:
        for axes, name in zip(next_row(len(row)), row, strict=True):
            _plot_both(axes, series, name, name, last_step)

    if diagnostics:
        for axes, name in zip(next_row(len(diagnostics)), diagnostics, strict=True):
            _plot_by_policy(axes, name, series, policies, style.INK)
            style.style_axes(axes, _DIAGNOSTICS[name], last_step)

    *of_losses, speed = next_row(min(len(losses), _MOST_LOSSES) + 1)
    for axes, name in zip(of_losses, losses, strict=False):
        _plot_by_policy(axes, name, series, policies, style.PURPLE)
        style.style_axes(axes, f"{name.removeprefix('loss/')} loss".capitalize(), last_step)
    _plot(speed, series[_SPEED], style.GREEN)
    speed.set_ylim(0, 1.1 * max((rate for _, rate in series[_SPEED]), default=0) or 1)
    style.style_axes(speed, "Steps per second", last_step)

    style.write_png(figure, root_dir / "curves.png")


def _unscoped(name: str, policies: Sequence[str]) -> str:
    scope, _, rest = name.partition("/")
    return rest if scope in policies and "/" in rest else name


def _read_series(
    path: Path, of_episodes: Sequence[str], policies: Sequence[str] = ()
) -> collections.defaultdict[str, _Series]:
    wanted = {f"{source}/{name}" for source in ("train", "eval") for name in of_episodes}
    wanted |= {*_DIAGNOSTICS, _SPEED}
    series = collections.defaultdict(list)
    for row in read_rows(path):
        for name, value in row.items():
            plain = _unscoped(name, policies)
            if (plain in wanted or plain.startswith("loss/")) and math.isfinite(value):
                series[name].append((row["env_steps"], value))
    return series


def _plot_by_policy(
    axes: "Axes", name: str, series: Mapping[str, _Series], policies: Sequence[str], color: str
) -> None:
    """Draws a metric of the update: as one line in `color`, or as one for each policy."""
    if name in series:
        _plot_diagnostic(axes, name, series[name], color)
        return
    for policy, own_color in zip(policies, itertools.cycle(_POLICY_COLORS)):
        _plot_diagnostic(axes, name, series.get(f"{policy}/{name}", []), own_color, policy)
    axes.legend(frameon=False, fontsize=8)


def _plot_diagnostic(
    axes: "Axes", name: str, series: _Series, color: str, label: str | None = None
) -> None:
    if name == _LEVEL:
        axes.step(*np.array(series).T, where="post", color=color, linewidth=1.5)
        axes.yaxis.get_major_locator().set_params(integer=True)
        return
    if name == _NEGATIVE_ENTROPY:
        series = [(step, -value) for step, value in series]
    elif name.endswith("explained_variance"):  # It has no floor, and all below 0 means the same.
        series = [(step, max(value, -1)) for step, value in series]
    _plot(axes, series, color, label)


def _plot_both(
    axes: "Axes", series: Mapping[str, _Series], name: str, title: str, last_step: float
) -> list["Line2D"]:
    """Draws a metric of training and of evaluation, and returns the lines for a legend."""
    training, evaluation = series[f"train/{name}"], series[f"eval/{name}"]
    _plot(axes, training, style.BLUE, "Training")
    if _differ_in_scale(training, evaluation):
        right: Any = axes.twinx()
        _plot(right, evaluation, style.ORANGE, "Evaluation (right axis)")
        style.style_axes(right, "", last_step)
        style.style_axes(axes, title, last_step)
        right.grid(False)
        right.tick_params(axis="y", labelcolor=style.ORANGE)
        axes.tick_params(axis="y", labelcolor=style.BLUE)
        return [axes.lines[-1], right.lines[-1]]
    _plot(axes, evaluation, style.ORANGE, "Evaluation")
    style.style_axes(axes, title, last_step)
    return [line for line in axes.lines if not str(line.get_label()).startswith("_")]


def _differ_in_scale(training: _Series, evaluation: _Series) -> bool:
    """Whether a shared axis would flatten one curve, because the other's values are far larger."""
    if not (training and evaluation):
        return False
    trained = np.array(training).T
    (steps, scores) = np.array(evaluation).T
    if 0 < _SCALE_RATIO * np.abs(trained[1]).max() < np.abs(scores).max():
        return True
    # Only at the evaluated steps, since training may start far below the first score.
    least_trained = np.abs(np.interp(steps, *trained)).min()
    return bool(np.ptp(scores) > 0 and _SCALE_RATIO * np.abs(scores).max() < least_trained)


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
