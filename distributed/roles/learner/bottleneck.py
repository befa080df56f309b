"""Finds the bottleneck, the learner or the collectors, and how many collectors are useful."""

import collections
import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from distributed.config.settings.config import Config
from distributed.reporting.records.counters import Timers

_WINDOW_S = 30.0


class _Work(NamedTuple):
    """The seconds that each side had spent, other than waiting, on the same steps."""

    at: float
    learner_s: float
    collectors_s: float


class BottleneckEstimator:
    """Compares each side's busy time. At most `most_collectors` can work at once."""

    def __init__(self, config: Config, most_collectors: int | None) -> None:
        self._config = config
        self._most = most_collectors
        self._recent: collections.deque[_Work] = collections.deque()
        self._version: int | None = None

    def record(self, version: int, timers: Mapping[str, Timers]) -> None:
        """Counts from the first update on, which has the graph to build as well."""
        if self._version not in (None, version):
            now = time.monotonic()
            self._recent.append(
                _Work(now, _busy_s(timers["learner"]), _busy_s(timers["collector"]))
            )
            while len(self._recent) > 2 and now - self._recent[1].at > _WINDOW_S:
                self._recent.popleft()
        self._version = version

    def gauges(self, collectors: int) -> dict[str, Any]:
        """Returns what summary.json says of this many live collectors. None is not known yet."""
        most = self._most
        needed = self._collectors_that_match_the_learner()
        limits = [limit for limit in (most, needed and math.ceil(needed)) if limit]
        bottleneck = None
        if not collectors or (needed and min(collectors, most or collectors) < needed):
            bottleneck = "collectors"
        elif needed:
            bottleneck = "learner"
        return {
            "collectors": collectors,
            "most_collectors": most,
            "useful_collectors": min(limits, default=None),
            "bottleneck": bottleneck,
            "n_steps_for_all_collectors": most
            and self._config.algorithm.n_steps_for(collectors, self._config),
        }

    def _collectors_that_match_the_learner(self) -> float | None:
        if not self._recent:
            return None
        first, last = self._recent[0], self._recent[-1]
        learner_s = last.learner_s - first.learner_s
        return (last.collectors_s - first.collectors_s) / learner_s if learner_s else None


def _busy_s(timers: Timers) -> float:
    return sum(seconds for phase, seconds in timers.seconds.items() if phase != "waiting")
