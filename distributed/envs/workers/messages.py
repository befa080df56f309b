"""What a worker and its parent exchange: framed messages, a step's arrays and the settings."""

import ast
import dataclasses
import enum
import math
import mmap
import os
import struct
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from distributed.config.errors import SettingsError
from distributed.config.settings.shared import Env
from distributed.config.values import GinExpression, Reference, mapped
from distributed.envs.spec.fields import Array, EnvSpec

HEADER = struct.Struct("<II")
PICTURE_SIZE = struct.Struct("<II")
"""Height and width, ahead of a picture's RGB bytes."""
_CACHE_LINE = 64
_NAMED_FLOATS = {"inf": math.inf, "nan": math.nan}
_EXPRESSION = "gin"


class Kind(enum.IntEnum):
    """What a message is. docs/reference/protocol.md fixes these numbers for simulator builds."""

    HELLO = 1
    CONFIG = 2
    SPACES = 3
    RESET = 4
    OBSERVATIONS = 5
    STEP = 6
    RESULTS = 7
    RENDER = 8
    PICTURE = 9
    ERROR = 10


def frame(kind: Kind, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(payload)) + payload


class SharedStep:
    """Views of a memfd, which has no name to leak and is freed with the last view.

    Both sides work out the same layout from the spec. Messages say whose turn it is.
    """

    def __init__(self, memfd: int, spec: EnvSpec, size: int) -> None:
        size *= spec.rows_per_env
        layouts = [
            ((size, *spec.action.shape), spec.action.dtype),
            ((size,), "float64"),
            *[((size,), "bool")] * 2,
            *[((size, *field.shape), field.dtype) for field in (*spec.stepped, *spec.recorded)],
        ]
        arrays = _map(memfd, layouts)
        self.actions = next(arrays)
        self.reward = next(arrays)
        self.terminated = next(arrays)
        self.truncated = next(arrays)
        self.observation = {field.name: next(arrays) for field in spec.stepped}
        self.last_observation = {field.name: next(arrays) for field in spec.recorded}


def _map(memfd: int, layouts: list[tuple[tuple[int, ...], str]]) -> Iterator[Array]:
    offsets = [0]
    for shape, dtype in layouts:
        lines = math.ceil(math.prod(shape) * np.dtype(dtype).itemsize / _CACHE_LINE)
        offsets.append(offsets[-1] + lines * _CACHE_LINE)
    os.ftruncate(memfd, offsets[-1])
    memory = mmap.mmap(memfd, offsets[-1])
    for (shape, dtype), offset in zip(layouts, offsets, strict=False):
        yield np.frombuffer(memory, dtype, math.prod(shape), offset).reshape(shape)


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
