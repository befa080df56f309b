"""The values that a setting can hold, such as references to code, and their forms as text."""

import ast
import copy
import dataclasses
import functools
import math
import os
from collections.abc import Callable, Mapping
from typing import Any

from distributed.config.credentials import PLACEHOLDER, filled_in
from distributed.config.errors import SettingsError
from distributed.config.user_code import import_object

RUN_SCOPE = "rollcast_run_"
"""Starts the outermost gin scope of a run whose hooks share a process with other runs."""
# Gin cannot parse every Python literal, so the others are written as {_LITERAL: 'their text'}.
_LITERAL = "__literal__"
_DEEPEST = 50


@dataclasses.dataclass(frozen=True)
class GinExpression:
    """A `@scope/name`, `@scope/name()` or `%name`, which gin evaluates where it is used."""

    text: str

    def __repr__(self) -> str:
        return self.text

    @property
    def name(self) -> str:
        return self.text[1:].removesuffix("()")

    @property
    def is_macro(self) -> bool:
        """A constant looks the same."""
        return self.text.startswith("%")

    @property
    def is_called(self) -> bool:
        return self.text.endswith("()")

    def within(self, scope: str) -> "GinExpression":
        """Returns the reference with `scope` in front, as its own scopes would replace that."""
        is_scoped = "/" in self.text and not self.is_macro
        return GinExpression(f"@{scope}/{self.text[1:]}") if scope and is_scoped else self

    def evaluate(self) -> Any:
        import gin  # A worker's interpreter needs it only for such a value.

        outermost = "".join(
            scope for scope in gin.current_scope()[:1] if scope.startswith(RUN_SCOPE)
        )
        return copy.deepcopy(gin.config.parse_value(self.within(outermost).text))


@dataclasses.dataclass(frozen=True)
class Reference:
    """A callable, as "module:name", and keyword arguments to call it with.

    Attributes:
        expression: If only gin can give the callable with its bindings, what to ask it for.
        bound: Those bindings, by which a resume knows the callable again.
    """

    path: str
    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    expression: GinExpression | None = None
    bound: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def target(self) -> Any:
        """Returns the callable, without `kwargs`."""
        return self.expression.evaluate() if self.expression else import_object(self.path)

    def load(self) -> Callable[..., Any]:
        """Returns the callable, with `kwargs` bound to it."""
        target: Callable[..., Any] = self.target()
        kwargs = evaluated(with_secrets(self.kwargs))
        return functools.partial(target, **kwargs) if kwargs else target

    def as_literal(self) -> Any:
        """Returns the form that a gin file uses."""
        name = self.expression or self.path
        return (name, dict(self.kwargs)) if self.kwargs else name

    def described(self) -> Any:
        kwargs = {**self.bound, **self.kwargs}
        return (self.path, kwargs) if kwargs else self.path


def mapped(value: Any, replace: Callable[[Any], Any]) -> Any:
    """Applies `replace` to whatever is no list, tuple or dict, keys included."""
    if isinstance(value, Mapping):
        return {mapped(key, replace): mapped(item, replace) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [mapped(item, replace) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return replace(value)


def evaluated(value: Any) -> Any:
    """Returns a copy for one call, with each gin expression evaluated anew, as gin does."""
    return mapped(value, lambda x: x.evaluate() if isinstance(x, GinExpression) else copy.copy(x))


def with_secrets(value: Any) -> Any:
    """Returns the value with its placeholders filled in; the same object if it has none."""
    leaves: list[Any] = []
    mapped(value, leaves.append)
    if not any(isinstance(leaf, str) and PLACEHOLDER.search(leaf) for leaf in leaves):
        return value
    return mapped(value, lambda leaf: filled_in(leaf) if isinstance(leaf, str) else leaf)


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
    """Returns a value as text that gin can read."""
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
    """Returns a value as JSON for people to read, in which what JSON lacks is text."""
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
