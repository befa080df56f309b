"""Reports an episode that has ended: for one agent, a team, or one seat against the others."""

import math
from collections.abc import Mapping, Sequence
from typing import SupportsFloat, SupportsInt

from distributed.envs.batch import Ending, Game
from distributed.reporting.monitor import Episode

WIN, DRAW, LOSS = OUTCOMES = "win", "draw", "loss"


def episode_of(ending: Ending, total: SupportsFloat, length: SupportsInt) -> Episode:
    return Episode(float(total), int(length), _finite(ending.metrics), ending.task)


def team_episode(game: Game, agents: Sequence[str]) -> Episode:
    """Its return is the sum of the agents' own."""
    own = {f"return_{agent}": value for agent, value in zip(agents, game.returns, strict=True)}
    return _episode(game, sum(game.returns), own)


def seat_episode(game: Game, agents: Sequence[str], seat: int) -> Episode:
    """A seat wins if its return is above every other's, and draws if it shares the highest.

    There is no outcome if it took no part, or played alone.
    """
    own = game.returns[seat]
    others = [value for s, value in enumerate(game.returns) if s != seat and s not in game.absent]
    if seat in game.absent or not others:
        return _episode(game, own, {})
    best_other = max(others)
    outcome = WIN if own > best_other else DRAW if own == best_other else LOSS
    metrics = {name: float(name == outcome) for name in OUTCOMES}
    metrics |= {f"{name}_as_{agents[seat]}": value for name, value in metrics.items()}
    return _episode(game, own, metrics | {f"return_{agents[seat]}": own})


def _episode(game: Game, total: float, added: Mapping[str, float]) -> Episode:
    return Episode(float(total), game.length, {**_finite(game.metrics), **added}, game.task)


def _finite(metrics: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
