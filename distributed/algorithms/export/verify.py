"""Checks that exported policies act as the live one does."""

from collections.abc import Callable, Mapping

import numpy as np

from distributed.algorithms.actor import Actor
from distributed.envs.spec import Array, Observation
from distributed.run.errors import RollcastError

_TOLERANCE = 1e-3
_NUDGES = 16


def check_agreement(
    live: Actor, forms: Mapping[str, Callable[[Observation], Array]], observations: Observation
) -> None:
    """Raises unless every form gives the live greedy actions, one at a time and as a batch."""
    count = len(next(iter(observations.values())))
    zeros = np.zeros((count, live.head.noise.size), np.float32)
    expected = live.act(observations, zeros).action.numpy()
    for name, act in forms.items():
        singly = [
            act({n: x[row : row + 1] for n, x in observations.items()}) for row in range(count)
        ]
        for size, actions in ((1, np.concatenate(singly)), (count, act(observations))):
            wrong = _differing(live, actions, expected)
            if wrong.any() and live.env_spec.action.kind != "box":
                wrong &= ~_tied(live, observations, expected)
            for row in np.flatnonzero(wrong):
                raise RollcastError(
                    f"{name} disagrees with the live policy at batch {size}: it gives "
                    f"{actions[row]} for {expected[row]}. Nothing was exported; the checkpoints "
                    "are kept. A Policy.encoder must be a pure function of each observation."
                )


def _differing(live: Actor, actions: Array, expected: Array) -> Array:
    field = live.env_spec.action
    close = actions == expected
    if field.kind == "box":
        low, high = field.bounds
        scale = np.where(field.bounded, high / 2 - low / 2, 1).reshape(field.shape)
        close = np.isclose(actions, expected, _TOLERANCE, _TOLERANCE * scale)
    differing: Array = ~close.reshape(len(expected), -1).all(axis=1)
    return differing


def _tied(live: Actor, observations: Observation, expected: Array) -> Array:
    """Finds the rows whose two best choices are so close that rounding decides between them."""
    random = np.random.default_rng(0)
    tied = np.zeros(len(expected), bool)
    for _ in range(_NUDGES):
        nudge = _TOLERANCE * live.head.noise.draw(random, len(expected))
        tied |= _differing(live, live.act(observations, nudge).action.numpy(), expected)
    return tied
