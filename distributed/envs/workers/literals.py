"""Carries `Env` settings to another interpreter as a Python literal.

JSON would turn the tuples in `Env.kwargs` into lists and their integer keys into text.
"""

import ast
import dataclasses
import math
from typing import Any, cast

from distributed.config.errors import SettingsError
from distributed.config.references import GinExpression, Reference, mapped
from distributed.config.settings.shared import Env

_NAMED_FLOATS = {"inf": math.inf, "nan": math.nan}
_EXPRESSION = "gin"


def encode_settings(settings: Env) -> str:
    """Returns the settings as text, or raises `SettingsError` if a value is no plain one."""
    values = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    values["wrappers"] = [wrapper.as_literal() for wrapper in settings.wrappers]
    values = mapped(values, _as_literal)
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
    values = _evaluate(text)
    wrappers = [each if isinstance(each, tuple) else (each, {}) for each in values["wrappers"]]
    values["wrappers"] = [
        Reference(name, kwargs) if isinstance(name, str) else Reference(name.text, kwargs, name)
        for name, kwargs in wrappers
    ]
    return Env(**values)


def _as_literal(leaf: Any) -> Any:
    if isinstance(leaf, GinExpression):
        return GinExpression(f"{_EXPRESSION}({leaf.text!r})")
    return GinExpression("...") if leaf is ... else leaf


class _Constants(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.expr:
        if ast.unparse(node.func) != _EXPRESSION:
            return node
        return ast.Constant(cast(Any, GinExpression(ast.literal_eval(node.args[0]))))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_NAMED_FLOATS[node.id]) if node.id in _NAMED_FLOATS else node


def _evaluate(text: str) -> Any:
    return ast.literal_eval(_Constants().visit(ast.parse(text, mode="eval")))
