"""Where a run's steps and time went."""

import collections
import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping
from typing import Any


@dataclasses.dataclass
class Counters:
    """A run's progress, saved with each checkpoint.

    Attributes:
        updates: Updates made; with a replay, gradient steps.
        version: Counts the weights that have been published.
        received: Steps that reached the learner. Each then counts as one of the next four.
        trained: Steps that were trained on, or added to the replay.
        stale: Steps dropped because their policy or learner was too old.
        duplicate: Steps that arrived a second time.
        unused: Steps that were still waiting when a learner stopped.
        episodes: Episodes reported.
        skipped_episodes: Episodes that had no decision, and are not among those.
        worker_restarts: Environment workers that were replaced.
        non_finite_unrolls: Unrolls that collectors dropped for a NaN or an infinity.
        elapsed_s: Seconds of training.
        task_starts: How often a collector of each `--task` has joined.
    """

    updates: int = 0
    version: int = 0
    received: int = 0
    trained: int = 0
    stale: int = 0
    duplicate: int = 0
    unused: int = 0
    episodes: int = 0
    skipped_episodes: int = 0
    worker_restarts: int = 0
    non_finite_unrolls: int = 0
    elapsed_s: float = 0.0
    task_starts: dict[str, int] = dataclasses.field(default_factory=dict)

    @property
    def env_steps(self) -> int:
        return self.trained

    def to_json(self, waiting_steps: int) -> dict[str, Any]:
        """Returns the counters as they would stand if the learner stopped now."""
        return dataclasses.asdict(self) | {"unused": self.unused + waiting_steps}


class Timers:
    """Seconds spent in each phase of a role's work."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] += time.perf_counter() - start

    def add(self, seconds: Mapping[str, float]) -> None:
        for name, value in seconds.items():
            self.seconds[name] += value

    def take(self) -> dict[str, float]:
        """Returns the seconds counted since the last call."""
        taken = dict(self.seconds)
        self.seconds.clear()
        return taken


class Every:
    """Says when a growing count, such as steps or seconds, passes a multiple of `interval`."""

    def __init__(self, interval: float, start: float = 0) -> None:
        self._interval = interval
        self._last = start

    def due(self, count: float) -> bool:
        if not self._interval or count // self._interval <= self._last // self._interval:
            return False
        self._last = count
        return True
