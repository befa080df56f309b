"""Tells from random play whether agents gain at each other's cost."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from distributed.envs.batches.batch import EnvBatch
from distributed.envs.spec.actions import legal_actions

_GAMES = 40
_MOST_S = 10.0
_FEWEST_GAMES = 5
# Small costs per step, or a rare penalty, leave a game's sum no better a score.
_MOST_VARIANCE_SHARE = 0.05
_LEAST_OPPOSED_SHARE = 0.9


class Rivalry(NamedTuple):
    """What random games have shown.

    Attributes:
        has_constant_sum: The agents' returns vary from game to game, and their sum does not.
        opposed_seats: The pairs whose rewards on one step nearly always differ in sign.
    """

    has_constant_sum: bool = False
    opposed_seats: Sequence[Sequence[int]] = ()


def measure_rivalry(
    batch: EnvBatch, before_call: Callable[[], None], *, plays_all: bool
) -> Rivalry:
    """Plays 40 games, or for ten seconds. `before_call` precedes each reset and step.

    Unless it `plays_all`, it stops once the sum is seen to vary.
    """
    random = np.random.default_rng(0)
    deadline = time.monotonic() + _MOST_S
    returns: list[Sequence[float]] = []
    seats = batch.spec.rows_per_env
    both_paid, agreement = np.zeros((2, seats, seats))
    before_call()
    observation = batch.reset(list(range(batch.size)))
    while len(returns) < _GAMES and time.monotonic() < deadline:
        before_call()
        batch.send(legal_actions(batch.spec, observation, random))
        step = batch.receive()
        observation = step.observation
        returns += [game.returns for game in step.games]
        if plays_all:
            signs = np.sign(step.reward).reshape(-1, seats)
            both_paid += np.abs(signs.T) @ np.abs(signs)
            agreement += signs.T @ signs
        elif step.games and len(returns) >= _FEWEST_GAMES and _variance_share(returns) >= 1:
            return Rivalry()
    differing = (both_paid - agreement) / 2
    opposed = np.argwhere(differing > _LEAST_OPPOSED_SHARE * both_paid).tolist()
    if len(returns) >= _FEWEST_GAMES:
        return Rivalry(_variance_share(returns) <= _MOST_VARIANCE_SHARE, opposed)
    return Rivalry(bool(np.any(returns)) and np.allclose(np.sum(returns, axis=1), 0), opposed)


def _variance_share(returns: Sequence[Sequence[float]]) -> float:
    """Returns the variance of the games' sums over the sum of the seats' variances, or NaN."""
    by_seat = float(np.var(returns, axis=0).sum())
    is_varied = by_seat > 1e-12 * float(np.square(returns).mean())
    return float(np.var(np.sum(returns, axis=1))) / by_seat if is_varied else np.nan
