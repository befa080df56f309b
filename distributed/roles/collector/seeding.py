"""The seeds of a collector's environments and of its sampling."""

import random
from typing import NamedTuple

import numpy as np

from distributed.coordination.messages import RunState

_SEED_RANGE = 2**31


class Seeds(NamedTuple):
    envs: list[int]
    sampling: np.random.Generator


def collector_seeds(seed: int, envs: int, task: int | None, run: RunState) -> Seeds:
    """Gives environment i of a fresh run seed + i, and a restarted collector new seeds."""
    starts = run.task_starts.get(str(task), 0)
    entropy = None if task is None else [seed, task, starts, run.first_step]
    generator = np.random.default_rng(entropy)
    if task is None or starts or run.first_step:
        first = int(generator.integers(_SEED_RANGE - envs))
    else:
        first = seed + task * envs
    return Seeds(list(range(first, first + envs)), generator)


def seed_global_generators(seed: int) -> None:
    """Seeds what environments that ignore their own generator draw from."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
