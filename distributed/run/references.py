"""Names a user's code as plain text, so that any process can import it."""

import dataclasses
import functools
import importlib
import os
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from distributed.run.errors import SettingsError, did_you_mean


@dataclasses.dataclass(frozen=True)
class Reference:
    """A callable, as "module:name", and keyword arguments to call it with."""

    path: str
    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def load(self) -> Callable[..., Any]:
        """Imports the callable and binds `kwargs` to it."""
        target: Callable[..., Any] = import_object(self.path)
        return functools.partial(target, **self.kwargs) if self.kwargs else target

    def as_literal(self) -> str | tuple[str, dict[str, Any]]:
        """Returns the form that a gin file uses."""
        return (self.path, dict(self.kwargs)) if self.kwargs else self.path


def import_module(name: str) -> ModuleType:
    """Imports a user's module, looking in the current folder last."""
    if not name or name.startswith(".") or name.endswith(".py") or "/" in name:
        raise SettingsError(
            f"{name!r} is no module's name. For a file envs/maze.py under the current folder or "
            "PYTHONPATH, write envs.maze."
        )
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise SettingsError(
            f"Cannot import {name}: {error}. Install it, or put its folder on PYTHONPATH."
        ) from error


def import_object(path: str) -> Any:
    """Returns the object that "module:name" stands for."""
    module, _, qualified_name = path.partition(":")
    target: Any = import_module(module)
    for name in qualified_name.split("."):
        if not hasattr(target, name):
            raise SettingsError(f"{path}: {module} has no {name}.{did_you_mean(name, dir(target))}")
        target = getattr(target, name)
    return target
