"""Decides which level of its curriculum a run is on."""

import collections
import dataclasses
import statistics
from collections.abc import Iterable
from typing import Any

from distributed.config.credentials import without_secrets
from distributed.config.settings.shared import Curriculum
from distributed.config.values import json_form
from distributed.envs.batches.setup import LEVEL
from distributed.experience.episodes import metric_of
from distributed.reporting.records.monitor import Episode


class CurriculumProgress:
    """Follows the episodes on the present level, and moves on when they are good enough.

    Args:
        settings: The levels, or the function that gives attributes.
        level: The one that a checkpoint was saved on, if the run resumes.
        progress: The share of the run that is done.

    Attributes:
        level: From 1, or 0 without a curriculum. With a function, each change is a level.
        attributes: Those of that level.
    """

    def __init__(self, settings: Curriculum, level: int, progress: float) -> None:
        self.settings = settings
        self._scores: collections.deque[float] = collections.deque(maxlen=settings.episodes)
        self.level = min(max(level, 1), len(settings.levels))
        self.attributes = settings.attributes_of(self.level)
        if settings.fn:
            self.level = max(level, 1)
            self.attributes = settings.attributes_at(progress)

    @property
    def has_levels_left(self) -> bool:
        return self.level < len(self.settings.levels)

    def record(self, episodes: Iterable[Episode]) -> None:
        """Takes the scores of those episodes that began on the present level."""
        if self.has_levels_left:
            on_level = (each for each in episodes if each.metrics.get(LEVEL) == self.level)
            metric = self.settings.metric
            self._scores.extend(metric_of(each, metric, "Curriculum.metric") for each in on_level)

    def advance(self, progress: float) -> bool:
        """Moves to the next level if that is due. Returns whether the episodes have earned it."""
        settings = self.settings
        if settings.fn and (attributes := settings.attributes_at(progress)) != self.attributes:
            self.level += 1
            self.attributes = attributes
        if len(self._scores) < settings.episodes or statistics.fmean(self._scores) < self._bar():
            return False
        self.level += 1
        self.attributes = settings.attributes_of(self.level)
        self._scores.clear()
        return True

    def set_promote_at(self, value: Any) -> None:
        self.settings = dataclasses.replace(self.settings, promote_at=value)

    def described(self) -> dict[str, Any]:
        """Returns what summary.json says of it."""
        return {
            "level": self.level,
            "levels": len(self.settings.levels) or None,
            "attributes": json_form(without_secrets(self.attributes)),
        }

    def shortfall(self) -> str:
        """Says that the run has ended before its last level, and how near it was to the next."""
        mean = f"{statistics.fmean(self._scores):.4g}" if self._scores else "not known yet"
        return (
            f"The run ended on level {self.level} of {len(self.settings.levels)}, and is scored on "
            f"the last. Its mean {self.settings.metric} there was {mean}, and "
            f"Curriculum.promote_at is {self._bar():g}."
        )

    def _bar(self) -> float:
        bars = self.settings.promote_at
        assert bars is not None
        return bars[self.level - 1] if isinstance(bars, tuple) else bars
