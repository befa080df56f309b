"""The part of a gin config that belongs to the user's own modules and configurables."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import gin

from distributed.run.errors import SettingsError, did_you_mean
from distributed.run.gin_reader import Binding, GinReference, Import
from distributed.run.references import Reference, import_module, import_object
from distributed.run.values import mapped, storable


class UserGin:
    """Checks the user's imports and bindings, and keeps them as text for the roles to apply."""

    def __init__(self, imports: Iterable[Import]) -> None:
        self._modules: dict[str, None] = {}
        self._bindings: dict[tuple[str, str], Any] = {}
        for module, origin in imports:
            try:
                import_module(module)
            except SettingsError as error:
                raise SettingsError(f"{origin}: {error}") from None
            self._modules[module] = None

    def accept(self, binding: Binding) -> bool:
        """Keeps the binding if it names a parameter of one of the user's configurables."""
        configurable = self._configurable(binding.selector)
        if configurable is None:
            return False
        try:
            _check_parameter(configurable, binding)
            value = mapped(binding.value, self._checked)
        except SettingsError as error:
            raise SettingsError(f"{binding.origin}: {error}") from None
        # One configurable has several spellings, so the order must show which came last.
        self._bindings.pop((binding.selector, binding.field), None)
        self._bindings[binding.selector, binding.field] = value
        return True

    def resolved(self, value: Any) -> Any:
        """Turns each `@name` in one of Rollcast's settings into a `Reference`."""
        if isinstance(value, dict):
            return mapped(value, _refusing_references)
        if isinstance(value, list | tuple):
            items = [self.resolved(item) for item in value]
            return items if isinstance(value, list) else tuple(items)
        return self._reference(value) if isinstance(value, GinReference) else value

    def text(self) -> str:
        imports = [f"import {module}" for module in self._modules]
        bindings = [f"{s}.{field} = {value!r}" for (s, field), value in self._bindings.items()]
        return "\n".join(imports + bindings)

    def _checked(self, leaf: Any) -> Any:
        if not isinstance(leaf, GinReference):
            return storable(leaf)
        if self._configurable(leaf.name) is None:
            raise SettingsError(f"{leaf} is unknown. Import the module that makes it configurable.")
        return leaf

    def _reference(self, written: GinReference) -> Reference:
        configurable = self._configurable(written.name)
        if configurable is None:
            module, _, name = written.name.rpartition(".")
            if not module:
                raise SettingsError(
                    f"{written} is unknown. Import the module that makes it gin-configurable, "
                    f"or write @your_module.{name}."
                )
            import_object(f"{module}:{name}")
            return Reference(f"{module}:{name}")
        path = f"{configurable.__module__}:{configurable.__qualname__}"
        if import_object(path) is configurable:
            return Reference(path)
        # Importing a scoped or external configurable bypasses gin, so it takes its bindings along.
        return Reference(path, mapped(self._bound_for(written.name), _refusing_references))

    def _bound_for(self, selector: str) -> dict[str, Any]:
        """Returns a configurable's parameters, those of an inner scope over those of an outer."""
        *scopes, name = selector.split("/")
        values = {}
        for depth in range(len(scopes) + 1):
            for (bound, field), value in self._bindings.items():
                *its_scopes, its_name = bound.split("/")
                same = self._configurable(its_name) is self._configurable(name)
                if same and its_scopes == scopes[:depth]:
                    values[field] = value
        return values

    def _configurable(self, selector: str) -> Callable[..., Any] | None:
        # Without an import, a match would only be an accident of what this process has loaded.
        if not self._modules:
            return None
        try:
            configurable: Callable[..., Any] = gin.get_configurable(selector)
        except (ValueError, KeyError):
            return None
        return configurable


def _check_parameter(configurable: Callable[..., Any], binding: Binding) -> None:
    try:
        gin.config.ParsedBindingKey.parse(f"{binding.selector}.{binding.field}")
    except ValueError as error:
        function = configurable.__init__ if inspect.isclass(configurable) else configurable
        others = set(inspect.signature(function).parameters) - {"self", binding.field}
        raise SettingsError(f"{error}{did_you_mean(binding.field, others)}") from None


def _refusing_references(leaf: Any) -> Any:
    if isinstance(leaf, GinReference):
        raise SettingsError(
            f"keyword arguments are plain values, so {leaf} cannot be one. Make your class "
            "@gin.configurable, and bind its parameter without a scope."
        )
    return leaf


def apply_user_gin(text: str) -> None:
    """Binds the user's configurables in this process."""
    if text:
        gin.parse_config(text)
