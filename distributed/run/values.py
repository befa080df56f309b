"""Walks the nested values of bindings, and reduces them to what config.gin can hold."""

import math
import os
from collections.abc import Callable, Mapping
from typing import Any

from distributed.run.errors import SettingsError
from distributed.run.references import Reference


def mapped(value: Any, replace: Callable[[Any], Any]) -> Any:
    """Applies `replace` to whatever is no list, tuple or dict, keys included."""
    if isinstance(value, Mapping):
        return {mapped(key, replace): mapped(item, replace) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [mapped(item, replace) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return replace(value)


def storable(value: Any) -> Any:
    """Returns the value in plain types whose `repr` gin reads back, or raises `SettingsError`."""
    return mapped(value, _storable_leaf)


def _storable_leaf(value: Any) -> Any:
    if isinstance(value, Reference):
        return storable(value.as_literal())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return storable(value.tolist())
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    raise SettingsError(
        f"{value!r} cannot be a setting. Use finite numbers, text, True, False, None, "
        "and lists and dicts of those."
    )
