"""Turns the specs of TF-Agents and dm_env into Gymnasium spaces, and converts their values."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from distributed.config.errors import SettingsError
from distributed.envs.adapters.kinds import bases_of
from distributed.envs.spec import Array

# An observed number with a wider range is taken for a count, and is not one-hot encoded.
_MOST_OBSERVED_CHOICES = 1024
# TF-Agents gives an integer spec without bounds those of its type.
_MOST_ACTION_CHOICES = 2**24


def observation_space_of(spec: Any) -> Any:
    """Raises `SettingsError`, naming the field, for a spec that has no space."""
    return _space(spec, "observation_spec()", _observation_leaf)


def action_space_of(spec: Any) -> Any:
    """Raises `SettingsError`, naming the field, for a spec that has no space."""
    return _space(spec, "action_spec()", _action_leaf)


def plain_observation(value: Any) -> Any:
    """Returns an observation with dicts for its named tuples, as its space has."""
    if isinstance(value, np.ndarray):
        return value
    if (named := _named_parts(value)) is not None:
        return {key: plain_observation(part) for key, part in named.items()}
    if isinstance(value, tuple | list):
        parts = [plain_observation(part) for part in value]
        return tuple(parts) if isinstance(value, tuple) else parts
    return value


def action_converter(spec: Any) -> Callable[[Any], Any]:
    """Returns a function from an action of the space to one with the spec's structure and types."""
    if (named := _named_parts(spec)) is not None:
        by_key = {key: action_converter(part) for key, part in named.items()}
        build = dict if isinstance(spec, Mapping) else lambda parts: type(spec)(**parts)
        return lambda action: build({key: each(action[key]) for key, each in by_key.items()})
    if isinstance(spec, tuple | list):
        in_order = [action_converter(part) for part in spec]
        return lambda action: type(spec)(each(x) for each, x in zip(in_order, action, strict=True))
    dtype = _dtype(spec)
    # Indexing with () turns an array without axes into a scalar, which can be a dict's key.
    return lambda action: np.asarray(action, dtype)[()]


def _named_parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else None


def _space(spec: Any, path: str, leaf: Callable[[Any, str], Any]) -> Any:
    if (named := _named_parts(spec)) is not None:
        return spaces.Dict([(k, _space(x, f"{path}[{k!r}]", leaf)) for k, x in named.items()])
    if isinstance(spec, tuple | list):
        return spaces.Tuple([_space(x, f"{path}[{i}]", leaf) for i, x in enumerate(spec)])
    if not (hasattr(spec, "shape") and hasattr(spec, "dtype")):
        raise SettingsError(
            f"{path} is {spec!r:.80}. Make it an array spec, or a dict, tuple or list of those."
        )
    if _dtype(spec).kind not in "biuf":
        raise SettingsError(
            f"{path} has the type {_dtype(spec)}, which Rollcast cannot train on. "
            "Encode it as numbers, or leave it out."
        )
    if any(side is None or side < 0 for side in spec.shape):
        raise SettingsError(f"{path} has the open shape {spec.shape}. Pad it to a fixed one.")
    return leaf(spec, path)


def _observation_leaf(spec: Any, _: str) -> Any:
    low, high = _bounds(spec)
    if low.dtype.kind in "iu" and not low.shape and hasattr(spec, "minimum"):
        count = int(high) - int(low) + 1
        if count <= _MOST_OBSERVED_CHOICES or "dm_env.DiscreteArray" in bases_of(spec):
            return spaces.Discrete(count, start=int(low))
    return spaces.Box(low, high, low.shape, low.dtype.type)


def _action_leaf(spec: Any, path: str) -> Any:
    low, high = _bounds(spec)
    if low.dtype.kind == "f":
        return spaces.Box(low, high, low.shape, low.dtype.type)
    is_bounded = hasattr(spec, "minimum") or low.dtype.kind == "b"
    if not is_bounded or np.any(high.astype(float) - low >= _MOST_ACTION_CHOICES):
        raise SettingsError(
            f"{path} holds integers without bounds, or too many to choose among. Give it a "
            "minimum and a maximum, or a float type."
        )
    start = low.astype(np.int64)
    counts = high.astype(np.int64) - start + 1
    if low.shape:
        return spaces.MultiDiscrete(counts, start=start)
    return spaces.Discrete(int(counts), start=int(start))


def _dtype(spec: Any) -> np.dtype[Any]:
    return np.dtype(getattr(spec.dtype, "as_numpy_dtype", spec.dtype))  # A TensorSpec has its own.


def _bounds(spec: Any) -> tuple[Array, Array]:
    """Returns both bounds, in the spec's shape and type."""
    dtype, shape = _dtype(spec), tuple(spec.shape)
    widest: tuple[Any, Any] = (-np.inf, np.inf) if dtype.kind == "f" else (False, True)
    if dtype.kind in "iu":
        widest = np.iinfo(dtype).min, np.iinfo(dtype).max
    low = np.full(shape, getattr(spec, "minimum", widest[0]), dtype)
    high = np.full(shape, getattr(spec, "maximum", widest[1]), dtype)
    if dtype.kind == "f":  # TF-Agents stores an infinite bound as the largest finite number.
        low[low == np.finfo(dtype).min], high[high == np.finfo(dtype).max] = widest
    return low, high
