"""Names a user's code as plain text, so that any process can find it."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from distributed.config.credentials import PLACEHOLDER, filled_in
from distributed.config.user_code import import_object

RUN_SCOPE = "rollcast_run_"
"""Starts the outermost gin scope of a run whose hooks share a process with other runs."""


@dataclasses.dataclass(frozen=True)
class GinExpression:
    """`@scope/name`, `@scope/name()` or `%name`, which gin evaluates where it is used."""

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
        """A reference with scopes replaces the scope that it is used in, so it must name it."""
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
