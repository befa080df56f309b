"""The part of a gin config that belongs to the user's own modules and configurables."""

import contextlib
import inspect
from collections.abc import Iterable
from typing import Any

import gin

from distributed.config import values
from distributed.config.errors import SettingsError, did_you_mean
from distributed.config.gin import gin_state
from distributed.config.gin.parser import Binding, Import
from distributed.config.user_code import import_module, import_object

REQUIRED = values.GinExpression("%gin.REQUIRED")


class UserGin:
    """Checks the user's imports and bindings, and keeps them as text for the roles to apply."""

    def __init__(self, imports: Iterable[Import]) -> None:
        self._modules: dict[str, None] = {}
        self._aliases: dict[str, str] = {}
        self._bindings: dict[tuple[str, str, str], Binding] = {}
        self._is_dynamic = False
        for module, origin, alias in imports:
            if module == gin_state.DYNAMIC_REGISTRATION:
                self._is_dynamic = True
                continue
            try:
                import_module(module)
            except SettingsError as error:
                raise SettingsError(f"{origin}: {error}") from None
            self._modules[module] = None
            self._aliases[alias or module] = module

    def accept(self, binding: Binding) -> bool:
        """Keeps the binding if it names a parameter of one of the user's configurables."""
        configurable = self._configurable(binding.selector)
        if configurable is None:
            return False
        try:
            _check_parameter(configurable, binding)
        except SettingsError as error:
            raise SettingsError(f"{binding.origin}: {error}") from None
        key = (binding.selector.rpartition("/")[0], configurable.selector, binding.field)
        self._bindings.pop(key, None)
        self._bindings[key] = binding
        return True

    def check_values(self) -> None:
        """Checks the bound values. Call it once all are in, as only the last of each counts."""
        for binding in self._bindings.values():
            try:
                self.check_expressions(values.storable(binding.value))
            except SettingsError as error:
                raise SettingsError(f"{binding.origin}: {error}") from None

    def check_expressions(self, value: Any) -> None:
        for each in values.expressions_in(value):
            if each.is_macro and each.name in ("gin.REQUIRED", "REQUIRED"):
                raise SettingsError(f"{REQUIRED} is left in it. Bind a value after this line.")
            if each.is_macro and not gin_state.is_constant(each.name):
                raise SettingsError(f"the macro {each} is not defined, and is no gin constant.")
            if not each.is_macro and self._configurable(each.name) is None:
                raise SettingsError(
                    f"{each} is unknown. Import the module that makes it configurable."
                )

    def as_data(self, value: Any) -> Any:
        """Has gin evaluate the expressions in a setting that holds plain values."""
        self.check_expressions(value)
        if not values.expressions_in(value):
            return value
        try:
            with gin_state.isolated_user_gin(self.text()):
                return values.storable(values.evaluated(value))
        except SettingsError:
            raise
        except Exception as error:
            raise SettingsError(f"{value!r} raised {error!r}") from error

    def as_arguments(self, value: Any) -> Any:
        """Leaves the expressions in keyword arguments for each call to evaluate."""
        self.check_expressions(value)
        return value

    def as_code(self, value: Any) -> Any:
        """Turns each `@name` in a setting that names code into a `Reference`."""
        if isinstance(value, dict):
            return self.as_arguments(value)
        if isinstance(value, list | tuple):
            return type(value)(map(self.as_code, value))
        if not isinstance(value, values.GinExpression):
            return value
        if value.is_macro:
            with contextlib.suppress(SettingsError):
                return self.as_data(value)
            return values.Reference(value.text, expression=self.as_arguments(value))
        return self._reference(value)

    def text(self) -> str:
        lines = ["from __gin__ import dynamic_registration"] if self._is_dynamic else []
        lines += [f"import {module}" for module in self._modules]
        lines += [
            f"{b.selector}.{b.field} = {values.gin_text(b.value)}" for b in self._bindings.values()
        ]
        return "\n".join(lines)

    def _reference(self, written: values.GinExpression) -> values.Reference:
        configurable = self._configurable(written.name)
        if configurable is None:
            return self._plain_reference(written)
        target = configurable.wrapper
        bound = self._bound_for(written.name, configurable.selector)
        path = f"{target.__module__}:{target.__qualname__}"
        scope = written.name.rpartition("/")[0].partition("/")[0]
        has_own_scope = scope and any(key[0].partition("/")[0] == scope for key in self._bindings)
        with contextlib.suppress(SettingsError):
            is_decorated = import_object(path) is target
            if not (written.is_called or has_own_scope) and (is_decorated or not bound):
                return values.Reference(path)
            return values.Reference(path, {}, written, {} if is_decorated and not scope else bound)
        return values.Reference(written.text, {}, written, bound)

    def _plain_reference(self, written: values.GinExpression) -> values.Reference:
        """Reads `@module.name` as an import path, as long as gin has no part in it."""
        module, _, name = written.name.rpartition(".")
        if not module or written.is_called or "/" in module:
            fix = "" if module else f", or write @your_module.{name}"
            raise SettingsError(
                f"{written} is unknown. Import the module that makes it gin-configurable{fix}."
            )
        first, dot, rest = module.partition(".")
        path = f"{self._aliases.get(first, first)}{dot}{rest}:{name}"
        import_object(path)
        return values.Reference(path)

    def _bound_for(self, scoped_name: str, selector: str) -> dict[str, Any]:
        """Returns a configurable's parameters, those of an inner scope over those of an outer."""
        scopes = scoped_name.split("/")[:-1]
        return {
            field: binding.value
            for depth in range(len(scopes) + 1)
            for (scope, its_selector, field), binding in self._bindings.items()
            if (scope, its_selector) == ("/".join(scopes[:depth]), selector)
        }

    def _configurable(self, scoped_name: str) -> Any:
        # Without an import, a match would only be an accident of what this process has loaded.
        if not self._modules:
            return None
        return gin_state.find_configurable(scoped_name, self._modules if self._is_dynamic else ())


def _check_parameter(configurable: Any, binding: Binding) -> None:
    try:
        gin.config.ParsedBindingKey.parse(("", configurable.selector, binding.field))
    except ValueError as error:
        target = configurable.wrapped
        function = target.__init__ if inspect.isclass(target) else target
        others = set(inspect.signature(function).parameters) - {"self", binding.field}
        raise SettingsError(f"{error}{did_you_mean(binding.field, others)}") from None
