"""Reads the episodes of a Monitor file, whether Rollcast's or Stable-Baselines3's."""

import csv
import json
from pathlib import Path
from typing import NamedTuple


class Episodes(NamedTuple):
    """A row's `t` counts from `started_at`, which is in seconds since the epoch."""

    started_at: float
    rows: list[dict[str, str]]


def read_episodes(monitor: Path) -> Episodes:
    """The file may still be growing, so an unfinished last line is left out."""
    *lines, _ = monitor.read_text().split("\n")
    if not lines:
        return Episodes(0.0, [])
    about = json.loads(lines[0].removeprefix("#"))
    return Episodes(about["t_start"], list(csv.DictReader(lines[1:])))
