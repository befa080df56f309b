"""Shows how a run is going: live on a terminal, and as plain lines anywhere else."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, TextIO

from distributed.reporting.terminal.progress_text import ProgressState, printable

if TYPE_CHECKING:
    from distributed.reporting.terminal.live_display import LiveDisplay

_LINE_INTERVAL_S = 5.0
_WRITING = threading.Lock()


class Progress:
    """A context manager that reports on `stream`, by default the `sys.stderr` of the moment."""

    def __init__(self, total_timesteps: int, title: str, stream: TextIO | None = None) -> None:
        stream = sys.stderr if stream is None else stream
        # While another run's display is live, rich stands in for sys.stderr.
        self._stream: TextIO = getattr(stream, "rich_proxied_file", stream)
        self._progress = ProgressState(total_timesteps, title)
        self._display: LiveDisplay | None = None
        self._next_line_at = 0.0
        self._made_at = time.monotonic()

    def __enter__(self) -> Self:
        if can_animate(self._stream):
            from distributed.reporting.terminal.live_display import LiveDisplay

            self._display = LiveDisplay.join(self._stream, self._progress)
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        display, self._display = self._display, None
        state = self._progress
        if display:
            with contextlib.suppress(OSError):
                display.remove(state)
        elif kind is None:
            self._write(state.line(f"{state.state} after {state.elapsed()}"))
        elif state.steps:  # A refused run has nothing to show beside its error.
            self._write(state.line(f"stopped after {state.elapsed()}"))

    def update(self, summary: Mapping[str, Any]) -> None:
        """Takes the content of summary.json, of which any value may be None or absent."""
        self._progress.update(summary)
        now = time.monotonic()
        is_slow_to_start = self._progress.collected and now >= self._made_at + _LINE_INTERVAL_S
        has_news = self._progress.steps or is_slow_to_start
        if self._display is None and has_news and now >= self._next_line_at:
            self._next_line_at = now + _LINE_INTERVAL_S
            self._write(
                self._progress.line("finishing" if self._progress.state == "finishing" else "")
            )

    def note(self, text: str) -> None:
        """Prints a message that stays."""
        if self._display is None:
            self._write(printable(text))
        else:
            with contextlib.suppress(OSError):
                self._display.note(printable(text))

    def _write(self, line: str) -> None:
        encoding = getattr(self._stream, "encoding", None) or "utf-8"
        # A reader that went away, such as `head`, is no reason to stop training.
        with _WRITING, contextlib.suppress(OSError):
            self._stream.write(line.encode(encoding, "backslashreplace").decode(encoding) + "\n")
            self._stream.flush()


def can_animate(stream: TextIO) -> bool:
    encoding = getattr(stream, "encoding", None) or ""
    capable = os.environ.get("TERM") not in ("dumb", "unknown")
    return stream.isatty() and capable and encoding.lower().startswith("utf")
