"""Turns the spaces of Gymnasium or of the old Gym into an `EnvSpec`."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from distributed.config.errors import SettingsError
from distributed.envs.spec.actions import DICT, TUPLE, composite_field
from distributed.envs.spec.fields import ACTION_MASK, PLAIN_OBSERVATION, EnvSpec, Field

_LEAVES = "Box, Discrete, MultiDiscrete or MultiBinary"
_ACTION = "action"
_MOST_CHOICES_OF_INTEGER_BOX = 1024


def spec_of(observation_space: Any, action_space: Any) -> EnvSpec:
    """Describes a pair of spaces. They are masked only if the observation holds the mask.

    Raises:
        SettingsError: A space is unsupported. The message names its field.
    """
    action = _action(action_space)
    parts = observation_space.spaces if space_kind(observation_space) == "Dict" else {}
    is_masked = action.has_choices and ACTION_MASK in parts
    skipped = set(mission_keys(observation_space))
    skipped |= {ACTION_MASK} if is_masked else set()
    fields = tuple(_observation_fields(observation_space, (), skipped))
    _require_distinct(fields, "observation")
    return EnvSpec(fields, action, is_masked)


def mission_keys(observation_space: Any) -> list[str]:
    """Returns the keys of MiniGrid's instruction, which is the same text in most of its tasks."""
    parts = observation_space.spaces if space_kind(observation_space) == "Dict" else {}
    return [
        key
        for key, part in parts.items()
        if any(base.__name__ == "MissionSpace" for base in type(part).__mro__)
    ]


def space_kind(space: Any) -> str | None:
    """Returns the name of the library's class that `space` is or derives from."""
    for base in type(space).__mro__:
        if base.__module__.startswith(("gymnasium.spaces.", "gym.spaces.")):
            return base.__name__
    return None


def _observation_fields(
    space: Any, path: tuple[str, ...], skipped: Collection[str] = ()
) -> Iterator[Field]:
    name = "/".join(path) if path else PLAIN_OBSERVATION
    label = f"The observation field '{name}'" if path else "The observation space"
    kind = space_kind(space)
    if kind not in ("Dict", "Tuple"):
        field = _leaf(space, name, label)
        if field is None:
            raise SettingsError(
                f"{label} is {_describe(space)}, which Rollcast cannot train on. "
                f"Make it a {_LEAVES}, or a Dict or Tuple of those."
            )
        yield field
        return
    parts = list(space.spaces.items() if kind == "Dict" else enumerate(space.spaces))
    if not (kept := [(key, part) for key, part in parts if key not in skipped]):
        what = f"has nothing but {', '.join(skipped)}" if parts else f"is an empty {kind}"
        raise SettingsError(f"{label} {what}. Fill it or remove it.")
    for key, part in kept:
        yield from _observation_fields(part, (*path, str(key)))


def _require_distinct(fields: Sequence[Field], whole: str) -> None:
    names = [field.name for field in fields]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise SettingsError(
            f"Two fields of the {whole} have the path {repeated[0]!r}, which is their keys as text "
            "joined with '/'. Rename one."
        )


def _action(space: Any) -> Field:
    if space_kind(space) not in ("Dict", "Tuple"):
        return _action_leaf(space, _ACTION, "The action space")
    leaves: list[Field] = []
    structure = _action_structure(space, (), leaves)
    _require_distinct(leaves, "action")
    return composite_field(_ACTION, leaves, structure)


def _action_structure(space: Any, path: tuple[str, ...], leaves: list[Field]) -> Any:
    """Returns how an action is nested, and adds its leaves to `leaves`."""
    name = "/".join(path)
    kind = space_kind(space)
    label = f"The action field '{name}'" if path else "The action space"
    if kind not in ("Dict", "Tuple"):
        leaves.append(_action_leaf(space, name, label))
        return name
    if not space.spaces:
        raise SettingsError(f"{label} is an empty {kind}. Fill it or remove it.")
    parts = list(space.spaces.items() if kind == "Dict" else enumerate(space.spaces))
    if odd := [key for key, _ in parts if not isinstance(key, str | int)]:
        raise SettingsError(f"{label} has the key {odd[0]!r}. Make it text or a whole number.")
    children = [[key, _action_structure(part, (*path, str(key)), leaves)] for key, part in parts]
    return {DICT: children} if kind == "Dict" else {TUPLE: [child for _, child in children]}


def _action_leaf(space: Any, name: str, label: str) -> Field:
    field = _leaf(space, name, label)
    if field is None:
        raise SettingsError(
            f"{label} is {_describe(space)}, which Rollcast cannot train on. Make it a {_LEAVES}, "
            "or a Dict or Tuple of those, if need be with an ActionWrapper in Env.wrappers."
        )
    if field.kind != "box" or field.numpy_type.kind == "f":
        return field
    # Whole numbers within bounds are choices; a Gaussian would be rounded behind its back.
    if max(field.high) - min(field.low) >= _MOST_CHOICES_OF_INTEGER_BOX:
        raise SettingsError(
            f"{label} {space} holds too many whole numbers to choose among. "
            "Give it the dtype float32, and round in the environment."
        )
    return dataclasses.replace(field, kind="multi_discrete" if field.shape else "discrete")


def _leaf(space: Any, name: str, label: str) -> Field | None:
    kind = space_kind(space)
    if kind not in ("Box", "Discrete", "MultiDiscrete", "MultiBinary"):
        return None
    shape, dtype = tuple(int(side) for side in space.shape), np.dtype(space.dtype).name
    if 0 in shape:
        raise SettingsError(f"{label} has the empty shape {shape}. Fill it or remove it.")
    if kind == "Box":
        return Field(
            name, "box", shape, dtype, compact_bounds(space.low), compact_bounds(space.high)
        )
    if kind == "MultiBinary":
        return Field(name, "multi_binary", shape, dtype, (0,), (1,))
    start = np.asarray(getattr(space, "start", 0), np.int64)
    if kind == "Discrete":
        return Field(
            name,
            "discrete",
            (),
            dtype,
            compact_bounds(start),
            compact_bounds(start + int(space.n) - 1),
        )
    last = start + np.asarray(space.nvec, np.int64) - 1
    return Field(name, "multi_discrete", shape, dtype, compact_bounds(start), compact_bounds(last))


def compact_bounds(values: Any) -> tuple[float, ...]:
    """Returns the bounds flat, or a single one if all are alike."""
    flat = np.ravel(values)
    if flat.dtype == bool:
        flat = flat.astype(int)
    return tuple((flat[:1] if (flat == flat[0]).all() else flat).tolist())


def _describe(space: Any) -> str:
    return "missing" if space is None else f"a {type(space).__name__}"
