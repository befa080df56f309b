"""Chooses where an episode starts: on which stage, and whether at a place reached before."""

import collections

import numpy as np

from distributed.envs.mario.game import Game, SavedGame
from distributed.envs.mario.maze import Place
from distributed.envs.mario.options import Mario
from distributed.envs.spec.fields import Array

_RETRY_GRID = 32
_PLACES_BEFORE_FAILURE = 4
_FAILURE_DECAY = 0.9
# A stage that is never played is forgotten.
_LEAST_WEIGHT = 0.1


class Starts:
    """Remembers where one environment's episodes have been, and how they have ended.

    Half of the retries start just before the last failure of a whole episode. The others prefer
    the places with the fewest visits, as in Go-Explore (Ecoffet et al., 2021). Those are the
    furthest ones, and the ways that the policy has given up.

    Attributes:
        is_retry: The episode under way did not begin at its stage's start.
    """

    def __init__(self, options: Mario) -> None:
        self._options = options
        self._failure_rates = dict.fromkeys(options.stages, 1.0)
        self._saves: dict[str, dict[Place, SavedGame]] = collections.defaultdict(dict)
        self._visits = collections.Counter[tuple[str, Place]]()
        self._before_failure: dict[str, list[Place]] = {}
        self._visited: list[Place] = []
        self.is_retry = False

    def draw(self, random: np.random.Generator) -> tuple[str, SavedGame | None]:
        """Returns the next episode's stage and, for a retry, the moment to go on from."""
        stage = self._draw_stage(random)
        places = list(self._saves[stage])
        self._visited.clear()
        self.is_retry = bool(places) and random.random() < self._options.retry_share
        if not self.is_retry:
            return stage, None
        if stage in self._before_failure and random.random() < 0.5:
            places = self._before_failure[stage]
        weights = 1 / np.array([self._visits[stage, place] for place in places])
        place = places[_draw_index(weights, random)]
        self._visit(stage, place)
        return stage, self._saves[stage][place]

    def note_step(self, game: Game) -> None:
        """Saves the game when Mario first stands at a place in this episode."""
        place = game.place(_RETRY_GRID) if self._options.retry_share else None
        if place and place not in self._visited and (saved := game.save()):
            self._saves[game.stage][place] = saved
            self._visit(game.stage, place)

    def note_end(self, game: Game) -> None:
        if not self.is_retry:
            has_failed = game.ending != "flag"
            if has_failed and self._visited:
                self._before_failure[game.stage] = self._visited[-_PLACES_BEFORE_FAILURE:]
            rate = self._failure_rates[game.stage]
            self._failure_rates[game.stage] = has_failed + _FAILURE_DECAY * (rate - has_failed)

    def _visit(self, stage: str, place: Place) -> None:
        self._visited.append(place)
        self._visits[stage, place] += 1

    def _draw_stage(self, random: np.random.Generator) -> str:
        stages = self._options.stages
        if not self._options.draw_by_failures:
            return stages[random.integers(len(stages))]
        weights = _LEAST_WEIGHT + np.array([self._failure_rates[stage] for stage in stages])
        return stages[_draw_index(weights, random)]


def _draw_index(weights: Array, random: np.random.Generator) -> int:
    return int(random.choice(len(weights), p=weights / weights.sum()))
