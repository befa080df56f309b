"""Tells a game whose agents can gain only at each other's cost, by playing it at random."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from distributed.envs.actions import legal_actions
from distributed.envs.batch import EnvBatch

_GAMES = 40
_MOST_S = 10.0
_FEWEST_GAMES = 5
# Small costs per step, or a rare penalty, leave a game's sum no better a score.
_MOST_VARIANCE_SHARE = 0.05


def has_constant_sum(batch: EnvBatch, before_call: Callable[[], None]) -> bool:
    """Whether the agents' returns vary from game to game while their sum does not.

    It stops at 40 games or after ten seconds. `before_call` precedes each reset and step.
    """
    random = np.random.default_rng(0)
    deadline = time.monotonic() + _MOST_S
    returns: list[Sequence[float]] = []
    before_call()
    observation = batch.reset(list(range(batch.size)))
    while len(returns) < _GAMES and time.monotonic() < deadline:
        before_call()
        batch.send(legal_actions(batch.spec, observation, random))
        step = batch.receive()
        observation = step.observation
        returns += [game.returns for game in step.games]
        if step.games and len(returns) >= _FEWEST_GAMES and _variance_share(returns) >= 1:
            return False  # They gain together, and more games would only take time.
    if len(returns) >= _FEWEST_GAMES:
        return _variance_share(returns) <= _MOST_VARIANCE_SHARE
    return bool(np.any(returns)) and np.allclose(np.sum(returns, axis=1), 0)


def _variance_share(returns: Sequence[Sequence[float]]) -> float:
    """Returns the variance of the games' sums over the sum of the seats' variances, or NaN."""
    by_seat = float(np.var(returns, axis=0).sum())
    is_varied = by_seat > 1e-12 * float(np.square(returns).mean())
    return float(np.var(np.sum(returns, axis=1))) / by_seat if is_varied else np.nan
