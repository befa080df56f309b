"""Saves a benchmark's results with the machine and the commit that gave them."""

import datetime
import json
import os
import re
import subprocess
from pathlib import Path
from typing import Any

import psutil
import rich.box
import rich.console
import rich.table

from benchmarks.processes import ROOT


class Report:
    """A JSON file under results/, rewritten as results come in so that none is lost."""

    def __init__(self, benchmark: str) -> None:
        started = datetime.datetime.now(datetime.UTC)
        self.name = f"{benchmark}-{started:%Y%m%d-%H%M%S}"
        self.folder = ROOT / "results" / "benchmarks"
        self.results: dict[str, Any] = {}
        self._about = {
            "format_version": 1,
            "started": started.isoformat(timespec="seconds"),
            "commit": _commit(),
            "hardware": _hardware(),
            "cpu_busy_before_percent": psutil.cpu_percent(interval=1),
        }

    def add(self, name: str, result: dict[str, Any]) -> None:
        self.results[name] = result
        self.folder.mkdir(parents=True, exist_ok=True)
        content = json.dumps({**self._about, "results": self.results}, indent=2)
        (self.folder / f"{self.name}.json").write_text(content + "\n")

    def print_table(self, columns: list[str], rows: list[list[str]]) -> None:
        """Prints a table that can be pasted into Markdown."""
        table = rich.table.Table(*columns, box=rich.box.MARKDOWN)
        for row in rows:
            table.add_row(*row)
        rich.console.Console(width=200, markup=False).print(table)

    def print_footer(self) -> None:
        print(f"Hardware: {self._about['hardware']}")
        print(f"The CPU was {self._about['cpu_busy_before_percent']}% busy before the benchmark.")
        print(f"Saved in {self.folder / self.name}.json")


def _hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    return f"{cores} cores of {model[1] if model else 'an unknown CPU'}, {memory:.0f} GiB"


def _commit() -> str | None:
    command = ["git", "describe", "--always", "--dirty"]
    try:
        return subprocess.check_output(command, cwd=ROOT, text=True, timeout=30).strip()
    except (OSError, subprocess.SubprocessError):
        return None
