"""Chooses where an episode starts: on which stage, and whether shortly before a failure."""

import collections

import numpy as np

from distributed.envs.mario.game import Game, SavedGame
from distributed.envs.mario.options import Mario

_STEPS_BETWEEN_SAVES = 8
_SAVES_IN_A_TRAIL = 8
_RETRIES_KEPT = 16
_FAILURE_DECAY = 0.9
# A stage that is never played is forgotten.
_LEAST_WEIGHT = 0.1


class Starts:
    """Remembers how one environment's episodes have ended.

    Attributes:
        is_retry: The episode under way did not begin at its stage's start.
    """

    def __init__(self, options: Mario) -> None:
        self._options = options
        self._failure_rates = dict.fromkeys(options.stages, 1.0)
        self._retries = {
            stage: collections.deque[list[SavedGame]](maxlen=_RETRIES_KEPT)
            for stage in options.stages
        }
        self._trail: collections.deque[SavedGame] = collections.deque(maxlen=_SAVES_IN_A_TRAIL)
        self._unsaved_steps = 0
        self.is_retry = False

    def draw(self, random: np.random.Generator) -> tuple[str, SavedGame | None]:
        """Returns the next episode's stage and, for a retry, the moment to go on from."""
        stage = self._draw_stage(random)
        retries = self._retries[stage]
        self._trail.clear()
        self._unsaved_steps = 0
        self.is_retry = bool(retries) and random.random() < self._options.retry_share
        if not self.is_retry:
            return stage, None
        trail = retries[random.integers(len(retries))]
        self._trail.extend(trail[: 1 + random.integers(len(trail))])
        return stage, self._trail[-1]

    def note_advance(self, game: Game) -> None:
        """Follows a step that has reached a new furthest point."""
        self._unsaved_steps += 1
        is_due = self._options.retry_share and self._unsaved_steps >= _STEPS_BETWEEN_SAVES
        if is_due and (saved := game.save()):
            self._trail.append(saved)
            self._unsaved_steps = 0

    def note_end(self, game: Game) -> None:
        has_failed = game.ending != "flag"
        if not self.is_retry:
            rate = self._failure_rates[game.stage]
            self._failure_rates[game.stage] = has_failed + _FAILURE_DECAY * (rate - has_failed)
        # From the last save, it may be too late to do better.
        if has_failed and (trail := list(self._trail)[:-1]):
            self._retries[game.stage].append(trail)

    def _draw_stage(self, random: np.random.Generator) -> str:
        stages = self._options.stages
        if not self._options.draw_by_failures:
            return stages[random.integers(len(stages))]
        weights = _LEAST_WEIGHT + np.array([self._failure_rates[stage] for stage in stages])
        return stages[int(random.choice(len(stages), p=weights / weights.sum()))]
