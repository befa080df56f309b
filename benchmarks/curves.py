"""Draws the training episodes of runs: a panel for each preset and column, a line for each seed."""

import argparse
import collections
import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.episodes import read_episodes
from distributed.envs.spec.fields import Array

_BINS = 50
_PANELS_IN_A_ROW = 4


def binned(run: Path, column: str) -> tuple[Array, Array]:
    """Returns the mean steps and the mean of `column` in equal stretches of the run."""
    rows = read_episodes(run / "monitor.csv").rows
    steps, values = np.array(
        [(row["env_steps"], row[column]) for row in rows if row[column]], float
    ).T
    counts, _ = np.histogram(steps, _BINS)

    def means(of: Array) -> Array:
        sums, _ = np.histogram(steps, _BINS, weights=of)
        return np.asarray(sums[counts > 0] / counts[counts > 0])

    return means(steps), means(values)


def _draw(axes: Axes, title: str, runs: list[Path], column: str) -> None:
    for run in runs:
        axes.plot(*binned(run, column), label=f"seed {run.name.rpartition('-')[2]}", linewidth=1.3)
    axes.set_title(title, loc="left", size=10, weight="bold")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(nbins=5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.9")
    if len(runs) > 1:
        axes.legend(loc="lower right", frameon=False, fontsize=8)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark curves", description=__doc__)
    parser.add_argument("picture", type=Path, help="the PNG file to write")
    parser.add_argument("runs", type=Path, nargs="+", help="run directories named PRESET-SEED")
    parser.add_argument("--columns", default="r", help="of monitor.csv, such as flag,distance")
    options = parser.parse_args()
    if missing := [run for run in options.runs if not (run / "monitor.csv").exists()]:
        parser.error(f"{missing[0]} has no monitor.csv")
    presets = collections.defaultdict(list)
    for run in options.runs:
        presets[run.name.rpartition("-")[0] or run.name].append(run)
    panels = [(preset, column) for preset in presets for column in options.columns.split(",")]

    wide, high = min(len(panels), _PANELS_IN_A_ROW), math.ceil(len(panels) / _PANELS_IN_A_ROW)
    figure = Figure((3.2 * wide, 2.5 * high + 0.3), dpi=90, layout="constrained")
    for index, (preset, column) in enumerate(panels, 1):
        axes = figure.add_subplot(high, wide, index)
        title = f"{preset}: {column}" if len(presets) > 1 else column
        _draw(axes, preset if column == "r" else title, presets[preset], column)
    figure.supxlabel("Environment steps", size=10)
    figure.savefig(options.picture)


if __name__ == "__main__":
    main()
