"""Rates a policy by its games against others, on an Elo scale on which a random player has 0."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from distributed.collection.players import Match
from distributed.config.settings.config import Config
from distributed.config.settings.shared import RANDOM
from distributed.coordination.messages import Snapshot
from distributed.envs.spec.fields import Array
from distributed.experience.episodes import OUTCOMES, Record, episode_means
from distributed.policy.export.team import RunExporter
from distributed.reporting.records.monitor import Episode

_WIDEST_GAP = 4000.0
_BISECTIONS = 50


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


class Results(NamedTuple):
    """What a policy played, the figures besides those episodes' means, and any opponents' Elo."""

    episodes: list[Episode]
    means: dict[str, float]
    ratings: dict[str, float] | None = None


def seeds_for_all_seats(first: int, episodes: int, seats: int) -> range:
    return range(first, first + math.ceil(episodes / seats) * seats)


class Tournament:
    """Plays a policy against its opponents, and remembers the ratings that it gave.

    With several policies, each `side` has a tournament and a scale of its own.
    """

    def __init__(
        self,
        config: Config,
        exporter: RunExporter,
        play: Callable[[Any, range], list[Episode]],
        side: str = "",
    ) -> None:
        self._config, self._exporter, self._play = config, exporter, play
        self._side = side
        self._suffix = side and f"/{side}"
        self._generation = ""
        self._ratings: dict[str, float] = {}
        self._newest_rated: dict[str, Array] = {}

    def results(self, snapshot: Snapshot, policy: Any, seeds: range, own: Any) -> Results:
        """Plays `policy` against the snapshot's opponents and the user's `own`, on these seeds."""
        if snapshot.generation != self._generation:
            self._generation = snapshot.generation
            self._ratings = {}
            self._newest_rated = {}
        records: dict[str, Record] = {}
        by_kind: dict[str, list[Episode]] = {}
        for kind, name, opponent in self._opponents(snapshot, own):
            played, records[name] = self._meet(policy, opponent, seeds)
            by_kind.setdefault(kind, []).extend(played)

        rating, opponent_ratings = rated(records, self._ratings | self._own(snapshot.ratings))
        opponent_ratings = {name + self._suffix: x for name, x in opponent_ratings.items()}
        means = {
            f"{name}_vs_{kind}": mean
            for kind, episodes in by_kind.items()
            for name, mean in episode_means(episodes).items()
            if name in OUTCOMES
        }
        episodes = [episode for each in by_kind.values() for episode in each]
        return Results(episodes, means | {"elo": rating}, opponent_ratings)

    def remember(self, snapshot: Snapshot, ratings: Mapping[str, float]) -> None:
        """Fixes the ratings that the snapshot's reported games gave to its new opponents."""
        self._ratings |= self._own({**snapshot.ratings, **ratings})
        self._newest_rated = dict(list(snapshot.pool.items())[-1:])

    def _meet(self, policy: Any, opponent: Any, seeds: range) -> tuple[list[Episode], Record]:
        """Returns the policy's episodes against an opponent, and its points.

        A side may be unable to win, as a prey is. So it earns a point by doing better than the
        opponent's own player of that side does, against the same others from the same seed.
        """
        if not self._side:
            played = self._play(Match(policy, opponent), seeds)
            return played, Record.of(played)
        game = policy.against(self._side, opponent)
        played = self._play(game, seeds)
        in_its_place = self._play(game._replace(players=game.players | opponent.players), seeds)
        pairs = zip(played, in_its_place, strict=True)
        points = [(a.reward > b.reward) + (a.reward == b.reward) / 2 for a, b in pairs]
        return played, Record(sum(points), len(points))

    def _own(self, ratings: Mapping[str, float]) -> dict[str, float]:
        """Returns those of the run's ratings that are on this side's scale, by opponent."""
        suffix = self._suffix
        return {
            name.removesuffix(suffix): x for name, x in ratings.items() if name.endswith(suffix)
        }

    def _opponents(self, snapshot: Snapshot, own: Any) -> Iterator[tuple[str, str, Any]]:
        """Yields each one's kind and name with it."""
        yield RANDOM, RANDOM, self._exporter.random_player()
        # If the whole pool is new, an earlier member keeps the score on the scale of the last.
        for name, weights in {**self._newest_rated, **snapshot.pool}.items():
            # It samples, or two greedy policies would play one game again and again.
            yield "pool", name, self._exporter.policy(weights, greedy=False)
        if own and (name_given := self._config.self_play.opponent) != RANDOM:
            yield "opponent", f"opponent {name_given}", own
