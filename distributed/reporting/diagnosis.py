"""Names what a run's records show about why it has not learnt, or has more to learn."""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from distributed.reporting.records.metrics_table import read_rows
from distributed.reporting.records.monitor import sample_episodes

_MOST_EPISODES = 5_000
_FEWEST_EPISODES = 3
# In standard errors. Neighbouring episodes are not independent, so this is on the high side.
_CLEAR = 3.0
_NOTABLE_SHARE_OF_GAIN = 0.05
_LEAST_EXPLAINED = 0.05
_COLLAPSED_SHARE = 0.05
_EARLY = 0.25
_NEGATIVE_ENTROPY = "loss/entropy"
_EXPLAINED = "ppo/explained_variance"


class _Gain(NamedTuple):
    """How much the mean return has risen from one part of the run to another."""

    size: float
    error: float

    @property
    def is_clear(self) -> bool:
        return self.size > _CLEAR * self.error


class _Returns:
    """Training episodes, which are picked by their place in the run, from 0 to 1."""

    def __init__(self, episodes: Sequence[dict[str, float]], steps: int) -> None:
        self._placed = [(episode["env_steps"] / steps, episode["r"]) for episode in episodes]

    def gain(self, before: tuple[float, float], after: tuple[float, float]) -> _Gain | None:
        """Returns None if either part has too few episodes to tell."""
        parts = [
            [r for at, r in self._placed if low <= at <= high] for low, high in (before, after)
        ]
        if min(map(len, parts)) < _FEWEST_EPISODES:
            return None
        error = math.sqrt(sum(statistics.variance(part) / len(part) for part in parts))
        return _Gain(statistics.fmean(parts[1]) - statistics.fmean(parts[0]), error)


def diagnose(monitor: Path, metrics: Path, steps: int, continuous_actions: int) -> list[str]:
    """Returns a sentence for each finding.

    Args:
        monitor: The training episodes.
        metrics: The table of metrics.
        steps: How many the run has made.
        continuous_actions: The numbers in an action, or 0 if it is a choice.
    """
    episodes = sample_episodes(monitor, _MOST_EPISODES)
    if not episodes:
        return ["No episode ended, so there is no return to judge by. Give --max_episode_steps."]
    if len(episodes) >= _FEWEST_EPISODES and len({episode["r"] for episode in episodes}) == 1:
        return [
            f"No reward ever varied: the episodes all returned {episodes[0]['r']:g}. Check the "
            "reward, or make it easier to find."
        ]
    returns = _Returns(episodes, max(steps, 1))
    last = 0.8, 1.0
    if not (overall := returns.gain((0.0, 0.1), last)):
        return []
    # Measured from the best earlier fifth, since the way back from a dip is no rise.
    gains = [returns.gain((start, start + 0.2), last) for start in (0.0, 0.2, 0.4, 0.6)]
    late = min(filter(None, gains), key=lambda gain: gain.size, default=None)
    if late and late.is_clear and late.size > _NOTABLE_SHARE_OF_GAIN * overall.size:
        return [
            f"The return was still rising, by {late.size:.3g} over the last fifth of the run. "
            "--resume with a larger --total_timesteps goes on."
        ]
    findings = [] if overall.is_clear else ["The training return did not clearly improve."]
    rows = list(read_rows(metrics, (_NEGATIVE_ENTROPY, _EXPLAINED)))
    collapsed_at = _collapse_of_entropy(rows, continuous_actions)
    since = returns.gain((_EARLY, 0.5), last)
    if collapsed_at <= _EARLY * steps and not (since and since.is_clear):
        findings.append(
            f"Entropy collapsed early, by step {collapsed_at:,.0f}, and the return has stood still "
            "since. If it is short of the best, raise ent_coef or lower the learning rate."
        )
    explained = [row[_EXPLAINED] for row in rows[len(rows) // 2 :] if _EXPLAINED in row]
    if not overall.is_clear and explained and statistics.median(explained) < _LEAST_EXPLAINED:
        findings.append(
            "The critic explains nothing of the returns. The observations may lack what they "
            "depend on: add that, or try Policy.memory."
        )
    return findings


def _collapse_of_entropy(rows: Sequence[dict[str, float]], continuous_actions: int) -> float:
    """Returns the step at which the policy had lost nearly all of its randomness, if it has."""
    points = [(r["env_steps"], -r[_NEGATIVE_ENTROPY]) for r in rows if _NEGATIVE_ENTROPY in r]
    if not points:
        return math.inf
    first = points[0][1]
    # A Gaussian's entropy is the logarithm of its spread.
    narrowed = first + continuous_actions * math.log(_COLLAPSED_SHARE)
    limit = narrowed if continuous_actions else _COLLAPSED_SHARE * first
    return next((step for step, entropy in points if entropy < limit), math.inf)
