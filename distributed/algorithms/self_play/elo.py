"""Elo ratings, on a scale on which a random player has 0."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from distributed.envs.episode_results import DRAW, WIN
from distributed.reporting.monitor import Episode

RANDOM = "random"
_WIDEST_GAP = 4000.0
_BISECTIONS = 50


class Record(NamedTuple):
    """A policy's games against one opponent, with a point for a win and half for a draw."""

    points: float
    games: int

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Record":
        points = [e.metrics[WIN] + e.metrics[DRAW] / 2 for e in episodes if WIN in e.metrics]
        return cls(sum(points), len(points))

    @property
    def lead(self) -> float:
        """The policy's rating less the opponent's. One added draw keeps it finite."""
        return 400 * math.log10((self.points + 0.5) / (self.games - self.points + 0.5))


def rated(
    records: Mapping[str, Record], known: Mapping[str, float]
) -> tuple[float, dict[str, float]]:
    """Returns the policy's rating, and that of each opponent.

    The policy's is the likeliest one, given its games against the opponents that have a rating.
    The others get theirs from these games. None changes later, so a run's scores can be compared.
    """
    known = {RANDOM: 0.0, **known}
    games = [(known[name], record) for name, record in records.items() if name in known]
    strongest = max(rating for rating, _ in games)
    games.append((strongest, Record(0.5, 1)))
    points = sum(record.points for _, record in games)
    low, high = min(rating for rating, _ in games) - _WIDEST_GAP, strongest + _WIDEST_GAP
    for _ in range(_BISECTIONS):
        own = (low + high) / 2
        expected = sum(r.games / (1 + 10 ** ((rating - own) / 400)) for rating, r in games)
        low, high = (own, high) if expected < points else (low, own)
    return own, {name: known.get(name, own - record.lead) for name, record in records.items()}
