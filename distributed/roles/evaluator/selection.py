"""The episodes that choose the best model and its way of acting, apart from the reported ones.

A policy that is chosen for a lucky score would have that luck reported as its skill. So no choice
is made on the episodes of `Evaluation.seed`, and none of those is recorded as a demonstration.
"""

import statistics
from collections.abc import Sequence

from distributed.config.settings.shared import Evaluation
from distributed.reporting.monitor import Episode

_SELECTION_OFFSET = 10_000_000
_RECORDING_OFFSET = 20_000_000
_SEED_RANGE = 2**31


def selection_seed(settings: Evaluation) -> int:
    """Returns the seed of the first episode on which choices are made."""
    return (settings.seed + _SELECTION_OFFSET) % _SEED_RANGE


def recording_seed(settings: Evaluation) -> int:
    """Returns the seed of the first episode that `play --record` plays by default."""
    return (settings.seed + _RECORDING_OFFSET) % _SEED_RANGE


def prefers_sampling(greedy: Sequence[Episode], sampled: Sequence[Episode]) -> bool:
    """Whether sampling gains more than one standard error, on episodes of the same seeds.

    The margin favours the greedy policy, which is the simpler to ship and usually the better.
    """
    gains = [ours.reward - theirs.reward for ours, theirs in zip(sampled, greedy, strict=True)]
    error = statistics.stdev(gains) / len(gains) ** 0.5 if len(gains) > 1 else 0.0
    return statistics.fmean(gains) > error
