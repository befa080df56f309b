"""The look that all of Rollcast's pictures share."""

import contextlib
import importlib
import io
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distributed.storage.atomic_files import write_atomically

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, ORANGE, PURPLE, GREEN = "#2563eb", "#ea580c", "#7c3aed", "#059669"
INK, MUTED, GRID = "#111827", "#6b7280", "#e5e7eb"
_MOST_STAGES = 4
_SOFTWARE = "Rollcast"


def preload_plotting() -> None:
    """Imports what takes most of a picture's time. Drawing reports any fault."""
    with contextlib.suppress(Exception):
        for module in ("matplotlib.figure", "matplotlib.backends.backend_agg"):
            importlib.import_module(module)


def style_axes(axes: "Axes", title: str, last_step: float | None = None) -> None:
    """Gives the axes a title and our look. The horizontal one ends at any `last_step`."""
    axes.set_title(title, loc="left", y=1.02, size=11, weight="bold", color=INK, parse_math=False)
    if last_step is not None:
        axes.set_xlim(0, 1.02 * last_step or 1)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(MUTED)
    axes.tick_params(length=0, pad=5, labelsize=9, labelcolor=MUTED)
    axes.grid(axis="y", color=GRID)
    axes.locator_params(nbins=6)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda value, _: abbreviated(value))
    if not axes.lines:
        axes.set(xticks=[], yticks=[])
        axes.text(0.5, 0.5, "No data", color=MUTED, ha="center", transform=axes.transAxes)


def abbreviated(value: float) -> str:
    for unit, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(value) >= size:
            return f"{value / size:.4g}{unit}"
    return f"{round(value, 12) + 0.0:.4g}"


def write_png(figure: "Figure", path: Path) -> None:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A title may be in any script.
        FigureCanvasAgg(figure).print_png(
            image, metadata={"Software": _SOFTWARE}, pil_kwargs={"compress_level": 3}
        )
    write_atomically(path, image.getvalue())


def is_own_picture(path: Path) -> bool:
    """Whether `write_png` wrote this file."""
    with path.open("rb") as file:
        return f"tEXtSoftware\0{_SOFTWARE}".encode() in file.read(4096)


def run_title(algorithm: Any, env_id: Any, executable: Any, env_kwargs: Any) -> str:
    """Takes `Run.algorithm`, `Env.id`, `Env.executable` and `Env.kwargs`."""
    name = str(algorithm or "")
    _, _, builder = name.rpartition(":")
    if ":" in name:
        name = builder.removesuffix("Builder") or builder
    else:
        name = "TF-Agents" if name == "tf_agents" else name.upper()
    env = Path(executable).stem if executable else _env_title(str(env_id or ""), env_kwargs or {})
    return " on ".join(filter(None, [name, env]))


def _env_title(env_id: str, kwargs: Mapping[str, Any]) -> str:
    if env_id == "distributed.envs.mario:make":
        stages = [str(stage) for stage in kwargs.get("stages", ["1-1"])]
        which = ", ".join(stages) if len(stages) <= _MOST_STAGES else f"({len(stages)} stages)"
        return f"Super Mario Bros. {which}"
    if env_id == "distributed.envs.atari:make":
        return re.sub(r"^ALE/|(NoFrameskip)?-v\d+$", "", str(kwargs.get("game", "Atari")))
    module, _, name = env_id.rpartition(":")
    # A function with such a name says less about the environment than its module does.
    if module and re.fullmatch(r"(make|create|load|raw|parallel)?_?(env(ironment)?)?", name):
        return module.rpartition(".")[2]
    return name
