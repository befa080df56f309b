"""Adds up episodes, and reports each: for one agent, a team, or one seat against the others."""

import collections
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, SupportsFloat, SupportsInt

import numpy as np

from distributed.config.errors import EnvError
from distributed.config.settings.config import OWN_EPISODE_METRICS
from distributed.config.settings.shared import POLICY
from distributed.envs.batches.batch import Ending, Game
from distributed.experience.unroll import Unroll
from distributed.reporting.records.monitor import INFO_PREFIX, Episode

WIN, DRAW, LOSS = OUTCOMES = "win", "draw", "loss"


class Meeting(NamedTuple):
    """The mean return of the side `trained` in a game against a member of the side `met`'s pool."""

    trained: str
    met: str
    member: int
    mean_return: float


class CollectedUnroll(NamedTuple):
    """An unroll of one policy, and what has happened since the one before."""

    unroll: Unroll
    episodes: list[Episode]
    worker_restarts: int
    skipped_episodes: int = 0
    policy: str = POLICY
    meetings: Sequence[Meeting] = ()


class EpisodeAccountant:
    """Keeps the return and the length of the episode under way in each of a collector's envs."""

    def __init__(self, envs: int) -> None:
        self.returns = np.zeros(envs)
        self.lengths = np.zeros(envs, np.int64)
        self._start_report()

    def add(self, envs: Any, rewards: Any, steps: Any = 1) -> None:
        """Counts steps and their summed rewards, for one environment or an array of them."""
        self.returns[envs] += rewards
        self.lengths[envs] += steps

    def finish(self, env: int, ending: Ending) -> Episode:
        """Returns the episode that has ended, and starts to count the next."""
        episode = episode_of(ending, self.returns[env], self.lengths[env])
        self.skipped += ending.skipped
        self.abandon(env)
        return episode

    def abandon(self, envs: Any) -> None:
        self.returns[envs] = self.lengths[envs] = 0

    def report(self, unroll: Unroll, policy: str = POLICY) -> CollectedUnroll:
        """Returns the unroll with what has been counted since the last call."""
        counts = self.restarts, self.skipped
        collected = CollectedUnroll(unroll, self.episodes, *counts, policy, self.meetings)
        self._start_report()
        return collected

    def _start_report(self) -> None:
        self.episodes: list[Episode] = []
        self.meetings: list[Meeting] = []
        self.restarts = self.skipped = 0


def episode_of(ending: Ending, total: SupportsFloat, length: SupportsInt) -> Episode:
    return Episode(float(total), int(length), _finite(ending.metrics), ending.task)


def team_episode(game: Game, agents: Sequence[str]) -> Episode:
    """Reports a game with the sum of the agents' returns."""
    own = {f"return_{agent}": value for agent, value in zip(agents, game.returns, strict=True)}
    return _episode(game, sum(game.returns), own)


def seat_episode(game: Game, agents: Sequence[str], seat: int) -> Episode:
    """Reports one seat's return and outcome.

    It wins with the highest return, which a team shares, and draws if all returns are equal.
    There is no outcome if it took no part, or played alone.
    """
    game = game._replace(metrics=_kept_apart(game.metrics, OUTCOMES))
    own = game.returns[seat]
    others = [value for s, value in enumerate(game.returns) if s != seat and s not in game.absent]
    if seat in game.absent or not others:
        return _episode(game, own, {})
    metrics = _outcome(own, others)
    metrics |= {f"{name}_as_{agents[seat]}": value for name, value in metrics.items()}
    return _episode(game, own, metrics | {f"return_{agents[seat]}": own})


def sides_episode(game: Game, sides: Mapping[str, Sequence[int]], own: Collection[str]) -> Episode:
    """Reports a game of several policies, with the sum of the returns of the sides that are `own`.

    A side's return is the mean of its agents'. If only one is reported, so is its outcome.
    """
    present = {name: [s for s in seats if s not in game.absent] for name, seats in sides.items()}
    means = {
        name: math.fsum(game.returns[seat] for seat in seats) / len(seats)
        for name, seats in present.items()
        if seats
    }
    ours = {name: value for name, value in means.items() if name in own}
    others = [value for name, value in means.items() if name not in own]
    metrics = {f"return_{name}": value for name, value in ours.items()}
    if len(own) == len(ours) == 1 and others:
        game = game._replace(metrics=_kept_apart(game.metrics, OUTCOMES))
        metrics |= _outcome(sum(ours.values()), others)
    return _episode(game, math.fsum(ours.values()), metrics)


def _outcome(own: float, others: Sequence[float]) -> dict[str, float]:
    outcome = LOSS if own < max(others) else WIN if own > min(others) else DRAW
    return {name: float(name == outcome) for name in OUTCOMES}


def _episode(game: Game, total: float, added: Mapping[str, float]) -> Episode:
    metrics = _finite(_kept_apart(game.metrics, added)) | dict(added)
    return Episode(float(total), game.length, metrics, game.task)


def _kept_apart(metrics: Mapping[str, float], taken: Collection[str]) -> dict[str, float]:
    """Gives a prefix to the info keys whose names are taken."""
    return {INFO_PREFIX * (key in taken) + key: value for key, value in metrics.items()}


def _finite(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


def episode_values(episodes: Iterable[Episode]) -> dict[str, list[float]]:
    """Returns the return, length and metrics of the episodes, by name."""
    values = collections.defaultdict(list)
    for episode in episodes:
        for name, value in episode.values().items():
            values[name].append(value)
    return dict(values)


def metric_of(episode: Episode, key: str, setting: str) -> float:
    """Returns the number that `setting` names, or raises `EnvError` if the episode lacks it."""
    numbers = episode.values() if key in OWN_EPISODE_METRICS else episode.metrics
    if key not in numbers:
        raise EnvError(missing_metric(setting, key))
    return numbers[key]


def missing_metric(setting: str, key: str) -> str:
    return (
        f"{setting} is {key!r}, and an episode ended without that number in its last info. Correct "
        "the name, or have every episode give it, also at its time limit."
    )


def episode_means(episodes: Iterable[Episode]) -> dict[str, float]:
    return {name: math.fsum(each) / len(each) for name, each in episode_values(episodes).items()}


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
