"""Tells from random play how far ahead a task's consequences lie."""

import math
import statistics
import time
from collections.abc import Callable

import numpy as np

from distributed.config.settings.sizes import Horizon
from distributed.envs.batches.batch import EnvBatch
from distributed.envs.spec.actions import legal_actions
from distributed.envs.spec.fields import Array, EnvSpec, Observation

RANDOM_STEPS = 300
_MOST_ELEMENTS = 1_024
# A policy that has learnt lasts about this much longer than one that fails at random.
_SURVIVAL_GAIN = 10
_LONGEST_SHORT_EPISODE = 100
_SHORTEST_LONG_EPISODE = 500
_MOST_SHORT_INERTIA = 0.6
_LEAST_LONG_INERTIA = 0.8


def measure_horizon(
    batch: EnvBatch, before_call: Callable[[], None], most_s: float
) -> Horizon | None:
    """Plays at random in the batch's first environment, and returns None if that takes too long.

    The horizon is short if episodes are, or if the state has little inertia, so that an action
    soon stops mattering. It is long only if episodes are long and the state changes slowly.

    Args:
        batch: The environments.
        before_call: Precedes each reset and step.
        most_s: The seconds that it may take.
    """
    spec = batch.spec
    random = np.random.default_rng(0)
    deadline = time.monotonic() + most_s
    pairs: list[tuple[Array, Array]] = []
    lengths = []
    length = 0
    before_call()
    observation = batch.reset(list(range(batch.size)))
    for _ in range(RANDOM_STEPS):
        if time.monotonic() > deadline:
            return None
        before = _continuous_elements(spec, observation)
        before_call()
        batch.send(legal_actions(spec, observation, random))
        step = batch.receive()
        observation = step.observation
        if step.idle is not None and step.idle[0]:
            continue
        length += 1
        if step.terminated[0] or step.truncated[0]:
            lengths.append(length * _SURVIVAL_GAIN if step.terminated[0] else length)
            length = 0
        else:
            pairs.append((before, _continuous_elements(spec, observation)))

    episode = statistics.fmean(lengths) if lengths else math.inf
    inertia = _inertia(np.array(pairs))
    if episode <= _LONGEST_SHORT_EPISODE or inertia < _MOST_SHORT_INERTIA:
        return "short"
    if episode >= _SHORTEST_LONG_EPISODE and inertia >= _LEAST_LONG_INERTIA:
        return "long"
    return "medium"


def _continuous_elements(spec: EnvSpec, observation: Observation) -> Array:
    boxes = [observation[f.name][0].ravel() for f in spec.observation if f.kind == "box"]
    return np.concatenate([np.zeros(0), *boxes])[:_MOST_ELEMENTS].copy()


def _inertia(pairs: Array) -> float:
    """Returns the mean correlation of an element with its next value, or NaN if none varies.

    `pairs` has the axes [step, before or after, element].
    """
    if not (pairs.size and np.isfinite(pairs).all()):
        return math.nan
    varies = np.ptp(pairs, (0, 1)) > 0
    if not varies.any():
        return math.nan
    change = np.square(pairs[:, 1] - pairs[:, 0]).mean(0)
    variance = pairs.var((0, 1))
    return float(1 - np.mean(change[varies] / (2 * variance[varies])))
