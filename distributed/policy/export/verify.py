"""Checks that exported policies act as the live one does."""

import functools
from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from distributed.collection.inference import initial_state
from distributed.config.errors import RollcastError
from distributed.envs.spec.fields import Array, Observation
from distributed.policy.actor import Actor

_TOLERANCE = 1e-3
_LARGEST_TIE = 5e-3
_NUDGES = 16


class StatefulPolicy(Protocol):
    def act(self, batch: Observation) -> Array: ...

    def reset(self) -> None: ...


def check_agreement(
    live: Actor, forms: Mapping[str, StatefulPolicy], observations: Observation
) -> None:
    """Raises unless every form gives the live greedy actions, as a batch and one at a time.

    One at a time, the observations are a sequence, along which a policy carries its state.
    """
    count = len(next(iter(observations.values())))
    rows = [{n: x[row : row + 1] for n, x in observations.items()} for row in range(count)]
    at_start = functools.partial(_live_actions, live, observations, *initial_state(live, count))
    in_sequence = functools.partial(_live_actions, live, observations, *_states_along(live, rows))
    for name, form in forms.items():
        for batches, live_actions in ((rows, in_sequence), ([observations], at_start)):
            form.reset()
            actions = np.concatenate([form.act(batch) for batch in batches])
            expected = live_actions(np.zeros((count, live.noise.size), np.float32))
            wrong = _differing(live, actions, expected)
            if wrong.any() and live.env_spec.action.has_choices:
                wrong &= ~_nearly_best(live, live_actions, actions)
            if wrong.any():
                row = wrong.argmax()
                raise RollcastError(
                    f"{name} disagrees with the live policy at batch {count // len(batches)}: it "
                    f"gives {actions[row]} for {expected[row]}. Nothing was exported; the "
                    "checkpoints are kept. A Policy.encoder or model must be a pure function of "
                    "each observation, and keep what it draws at random in variables."
                )


def _live_actions(
    live: Actor, observations: Observation, state: Array, first: Array, noise: Array
) -> Array:
    return np.asarray(live.step(observations, state, first, noise).action)


def _states_along(live: Actor, rows: list[Observation]) -> tuple[Array, Array]:
    """Returns the `state` and `first` that each step of one episode is given."""
    state, first = initial_state(live, len(rows))
    first[1:] = False
    no_noise = np.zeros((1, live.noise.size), np.float32)
    for t, row in enumerate(rows[:-1] if live.state_size else ()):
        state[t + 1] = live.step(row, state[t : t + 1], first[t : t + 1], no_noise).state[0]
    return state, first


def _differing(live: Actor, actions: Array, expected: Array) -> Array:
    field = live.env_spec.action
    close = actions == expected
    if field.continuous:
        low, high = field.bounds
        scale = np.where(field.bounded, high / 2 - low / 2, 1).reshape(field.shape)
        is_near = np.isclose(actions, expected, _TOLERANCE, _TOLERANCE * scale)
        indices = len(field.choices) if field.has_choices else 0
        close |= is_near & (np.arange(field.size) >= indices).reshape(field.shape)
    differing: Array = ~close.reshape(len(expected), -1).all(axis=1)
    return differing


def _nearly_best(live: Actor, live_actions: Callable[[Array], Array], actions: Array) -> Array:
    """Finds the rows whose action is so close to the best that rounding decides between them."""
    field = live.env_spec.action
    noise = live.noise
    indices = len(field.choices)
    if field.parts or noise == ("gumbel", field.size * max(field.choices)):
        chosen = (actions.reshape(len(actions), -1) - field.bounds[0])[:, :indices]
        favoured = (chosen[..., None] == np.arange(max(field.choices))).reshape(len(actions), -1)
        favoured = np.pad(favoured, [(0, 0), (0, noise.size - favoured.shape[1])])
        nudges = [np.float32(_LARGEST_TIE) * favoured]
    else:  # The layout of another head's noise is unknown.
        nudges = list(_TOLERANCE * noise.draw(np.random.default_rng(0), _NUDGES, len(actions)))
    agreed = [~_differing(live, live_actions(nudge), actions) for nudge in nudges]
    return np.asarray(np.any(agreed, axis=0))
