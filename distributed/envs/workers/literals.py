"""Carries `Env` settings to another interpreter as a Python literal.

JSON would turn the tuples in `Env.kwargs` into lists and their integer keys into text.
"""

import ast
import dataclasses
import math
from typing import Any

from distributed.run.errors import SettingsError
from distributed.run.settings import Env

_NAMED_FLOATS = {"inf": math.inf, "nan": math.nan}


def encode_settings(settings: Env) -> str:
    """Returns the settings as text, or raises `SettingsError` if a value is no plain one."""
    values = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    values["wrappers"] = [wrapper.as_literal() for wrapper in settings.wrappers]
    for name, value in values.items():
        try:
            _evaluate(repr(value))
        except (SyntaxError, ValueError):
            raise SettingsError(
                f"Env.{name} goes to a worker process, so it can hold only numbers, text, lists, "
                f"tuples and dicts, not {value!r}. Make other objects in a function, and name "
                "that as 'module:callable'."
            ) from None
    return repr(values)


def decode_settings(text: str) -> Env:
    return Env(**_evaluate(text))


class _NamedFloats(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_NAMED_FLOATS[node.id]) if node.id in _NAMED_FLOATS else node


def _evaluate(text: str) -> Any:
    return ast.literal_eval(_NamedFloats().visit(ast.parse(text, mode="eval")))
