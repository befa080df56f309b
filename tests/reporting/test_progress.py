import concurrent.futures
import contextlib
import io
import math
import os
import pty
import sys
import threading

import pytest

from distributed.reporting.terminal import progress
from distributed.reporting.terminal.progress import Progress

HALFWAY = {
    "state": "running",
    "env_steps": 5000,
    "updates": 12,
    "steps_per_s": 50.0,
    "train_return": 123.45,
    "eval_return": None,
    "last_eval_return": 200.0,
    "best_eval_return": 250.0,
}
HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


@contextlib.contextmanager
def terminal(chunks):
    def drain():
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 65536):
                chunks.append(chunk)

    ours, theirs = pty.openpty()
    reader = threading.Thread(target=drain, daemon=True)
    reader.start()
    with open(theirs, "w", encoding="utf-8") as stream:
        yield stream
    reader.join(30)
    os.close(ours)


@pytest.fixture(autouse=True)
def capable_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.setattr(progress, "_LINE_INTERVAL_S", math.inf)


def test_a_plain_line_says_why_the_steps_stand_still_at_the_end():
    stream = io.StringIO()
    with Progress(5000, "Toy", stream) as shown:
        shown.update(HALFWAY | {"state": "finishing"})
        assert stream.getvalue().endswith("| best 250.0 | finishing\n")


def test_plain_lines_are_rare_and_end_with_the_result():
    stream = io.StringIO()
    with Progress(10_000, "Toy", stream) as shown:
        for _ in range(100):
            shown.update(HALFWAY)
        shown.note("[red]as typed\x1b[2J")
        shown.update(HALFWAY | {"state": "finished", "env_steps": 10_240, "eval_return": 300})
    first, note, last = stream.getvalue().splitlines()
    assert first == (
        "Toy: 50% | 5,000/10,000 steps | 12 updates | 50 steps/s | 1m 40s left"
        " | return 123.5 | evaluation 200.0 | best 250.0"
    )
    assert note == r"[red]as typed\x1b[2J"
    assert last.startswith("Toy: 100% | 10,240 steps |")
    assert "evaluation 300.0 | best 250.0 | finished after" in last


@pytest.mark.parametrize("summary", [{}, dict.fromkeys(HALFWAY), {"steps_per_s": math.nan}])
def test_any_value_may_be_missing(capsys, summary):
    with Progress(10, "Toy") as shown:
        shown.update(summary)
    assert capsys.readouterr().err.startswith("Toy: 0% | 0/10 steps | starting after")


def test_an_ascii_stream_takes_any_title():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    with Progress(10, "é", stream):
        pass
    assert stream.buffer.getvalue().startswith(rb"\xe9: 0%")


def test_a_terminal_gets_a_panel_and_its_cursor_back():
    chunks = []
    with (
        terminal(chunks) as stream,
        pytest.raises(KeyboardInterrupt),
        Progress(10_000, "[bold]Toy :smile:", stream) as shown,
    ):
        for step in range(1, 2001):
            shown.update(HALFWAY | {"env_steps": step, "train_return": step})
        shown.note("[/oops]")
        raise KeyboardInterrupt
    screen = b"".join(chunks).decode()
    assert "[/oops]" in screen
    last_panel = screen.split(SHOW_CURSOR)[1]
    for text in ("[bold]Toy :smile:", "20%", "2,000.0", "▁▂", "▇█", "best 250.0", "2m 40s left"):
        assert text in last_panel


def test_runs_in_threads_share_one_display(monkeypatch):
    chunks, together = [], threading.Barrier(3, timeout=30)

    def run(title):
        with Progress(10_000, title) as shown:
            together.wait()
            shown.update(HALFWAY | {"state": f"{title} done"})

    with terminal(chunks) as stream:
        monkeypatch.setattr(sys, "stderr", stream)
        with concurrent.futures.ThreadPoolExecutor(3) as pool:
            list(pool.map(run, "abc"))
        assert sys.stderr is stream
        monkeypatch.undo()
    screen = b"".join(chunks).decode()
    assert (screen.count(HIDE_CURSOR), screen.count(SHOW_CURSOR)) == (1, 1)
    assert all(f"{title} done" in screen for title in "abc")


def test_the_panel_counts_the_steps_collected_before_the_first_update():
    chunks = []
    with terminal(chunks) as stream, Progress(10_000, "Toy", stream) as shown:
        shown.update({"state": "running", "env_steps": 0, "collected_steps": 1234})
    assert "1,234 collected for the first update" in b"".join(chunks).decode()


def test_a_log_counts_them_too_once_the_start_is_slow(monkeypatch):
    stream = io.StringIO()
    with Progress(1000, "Toy", stream) as shown:
        shown.update({"state": "running", "collected_steps": 12})
        monkeypatch.setattr(progress, "_LINE_INTERVAL_S", 0)
        shown.update({"state": "running", "collected_steps": 4096})
        assert (
            stream.getvalue() == "Toy: 0% | 0/1,000 steps | 1,000 collected for the first update\n"
        )
