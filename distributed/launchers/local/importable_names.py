"""Names a class or function of the calling program, so that the roles can import it."""

import ast
import inspect
import sys
from pathlib import Path
from typing import Any

from distributed.config.errors import SettingsError

GUARD = '`if __name__ == "__main__":`'


def importable_name(target: Any, keyword: str) -> str:
    """Returns "module:name", or raises `SettingsError` with the fix."""
    if not (inspect.isclass(target) or inspect.isfunction(target)):
        raise SettingsError(
            f"{keyword} takes a name, a class or a function, not {target!r}. Each process makes "
            "its own, so give the class, and its arguments as keyword arguments."
        )
    module = target.__module__
    name = target.__qualname__
    if "<" in name:
        raise SettingsError(
            f"{keyword}={name} cannot be imported by the other processes. Define it with `class` "
            "or `def` at the top level of a module."
        )
    return f"{script_module(name) if module == '__main__' else module}:{name}"


def script_module(name: str) -> str:
    """Returns the module from which another process gets `name`, which the script defines."""
    main = sys.modules["__main__"]
    script = Path(getattr(main, "__file__", ""))
    if not script.is_file() or script.suffixes != [".py"]:
        raise SettingsError(
            f"{name} is defined in a notebook, a prompt or a script whose name cannot be "
            "imported. Move it to a module such as my_env.py, and import it from there."
        )
    guarded = [
        node
        for node in ast.parse(script.read_bytes()).body
        if isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)
    ]
    defined_inside = any(
        isinstance(inner, ast.ClassDef | ast.FunctionDef) and inner.name == name
        for node in guarded
        for inner in ast.walk(node)
    )
    if not guarded or defined_inside:
        raise SettingsError(
            f"The other processes import {name} from {script.name}. Define it at the top level, "
            f"and put the call that trains under {GUARD}."
        )
    return main.__spec__.name if main.__spec__ else script.stem
