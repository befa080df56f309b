"""Turns the spaces of Gymnasium or of the old Gym into an `EnvSpec`."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from distributed.envs.spec import ACTION_MASK, PLAIN_OBSERVATION, EnvSpec, Field
from distributed.run.errors import SettingsError

_LEAVES = "Box, Discrete, MultiDiscrete or MultiBinary"
_ACTION = "action"
_MOST_CHOICES_OF_INTEGER_BOX = 1024


def spec_of(observation_space: Any, action_space: Any) -> EnvSpec:
    """Describes a pair of spaces, with no mask.

    Raises:
        SettingsError: A space is unsupported. The message names its field.
    """
    return EnvSpec(tuple(_observation_fields(observation_space, ())), _action_field(action_space))


def space_kind(space: Any) -> str | None:
    """Returns the name of the library's class that `space` is or derives from."""
    for base in type(space).__mro__:
        if base.__module__.startswith(("gymnasium.spaces.", "gym.spaces.")):
            return base.__name__
    return None


def _observation_fields(space: Any, path: tuple[str, ...]) -> Iterator[Field]:
    name = "/".join(path) or PLAIN_OBSERVATION
    label = f"The observation field '{name}'" if path else "The observation space"
    kind = space_kind(space)
    if kind not in ("Dict", "Tuple"):
        field = _leaf(space, name, label)
        if field is None:
            raise SettingsError(
                f"{label} is {_describe(space)}, which Rollcast cannot train on. "
                f"Make it a {_LEAVES}, or a Dict or Tuple of those."
            )
        if path in ((ACTION_MASK,), (_ACTION,)):
            raise SettingsError(
                f"{label} has a name that the exported policy uses itself. Rename it. "
                f"(A mask belongs in action_masks() or in info['{ACTION_MASK}'].)"
            )
        yield field
        return
    parts = list(space.spaces.items() if kind == "Dict" else enumerate(space.spaces))
    if not parts:
        raise SettingsError(f"{label} is an empty {kind}. Fill it or remove it.")
    keys = [str(key) for key, _ in parts]
    for key, (_, part) in zip(keys, parts, strict=True):
        if not key or "/" in key or keys.count(key) > 1:
            raise SettingsError(
                f"{label} has the key {key!r}. Fields are named by their keys joined with '/', "
                "so a key must be unique, not empty and free of '/'. Rename it."
            )
        yield from _observation_fields(part, (*path, key))


def _action_field(space: Any) -> Field:
    field = _leaf(space, _ACTION, "The action space")
    if field is None:
        raise SettingsError(
            f"The action space is {_describe(space)}, which Rollcast cannot train on. "
            f"Make it a single {_LEAVES}, if need be with an ActionWrapper in Env.wrappers."
        )
    if field.kind != "box" or np.dtype(field.dtype).kind == "f":
        return field
    # Whole numbers within bounds are choices; a Gaussian would be rounded behind its back.
    if max(field.high) - min(field.low) >= _MOST_CHOICES_OF_INTEGER_BOX:
        raise SettingsError(
            f"The action space {space} holds too many whole numbers to choose among. "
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
        return Field(name, "box", shape, dtype, _bound(space.low), _bound(space.high))
    if kind == "MultiBinary":
        return Field(name, "multi_binary", shape, dtype, (0,), (1,))
    start = np.asarray(getattr(space, "start", 0), np.int64)
    if kind == "Discrete":
        return Field(name, "discrete", (), dtype, _bound(start), _bound(start + int(space.n) - 1))
    last = start + np.asarray(space.nvec, np.int64) - 1
    return Field(name, "multi_discrete", shape, dtype, _bound(start), _bound(last))


def _bound(values: Any) -> tuple[float, ...]:
    flat = np.ravel(values)
    if flat.dtype == bool:
        flat = flat.astype(int)
    return tuple((flat[:1] if (flat == flat[0]).all() else flat).tolist())


def _describe(space: Any) -> str:
    return "missing" if space is None else f"a {type(space).__name__}"
