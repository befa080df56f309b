"""Reads the SPACES message, in which a simulator build describes itself."""

import json
import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from distributed.config.errors import did_you_mean
from distributed.envs.spec.actions import DICT, composite_field
from distributed.envs.spec.fields import ACTION_MASK, PLAIN_OBSERVATION, Array, EnvSpec, Field
from distributed.envs.spec.spaces import compact_bounds

_ACTION = "action"
_MOST_ELEMENTS = 2**26
_MOST_AXES = 8
_MOST_CHOICES = 2**20
_INT32 = np.iinfo(np.int32)
_FLOATS = ("float16", "float32", "float64")
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_KEYS_BY_KIND = {
    "box": ("shape", "dtype", "low", "high"),
    "discrete": ("n", "start"),
    "multi_discrete": ("nvec", "start"),
    "multi_binary": ("n",),
}


class Description(NamedTuple):
    """What a build hosts.

    Attributes:
        spec: The spaces of each environment.
        envs: How many environments there are.
        metrics: The names of the numbers that follow each result.
        renders: Whether it answers RENDER.
    """

    spec: EnvSpec
    envs: int
    metrics: tuple[str, ...]
    renders: bool


def read_description(payload: bytes, wanted_envs: int, version: int = 2) -> Description:
    """Parses a SPACES message, or raises a `ValueError` that names the faulty part."""
    try:
        data = json.loads(payload)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON ({error})") from None
    _check_keys("it", data, ("envs", "observation", "action", "masked", "metrics", "renders"))
    envs = _whole("envs", data.get("envs"), 1, wanted_envs)
    action = _action(data.get("action"), version)
    if any(leaf.kind == "box" and leaf.dtype not in _FLOATS for leaf in action.parts or [action]):
        raise ValueError("a box action needs a float dtype; for whole numbers use multi_discrete")
    masked, renders = (_flag(key, data.get(key, False)) for key in ("masked", "renders"))
    if masked and not action.has_choices:
        raise ValueError("a box action cannot be masked")
    metrics = data.get("metrics", [])
    if not isinstance(metrics, list) or not all(isinstance(name, str) for name in metrics):
        raise ValueError("metrics must be a list of names")
    spec = EnvSpec(_observation(data.get("observation")), action, masked)
    return Description(spec, envs, tuple(metrics), renders)


def _observation(data: Any) -> tuple[Field, ...]:
    if not isinstance(data, list):
        return (_field(PLAIN_OBSERVATION, data),)
    return _named_fields("observation", data)


def _action(data: Any, version: int) -> Field:
    if not isinstance(data, list):
        return _field(_ACTION, data)
    if version < 2:
        raise ValueError("a list of actions needs version 2 of the protocol in HELLO")
    leaves = _named_fields(_ACTION, data)
    return composite_field(_ACTION, leaves, {DICT: [[leaf.name, leaf.name] for leaf in leaves]})


def _named_fields(label: str, data: list[Any]) -> tuple[Field, ...]:
    fields: dict[str, Field] = {}
    for leaf in data:
        name = leaf.pop("name", None) if isinstance(leaf, dict) else None
        if not isinstance(name, str) or name in ("", _ACTION, ACTION_MASK, *fields):
            raise ValueError(
                f"each {label} needs a name of its own, other than {_ACTION} and {ACTION_MASK}"
            )
        fields[name] = _field(name, leaf)
    if not fields:
        raise ValueError(f"{label} is an empty list")
    return tuple(fields.values())


def _field(name: str, data: Any) -> Field:
    kind = data.get("kind") if isinstance(data, dict) else None
    if not isinstance(kind, str) or kind not in _KEYS_BY_KIND:
        raise ValueError(f"{name} must be an object with a kind from {', '.join(_KEYS_BY_KIND)}")
    _check_keys(name, data, ("kind", *_KEYS_BY_KIND[kind]))
    if kind == "box":
        return _box(name, data)
    if kind == "multi_binary":
        flags = _whole(f"{name}.n", data.get("n"), 1, _MOST_CHOICES)
        return Field(name, "multi_binary", (flags,), "int8", (0,), (1,))
    if kind == "discrete":
        counts = [_whole(f"{name}.n", data.get("n"), 1, _MOST_CHOICES)]
    else:
        counts = _wholes(f"{name}.nvec", data.get("nvec"), 1, _MOST_CHOICES)
        if not counts:
            raise ValueError(f"{name}.nvec is empty")
    starts = _per_element(f"{name}.start", data.get("start", 0), len(counts))
    low = np.array(_wholes(f"{name}.start", starts, _INT32.min, _INT32.max - _MOST_CHOICES))
    bounds = compact_bounds(low), compact_bounds(low + counts - 1)
    if kind == "discrete":
        return Field(name, "discrete", (), "int64", *bounds)
    return Field(name, "multi_discrete", (len(counts),), "int64", *bounds)


def _box(name: str, data: dict[str, Any]) -> Field:
    shape = tuple(_wholes(f"{name}.shape", data.get("shape"), 1, _MOST_ELEMENTS))
    size = math.prod(shape)
    if size > _MOST_ELEMENTS or len(shape) > _MOST_AXES:
        raise ValueError(f"{name}.shape is over {_MOST_ELEMENTS:,} elements or {_MOST_AXES} axes")
    dtype = data.get("dtype", "float32")
    if dtype not in _FLOATS + _INTEGERS:
        raise ValueError(f"{name}.dtype must be one of {', '.join(_FLOATS + _INTEGERS)}")
    widest = (-math.inf, math.inf)
    if dtype in _INTEGERS:
        widest = (np.iinfo(dtype).min, np.iinfo(dtype).max)
    low = _bound(f"{name}.low", data.get("low"), size, widest[0])
    high = _bound(f"{name}.high", data.get("high"), size, widest[1])
    if not np.all((widest[0] <= low) & (low <= high) & (high <= widest[1])):
        raise ValueError(f"{name} needs low <= high, both within the range of {dtype}")
    return Field(name, "box", shape, dtype, compact_bounds(low), compact_bounds(high))


def _bound(label: str, value: Any, size: int, default: float) -> Array:
    values = [default if each is None else each for each in _per_element(label, value, size)]
    if not all(type(each) is float or (type(each) is int and abs(each) < 2**64) for each in values):
        raise ValueError(f"{label} must hold numbers or null")
    return np.array(values, np.float64)


def _per_element(label: str, value: Any, size: int) -> list[Any]:
    if not isinstance(value, list):
        return [value]
    if len(value) != size:
        raise ValueError(f"{label} must be one number or a flat list of {size}, not {len(value)}")
    return value


def _check_keys(label: str, data: Any, known: Collection[str]) -> None:
    if not isinstance(data, dict):
        raise ValueError(f"{label} must be a JSON object")
    for key in data:
        if key not in known:
            hint = did_you_mean(key, known).strip()
            raise ValueError(f"{label} has the unknown key {key!r}" + (hint and f" ({hint})"))


def _whole(label: str, value: Any, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(
            f"{label} must be a whole number from {least} to {most}, not {value!r:.40}"
        )
    return value


def _wholes(label: str, values: Any, least: int, most: int) -> list[int]:
    if not isinstance(values, list):
        raise ValueError(f"{label} must be a list of whole numbers")
    return [_whole(f"each of {label}", value, least, most) for value in values]


def _flag(label: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{label} must be true or false")
    return value
