"""Scores a policy by its games against a random player, the pool and the user's opponent."""

import math
from collections.abc import Callable
from typing import NamedTuple

from distributed.algorithms.export.exporter import Exporter
from distributed.algorithms.exported import BatchPolicy
from distributed.algorithms.self_play.elo import RANDOM, Record, rated
from distributed.algorithms.self_play.opponents import Match, RandomPlayer
from distributed.coordination.evaluation_messages import Snapshot, episode_means
from distributed.reporting.game_results import OUTCOMES
from distributed.reporting.monitor import Episode
from distributed.run.config import Config


class Results(NamedTuple):
    """What a policy played, the figures besides those episodes' means, and any opponents' Elo."""

    episodes: list[Episode]
    means: dict[str, float]
    ratings: dict[str, float] | None = None


def seeds_for_all_seats(first: int, episodes: int, seats: int) -> range:
    return range(first, first + math.ceil(episodes / seats) * seats)


def play_tournament(
    config: Config,
    exporter: Exporter,
    snapshot: Snapshot,
    own_opponent: BatchPolicy | None,
    play: Callable[[Match, range], list[Episode]],
) -> Results:
    settings, spec = config.evaluation, exporter.actor.env_spec
    policy = exporter.policy(snapshot.weights, greedy=settings.greedy)
    seeds = seeds_for_all_seats(settings.seed, settings.episodes, len(spec.agents))
    played: dict[str, list[Episode]] = {}
    by_kind: dict[str, list[Episode]] = {}

    def meet(kind: str, name: str, opponent: BatchPolicy) -> None:
        played[name] = play(Match(policy, opponent), seeds)
        by_kind.setdefault(kind, []).extend(played[name])

    meet(RANDOM, RANDOM, RandomPlayer(spec))
    # The pool samples, or two greedy policies would play one game again and again.
    for name, weights in snapshot.pool.items():
        meet("pool", name, exporter.policy(weights, greedy=False))
    if own_opponent and config.self_play.opponent != RANDOM:
        meet("opponent", f"opponent {config.self_play.opponent}", own_opponent)

    records = {name: Record.of(episodes) for name, episodes in played.items()}
    rating, opponent_ratings = rated(records, snapshot.ratings)
    means = {
        f"{name}_vs_{kind}": mean
        for kind, episodes in by_kind.items()
        for name, mean in episode_means(episodes).items()
        if name in OUTCOMES
    }
    episodes = [episode for each in played.values() for episode in each]
    return Results(episodes, means | {"elo": rating}, opponent_ratings)
