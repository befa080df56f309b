"""Makes and checks actions, and converts Dict and Tuple ones to a flat vector and back."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from distributed.envs.spec.fields import ACTING, ACTION_MASK, Array, EnvSpec, Field, Observation
from distributed.envs.spec.seats import SeatView

DICT, TUPLE = "dict", "tuple"
"""`Field.structure` is a part's path, `{DICT: [[key, child], ...]}` or `{TUPLE: [child, ...]}`."""


def composite_field(name: str, leaves: Sequence[Field], structure: Any) -> Field:
    """Joins an action's parts in one float64 vector, the discrete ones first."""
    parts = tuple(sorted(leaves, key=lambda leaf: leaf.kind == "box"))
    low, high = (np.concatenate([part.bounds[side] for part in parts]) for side in (0, 1))
    bounds = (tuple(map(float, bound)) for bound in (low, high))
    described = {"parts": parts, "structure": json.dumps(structure)}
    return Field(name, "composite", low.shape, "float64", *bounds, **described)  # type: ignore[arg-type]


def leaves_of_actions(field: Field, flat: Array) -> dict[str, Array]:
    """Returns each part by its path, in its own shape and type. Leading axes are kept."""
    return {
        part.name: flat[..., place].astype(part.dtype).reshape((*flat.shape[:-1], *part.shape))
        for part, place in field.placed_parts
    }


def flat_actions(field: Field, leaves: Mapping[str, Any]) -> Array:
    """Undoes `leaves_of_actions` for a batch."""
    columns = [np.reshape(leaves[part.name], (-1, part.size)) for part in field.parts]
    return np.concatenate(columns, axis=1, dtype=field.dtype)


def as_env_action(field: Field, action: Array) -> Any:
    """Returns one action as its space holds it, or a batch of them as a vector environment does."""
    if field.kind != "composite":
        return int(action) if field.kind == "discrete" and not action.shape else action
    leaves = leaves_of_actions(field, action)
    values = {part.name: as_env_action(part, leaves[part.name]) for part in field.parts}
    return _nested(field.tree, values)


def random_action(field: Field, mask: Array | None, random: np.random.Generator) -> Array:
    """Draws uniformly among the legal choices. An unbounded number stays within 1 of zero."""
    if field.kind == "discrete" and mask is not None:
        legal = np.flatnonzero(mask)
        return np.array(field.low[0] + legal[random.integers(len(legal))], field.dtype)
    low, high = field.bounds
    if field.parts:
        sides = filter(None, (field.discrete, field.continuous))
        action = np.concatenate([random_action(side, mask, random) for side in sides])
    elif field.kind == "box":
        middle = np.clip(0.0, low, high)
        near = np.maximum(low, middle - 1), np.minimum(high, middle + 1)
        action = random.uniform(*np.where(field.bounded, (low, high), near))
    else:
        flags = np.ones(sum(field.choices), bool) if mask is None else mask
        by_element = np.split(flags, np.cumsum(field.choices)[:-1])
        action = low + [random.choice(np.flatnonzero(legal)) for legal in by_element]
    return action.astype(field.dtype).reshape(field.shape)


def legal_actions(spec: EnvSpec, observation: Observation, random: np.random.Generator) -> Array:
    """Draws an action for each row of a batch that is to act.

    Numbers stay within 1 of zero, since a wide range's end may be more than a simulator can take.
    """
    count = len(observation[spec.observation[0].name])
    actions = np.zeros((count, *spec.action.shape), spec.action.dtype)
    for row in np.flatnonzero(observation[ACTING]) if spec.agents else range(count):
        view = SeatView.of(spec, row % spec.rows_per_env)
        field = dataclasses.replace(view.spec.action, widest_range=0)
        mask = legal_choices(view.spec, view.own(observation), row)
        view.put_actions(actions, [row], random_action(field, mask, random))
    return actions


def legal_choices(spec: EnvSpec, observation: Observation, row: int) -> Array | None:
    """Returns a row's action mask or, without one, which rows of the chosen set are present."""
    if spec.masked:
        return np.asarray(observation[ACTION_MASK][row])
    if not spec.action.row_of:
        return None
    is_present: Array = observation[spec.action.row_of][row].any(1)
    return is_present if is_present.any() else None


def checked_action(field: Field, action: Any, mask: Array | None) -> Array:
    """Undoes `as_env_action` for one action.

    Raises:
        ValueError: It is not in the space, or the mask forbids it.
    """
    try:
        if field.parts:
            leaves = dict(values_by_path(field.tree, action))
            action = np.concatenate([np.ravel(leaves[part.name]) for part in field.parts])
        flat = np.asarray(action, np.float64).reshape(field.size)
    except (TypeError, ValueError, KeyError):
        raise ValueError("that does not have the action space's shape.") from None
    low, high = field.bounds
    count = len(field.choices) if field.has_choices else 0
    if not ((low <= flat) & (flat <= high) & np.isfinite(flat)).all() or (flat[:count] % 1).any():
        raise ValueError("that is outside the action space.")
    if mask is not None:
        firsts = np.cumsum((0, *field.choices[:-1]))
        if not mask[firsts + (flat - low)[:count].astype(int)].all():
            raise ValueError("the action_mask forbids that.")
    return flat.astype(field.dtype).reshape(field.shape)


def values_by_path(tree: Any, nested: Any) -> Iterator[tuple[str, Any]]:
    """Yields the leaves of what is nested like an action. Parts may be None or left out.

    Raises:
        ValueError: It is nested otherwise, or has a key that the action lacks.
    """
    if nested is None:
        return
    if isinstance(tree, str):
        yield tree, nested
    elif DICT in tree and isinstance(nested, Mapping) and nested.keys() <= dict(tree[DICT]).keys():
        for key, child in tree[DICT]:
            yield from values_by_path(child, nested.get(key))
    elif TUPLE in tree and isinstance(nested, tuple | list):
        for child, value in zip(tree[TUPLE], nested, strict=True):
            yield from values_by_path(child, value)
    else:
        raise ValueError(f"{nested!r:.80} is not nested as the action is.")


def _nested(tree: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(tree, str):
        return values[tree]
    if DICT in tree:
        return {key: _nested(child, values) for key, child in tree[DICT]}
    return tuple(_nested(child, values) for child in tree[TUPLE])
