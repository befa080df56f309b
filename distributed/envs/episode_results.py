"""Reports an episode that has ended: for one agent, a team, or one seat against the others."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import SupportsFloat, SupportsInt

from distributed.envs.batch import Ending, Game
from distributed.reporting.monitor import INFO_PREFIX, Episode

WIN, DRAW, LOSS = OUTCOMES = "win", "draw", "loss"


def episode_of(ending: Ending, total: SupportsFloat, length: SupportsInt) -> Episode:
    return Episode(float(total), int(length), _finite(ending.metrics), ending.task)


def team_episode(game: Game, agents: Sequence[str]) -> Episode:
    """Its return is the sum of the agents' own."""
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
    outcome = LOSS if own < max(others) else WIN if own > min(others) else DRAW
    metrics = {name: float(name == outcome) for name in OUTCOMES}
    metrics |= {f"{name}_as_{agents[seat]}": value for name, value in metrics.items()}
    return _episode(game, own, metrics | {f"return_{agents[seat]}": own})


def _episode(game: Game, total: float, added: Mapping[str, float]) -> Episode:
    metrics = _finite(_kept_apart(game.metrics, added)) | dict(added)
    return Episode(float(total), game.length, metrics, game.task)


def _kept_apart(metrics: Mapping[str, float], taken: Collection[str]) -> dict[str, float]:
    """Gives a prefix to the info keys whose names are taken."""
    return {INFO_PREFIX * (key in taken) + key: value for key, value in metrics.items()}


def _finite(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
