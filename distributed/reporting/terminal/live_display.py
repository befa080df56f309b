"""The live display on a terminal. Runs that share the terminal share one display."""

import sys
import threading
from collections.abc import Sequence
from typing import ClassVar, TextIO

from rich.console import Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from distributed.reporting.terminal.progress_text import ProgressState
from distributed.reporting.terminal.status import plain_console

_LEVELS = "▁▂▃▄▅▆▇█"
_WIDEST = 88
_COLORS = {"finished": "green", "failed": "red", "pruned": "yellow", "interrupted": "yellow"}


class LiveDisplay:
    """One panel per run, redrawn a few times a second below whatever else is printed."""

    _lock: ClassVar = threading.Lock()
    _by_stream: ClassVar[dict[TextIO, "LiveDisplay"]] = {}

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._runs: tuple[ProgressState, ...] = ()
        self._console = plain_console(file=stream)
        self._live = Live(
            console=self._console,
            get_renderable=lambda: Group(*map(self._panel, self._runs)),
            transient=True,
            redirect_stdout=stream is sys.stderr and sys.stdout.isatty(),
            redirect_stderr=stream is sys.stderr,
        )

    @classmethod
    def join(cls, stream: TextIO, run: ProgressState) -> "LiveDisplay":
        """Adds a panel to the stream's display, which starts with its first."""
        with cls._lock:
            if stream not in cls._by_stream:
                cls._by_stream[stream] = cls(stream)
            display = cls._by_stream[stream]
            display._runs += (run,)
            display._live.start(refresh=True)
            return display

    def remove(self, run: ProgressState) -> None:
        """Prints the run's panel for good. The display ends with its last panel."""
        with self._lock:
            self._runs = tuple(other for other in self._runs if other is not run)
            if self._runs:
                self._live.refresh()
            else:
                del self._by_stream[self._stream]
                self._live.stop()
            self._console.print(self._panel(run))

    def note(self, text: str) -> None:
        self._console.print(Text(text), soft_wrap=True)

    def _panel(self, run: ProgressState) -> RenderableType:
        width = min(_WIDEST, self._console.width)
        color = _COLORS.get(run.state, "cyan")
        best = run.score("best_eval_return")
        bar = ProgressBar(1.0, run.fraction, complete_style=color, finished_style=color)

        rows = Table.grid(padding=(0, 2), expand=True)
        rows.add_column(style="dim", width=10, no_wrap=True)
        rows.add_column(style="bold", width=9, justify="right", no_wrap=True)
        rows.add_column(ratio=1, no_wrap=True)
        rows.add_row("Progress", run.percent, bar)
        rows.add_row(
            "Return",
            run.score("train_return") or "-",
            Text(_sparkline(run.returns, max(1, width - 28)), style=color),
        )
        rows.add_row(
            "Evaluation",
            run.score("eval_return", "last_eval_return") or "-",
            Text(f"best {best}" if best else "", style="dim"),
        )
        for name, train_return, scores in run.sides():
            rows.add_row(name, train_return, Text(scores, style="dim"))
        pace = Text(" · ").join(map(Text, run.pace()))
        return Panel(
            Group(rows, pace),
            title=Text(run.title, style="bold"),
            title_align="left",
            subtitle=Text(f"{run.state} · {run.elapsed()}"),
            subtitle_align="right",
            border_style=color,
            width=width,
        )


def _sparkline(values: Sequence[float], width: int) -> str:
    """Returns the whole history in at most `width` bars."""
    if len(values) > width:
        values = [values[(index + 1) * len(values) // width - 1] for index in range(width)]
    low, high = min(values, default=0.0), max(values, default=0.0)
    top = len(_LEVELS) - 1
    return "".join(_LEVELS[round(top * (value - low) / (high - low or 1))] for value in values)
