"""Picks, checks and casts what a step gives: observations, masks, rewards and metrics."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from distributed.config.errors import EnvError
from distributed.config.settings.shared import Env
from distributed.envs.spec.actions import TUPLE, values_by_path
from distributed.envs.spec.fields import (
    ACTION_MASK,
    PLAIN_OBSERVATION,
    Array,
    EnvSpec,
    Field,
    Observation,
)
from distributed.envs.spec.spaces import mission_keys

NO_DECISION = "no_decision"
"""The key by which the info of a reset says that the episode is over before its first step."""
_SCALARS = (int, float, np.floating, np.integer, np.bool_)


class MismatchError(EnvError, ValueError):
    """A value does not fit its space."""


def leaves_of(fields: Sequence[Field], observation: Any) -> Observation:
    """Returns a copy of each leaf of one observation, in its field's type.

    Raises:
        MismatchError: A leaf is missing, has the wrong shape or would be changed by the cast.
    """
    alone = len(fields) == 1
    return {field.name: _cast(field, _pick(field.name, observation, alone)) for field in fields}


def leaf_storer(fields: Sequence[Field], batch: Observation) -> Callable[[Any, int], None]:
    """Returns what writes `leaves_of` into a row of `batch`, and copies a leaf that fits once."""
    slots = [
        (None if "/" in f.name else f.name, f.numpy_type, f.shape, batch[f.name], f) for f in fields
    ]
    ndarray = np.ndarray

    def store(observation: Any, row: int) -> None:
        leaves = observation if type(observation) is dict else {}
        for key, dtype, shape, column, field in slots:
            value: Any = leaves.get(key)
            if not (type(value) is ndarray and value.dtype is dtype and value.shape == shape):
                value = _cast(field, _pick(field.name, observation, len(fields) == 1))
            column[row] = value

    return store


def mask_in(observation: Any) -> Any:
    """Returns the action mask that an observation holds, if it does."""
    if isinstance(observation, Mapping):
        return observation.get(ACTION_MASK)
    return getattr(observation, ACTION_MASK, None) if isinstance(observation, tuple) else None


def mask_of(action: Field, mask: Any) -> Array:
    """Returns one action mask as flat flags, one for each choice of each element.

    The mask of a composite `action` may be nested as that is. A part without one allows all. That
    of a MultiBinary may be Gymnasium's, with a 0, a 1 or a 2 for each element.

    Raises:
        MismatchError: It does not hold one flag for each choice.
    """
    if action.parts and _is_nested_like(action, mask):
        return _mask_of_parts(action, mask)
    try:
        flags = _flatten(mask)
    except (TypeError, ValueError):
        flags = np.asarray(None)
    if flags.dtype.kind not in "biuf":
        raise MismatchError(f"The action_mask must be an array of flags, not {mask!r:.80}.")
    if action.kind == "multi_binary" and flags.size == action.size:
        return _mask_of_switches(flags)
    if flags.size != (needed := sum(action.choices)):
        raise MismatchError(
            f"The action_mask has {flags.size} flags, but the action space needs {needed}: "
            "one for each choice of each element, which is two for a MultiBinary element."
        )
    return flags != 0


def check_masks(spec: EnvSpec, observation: Observation) -> None:
    """Raises `EnvError` unless each row of a batch has a legal action."""
    if spec.masked and not spec.action.allows_a_choice(observation[ACTION_MASK]):
        raise EnvError(
            "The environment's action_mask allows no action, though the episode goes on. Allow a "
            "choice for each element of the action, or end the episode."
        )


def last_mask(action: Field, mask: Array | None) -> Array:
    """Returns the mask of an episode's last state, which allows all if it would allow nothing."""
    is_usable = mask is not None and action.allows_a_choice(mask)
    return cast(Array, mask) if is_usable else np.ones(sum(action.choices), bool)


def has_undeclared_mask(observation: Any, settings: Env) -> bool:
    """Whether an observation, whose space declares no action mask, holds one to be obeyed."""
    return mask_in(observation) is not None and "undeclared_mask" not in settings.tolerate


def _mask_of_switches(locks: Array) -> Array:
    """Reads Gymnasium's form, in which 0 or 1 forces that value and 2 leaves it free."""
    # Flags would be read as locks, though they more likely mean "may be switched on".
    if locks.dtype.kind not in "iu" or not np.isin(locks, (0, 1, 2)).all():
        raise MismatchError(
            f"The action_mask of a MultiBinary is {locks!r:.80}. Give two flags for each element, "
            "or one whole number as Gymnasium takes it: 0 or 1 forces the value, and 2 frees it."
        )
    return np.stack([locks != 1, locks != 0], axis=1).ravel()


def _is_nested_like(action: Field, mask: Any) -> bool:
    if isinstance(mask, tuple | list) and len(mask) == len(action.tree.get(TUPLE, ())):
        return not all(map(np.isscalar, mask))
    return isinstance(mask, Mapping)


def _mask_of_parts(action: Field, mask: Any) -> Array:
    discrete = [part for part in action.parts if part.has_choices]
    try:
        given = dict(values_by_path(action.tree, mask))
        fits = not given or any(part.name in given for part in discrete)
    except ValueError:
        fits = False
    if not fits:
        raise MismatchError(
            f"The action_mask must be flat, or nested as the action is, not {mask!r:.200}. "
            f"The discrete parts are: {', '.join(part.name for part in discrete)}."
        )
    flags = [given.get(part.name, np.ones(sum(part.choices), bool)) for part in discrete]
    return np.concatenate([mask_of(p, x) for p, x in zip(discrete, flags, strict=True)])


def _flatten(mask: Any) -> Array:
    # A MultiDiscrete's mask may come as one part per element, of unequal sizes.
    if isinstance(mask, tuple | list) and mask and not np.isscalar(mask[0]):
        return np.concatenate([_flatten(part) for part in mask])
    return np.asarray(mask).ravel()


def _pick(name: str, observation: Any, alone: bool) -> Any:
    if type(observation) is dict and name in observation and "/" not in name:  # The usual Dict.
        return observation[name]
    is_plain = alone and name == PLAIN_OBSERVATION
    if is_plain and (type(observation) is np.ndarray or not _has_key(observation, name)):
        return observation
    for value in _values_at(name.split("/"), observation):
        return value
    raise MismatchError(
        f"The observation has no field '{name}'. Make it match observation_space, part for part."
    )


def _values_at(parts: list[str], parent: Any) -> Iterator[Any]:
    """Yields what is at a path, in each way to join its parts, as a key may hold a '/'."""
    for count in range(1, len(parts) + 1):
        try:
            child = _child(parent, "/".join(parts[:count]))
        except (LookupError, TypeError, ValueError):
            continue
        if count == len(parts):
            yield child
        else:
            yield from _values_at(parts[count:], child)


def _has_key(value: Any, key: str) -> bool:
    return key in (value if isinstance(value, Mapping) else getattr(value, "_fields", ()))


def _child(parent: Any, key: str) -> Any:
    if not isinstance(parent, Mapping):
        return getattr(parent, key) if _has_key(parent, key) else parent[int(key)]
    if key in parent:
        return parent[key]
    return {str(other): value for other, value in parent.items()}[key]


def _cast(field: Field, value: Any) -> Array:
    dtype = field.numpy_type
    if type(value) is np.ndarray and value.dtype is dtype and value.shape == field.shape:
        return value.copy()
    try:
        given = np.asarray(value)
    except (TypeError, ValueError):
        given = np.asarray(None)
    if given.dtype.kind not in "biuf":
        raise _mismatch(field, f"is {value!r:.80}, but its space holds numbers")
    if given.shape != field.shape:
        raise _mismatch(field, f"has the shape {given.shape}, but its space has {field.shape}")
    if dtype.kind == "f" or given.dtype == dtype:
        return given.astype(dtype, order="C")
    with np.errstate(invalid="ignore"):
        converted = given.astype(dtype, order="C")
    changed = converted != given
    if changed.any():
        raise _mismatch(field, f"holds {given[changed][0]}, which its space's {dtype} cannot hold")
    return converted


def _mismatch(field: Field, fault: str) -> MismatchError:
    return MismatchError(
        f"The field '{field.name}' {fault}. Correct the observation or observation_space."
    )


def number_of(name: str, value: Any) -> float:
    """Returns a scalar, or an array's only element, as a float. Raises `EnvError` otherwise."""
    if isinstance(value, _SCALARS):
        return float(value)
    try:
        return float(np.asarray(value).item() + 0)
    except (TypeError, ValueError):
        raise EnvError(f"The {name} is {value!r:.80}. Make it a single number.") from None


def metrics_of(names: Sequence[str], info: Mapping[str, Any] | None) -> dict[str, float]:
    """Returns those of `names` that an episode's last info holds."""
    held = info or {}
    return {
        name: number_of(f"value of info['{name}'], which Env.info_metrics names,", held[name])
        for name in names
        if held.get(name) is not None
    }


def task_of(key: str | None, info: Mapping[str, Any] | None, at_reset: Any = None) -> str | None:
    """Returns the task that an episode's last info names, or else the one that its reset did."""
    if key is None:
        return None
    task = (info or {}).get(key)
    task = at_reset if task is None else task
    if task is None:
        raise EnvError(
            f"Env.task_key is {key!r}, and an episode ended without that in its info. Give it in "
            "the info of the last step or, unless the environment is a vector one, of reset()."
        )
    return str(task)


class ConstantMissions:
    """Remembers the first observation's missions.

    Attributes:
        keys: Those of the observation to watch; for most environments, none.
    """

    def __init__(self, settings: Env, observation_space: Any) -> None:
        is_tolerated = "varying_mission" in settings.tolerate
        self.keys = [] if is_tolerated else mission_keys(observation_space)
        self._first: dict[str, Any] = {}

    def check(self, observation: Any) -> None:
        """Raises `EnvError` if a mission is another than before."""
        for key in self.keys:
            mission = observation.get(key)
            first = self._first.setdefault(key, mission)
            if mission != first:
                raise EnvError(
                    f"The observation's {key!r} was {first!r} and then {mission!r}, and a policy "
                    "cannot see text. Encode it, with Env.wrappers = "
                    "['minigrid.wrappers:DictObservationSpaceWrapper']. If the task can be solved "
                    "without it, set Env.tolerate = ['varying_mission']."
                )
