"""Expands gin's `%macros`. As in gin, the last definition counts, wherever it stands."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from distributed.config.errors import SettingsError, did_you_mean
from distributed.config.gin.parser import Binding, Import, Statement
from distributed.config.gin.shorthands import Merge
from distributed.config.settings.section import Section
from distributed.config.settings.suggestions import advice_for_name
from distributed.config.values import GinExpression, expressions_in, mapped

_MOST_VALUES = 200_000


def without_macros(
    statements: Sequence[Statement], sections: Iterable[type[Section]]
) -> list[Statement]:
    """Returns the imports, then the bindings with every defined macro replaced by its value."""
    imports = [each for each in statements if isinstance(each, Import)]
    bindings = [each for each in statements if isinstance(each, Binding)]
    definitions = {binding.selector: binding for binding in bindings if not binding.field}
    expansion = _Expansion(definitions, bool(imports))
    expanded = [expansion.of(binding) for binding in bindings if binding.field]
    # `learning_rate = 0.1` is valid gin, and would silently do nothing.
    for section in sections:
        for name in section.field_names():
            if name in definitions and name not in expansion.used:
                raise SettingsError(
                    f"{definitions[name].origin}: {name} defines a macro that nothing uses. "
                    f"Did you mean {section.__name__}.{name}?"
                )
    return [*imports, *expanded]


def sb3_macro_warnings(statements: Sequence[Statement], algorithm: str) -> list[str]:
    """Warns of unused macros that have a name of Stable-Baselines3, as `use_sde = True` has."""
    bindings = [each for each in statements if isinstance(each, Binding)]
    return [
        f"{each.origin}: {each.selector} defines a macro that nothing uses.{advice}"
        for each in bindings
        if not each.field
        and (advice := advice_for_name(each.selector, algorithm))
        and not any(e.name == each.selector for b in bindings for e in expressions_in(b.value))
    ]


class _Expansion:
    def __init__(self, definitions: dict[str, Binding], has_imports: bool) -> None:
        self._definitions, self._has_imports = definitions, has_imports
        self._values = 0
        self.used: set[str] = set()

    def of(self, binding: Binding) -> Binding:
        if isinstance(binding.value, Merge):
            return binding
        try:
            return binding._replace(value=mapped(binding.value, functools.partial(self._leaf, ())))
        except (SettingsError, TypeError, RecursionError) as error:
            raise SettingsError(f"{binding.origin}: {error}") from None

    def _leaf(self, within: tuple[str, ...], value: Any) -> Any:
        self._values += 1
        if within and self._values > _MOST_VALUES:
            raise SettingsError(f"the macro %{within[0]} expands to too many values.")
        if not isinstance(value, GinExpression):
            return value
        name = value.name
        if not value.is_macro:
            # Gin evaluates a macro inside a scope of its name, in place of the caller's.
            is_evaluated_here = within and value.is_called and "/" not in name
            return GinExpression(f"@{within[-1]}/{name}()") if is_evaluated_here else value
        if name not in self._definitions:
            if not self._has_imports and name not in ("gin.REQUIRED", "REQUIRED"):
                hint = did_you_mean(name, self._definitions)
                raise SettingsError(f"the macro %{name} is not defined.{hint}")
            return value  # It may be a constant of an imported module.
        if name in within:
            raise SettingsError(f"the macro %{name} is defined by itself.")
        self.used.add(name)
        return mapped(self._definitions[name].value, functools.partial(self._leaf, (*within, name)))
