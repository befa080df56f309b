"""The seeds of a collector's environments and of its sampling."""

import random
from typing import NamedTuple

import numpy as np

from distributed.config.settings.shared import Run
from distributed.coordination.messages import RunState

_SEED_RANGE = 2**31
# Above the seeds that people give to evaluations, and below those of replaced workers.
_FIRST_SEEDS = (2**28, 2**29)


class Seeds(NamedTuple):
    envs: list[int]
    sampling: np.random.Generator


def first_env_seed(settings: Run, envs: int, index: int) -> int:
    """Returns the seed of a collector's first environment in a fresh run. The others count up."""
    first = settings.seed
    if not settings.consecutive_seeds:
        first = int(np.random.default_rng(settings.seed).integers(*_FIRST_SEEDS))
    return first + index * envs


def collector_seeds(settings: Run, envs: int, index: int | None, run: RunState) -> Seeds:
    """Returns a collector's seeds, which are new ones after each restart and resume."""
    starts = run.task_starts.get(str(index), 0)
    entropy = None if index is None else [settings.seed, index, starts, run.first_step]
    generator = np.random.default_rng(entropy)
    if index is None or starts or run.first_step:
        first = int(generator.integers(_SEED_RANGE - envs))
    else:
        first = first_env_seed(settings, envs, index)
    return Seeds(list(range(first, first + envs)), generator)


def seed_global_generators(seed: int) -> None:
    """Seeds what environments that ignore their own generator draw from."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
