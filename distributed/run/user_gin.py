"""The part of a gin config that belongs to the user's own modules and configurables."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import gin

from distributed.run.errors import SettingsError
from distributed.run.gin_reader import Binding, GinReference, Import
from distributed.run.references import Reference, import_module, import_object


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
        parameters = inspect.signature(
            configurable.__init__ if inspect.isclass(configurable) else configurable
        ).parameters
        open_ended = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        if binding.field not in parameters and not open_ended:
            raise SettingsError(
                f"{binding.origin}: {binding.selector} has no parameter {binding.field}. "
                f"It has: {', '.join(name for name in parameters if name != 'self')}."
            )
        self._bindings[binding.selector, binding.field] = binding.value
        return True

    def reference(self, written: GinReference) -> Reference:
        """Turns an `@name` into a reference that any process can import."""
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
        selectors = (written.name.rpartition("/")[2], written.name)
        bound = self._bindings.items()
        return Reference(path, {f: v for name in selectors for (s, f), v in bound if s == name})

    def text(self) -> str:
        imports = [f"import {module}" for module in self._modules]
        bindings = [f"{s}.{field} = {value!r}" for (s, field), value in self._bindings.items()]
        return "\n".join(imports + bindings)

    def _configurable(self, selector: str) -> Callable[..., Any] | None:
        # Without an import, a match would only be an accident of what this process has loaded.
        if not self._modules:
            return None
        try:
            configurable: Callable[..., Any] = gin.get_configurable(selector)
        except (ValueError, KeyError):
            return None
        return configurable


def apply_user_gin(text: str) -> None:
    """Binds the user's configurables in this process."""
    if text:
        gin.parse_config(text)
