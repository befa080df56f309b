"""The values that a setting can hold, and their forms as gin text and as JSON."""

import ast
import math
import os
from collections.abc import Mapping
from typing import Any

from distributed.config.errors import SettingsError
from distributed.config.references import GinExpression, Reference, mapped

# Gin cannot parse every Python literal, so the others are written as {_LITERAL: 'their text'}.
_LITERAL = "__literal__"
_DEEPEST = 50


def storable(value: Any) -> Any:
    """Returns the value in types that config.gin can hold, or raises `SettingsError`."""
    check_nesting(value)
    return mapped(value, _storable_leaf)


def check_nesting(value: Any) -> None:
    """Refuses lists and dicts so deep that reading them back would exhaust the stack."""
    level = [value]
    for _ in range(_DEEPEST + 1):
        nests = {id(x): x for x in level if isinstance(x, Mapping | list | tuple | set)}
        if not nests:
            return
        level = [item for nest in nests.values() for item in nest]
        level += [item for x in nests.values() if isinstance(x, Mapping) for item in x.values()]
    raise SettingsError(f"A value is nested more than {_DEEPEST} levels deep.")


def expressions_in(value: Any) -> list[GinExpression]:
    leaves: list[Any] = []
    mapped(value, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, GinExpression)]


def gin_text(value: Any) -> str:
    """Is `repr`, for what gin can read."""
    return repr(mapped(value, _gin_leaf))


def from_gin(value: Any) -> Any:
    """Takes what gin has parsed from `gin_text`, and returns the value."""
    if isinstance(value, dict) and list(value) == [_LITERAL]:
        try:
            return ast.literal_eval(value[_LITERAL])
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise SettingsError(
                f"{_LITERAL} takes the text of a Python literal, not {value[_LITERAL]!r:.80}."
            ) from None
    if isinstance(value, dict):
        return {key: from_gin(item) for key, item in value.items()}
    return type(value)(map(from_gin, value)) if isinstance(value, list | tuple) else value


def json_form(value: Any) -> Any:
    """For people to read: what JSON lacks becomes text."""
    if isinstance(value, Mapping):
        return {k if isinstance(k, str | int) else repr(k): json_form(v) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [json_form(item) for item in value]
    is_number = isinstance(value, int | float) and abs(value) != math.inf
    return value if is_number or isinstance(value, str | None) else repr(value)


class _Text(GinExpression):
    """Has its text as its `repr`."""


def _gin_leaf(value: Any) -> Any:
    if isinstance(value, set | complex) or value is ...:
        return {_LITERAL: repr(_literal_leaf(value))}
    return _literal_leaf(value)


def _literal_leaf(value: Any) -> Any:
    if isinstance(value, set) and value:  # In an order that does not differ between processes.
        return _Text("{" + ", ".join(sorted(repr(mapped(x, _literal_leaf)) for x in value)) + "}")
    if isinstance(value, float) and math.isinf(value):
        return _Text("1e999" if value > 0 else "-1e999")
    return _Text("...") if value is ... else value


def _storable_leaf(value: Any) -> Any:
    if isinstance(value, GinExpression | Reference):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return storable(value.tolist())
    if type(value) is set:
        return set(map(storable, value))
    if value is None or value is ... or type(value) in (bool, int, str, bytes):
        return value
    if type(value) in (float, complex) and value == value:
        return value
    raise SettingsError(
        f"{value!r} cannot be a setting. Use Python literals: finite numbers, text, True, False, "
        "None, and lists, dicts and sets of those. A gin @reference can stand for anything else."
    )
