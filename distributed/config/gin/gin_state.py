"""Applies the user's bindings with gin itself, and reads back what was used.

This is the only module that touches gin's global state. It needs nothing else, since environment
workers import it under other interpreters.
"""

import contextlib
import functools
import re
import secrets
from collections.abc import Collection, Iterator
from typing import Any

from gin import config as gin
from gin import config_parser

from distributed.config.errors import SettingsError
from distributed.config.gin_secrets import Placeholders
from distributed.config.user_code import import_module
from distributed.config.values import (
    RUN_SCOPE,
    GinExpression,
    from_gin,
    gin_text,
    mapped,
    with_secrets,
)

DYNAMIC_REGISTRATION = "__gin__.dynamic_registration"
Operative = dict[str, str]
"""The parameters that configurables were called with, as gin text by "scope/selector.name"."""

_LIBRARIES = ("gin.", "tf_agents.", "tensorflow.", "keras.")
_used_by_workers: Operative = {}
_recorded_apart: Operative = {}


def apply_user_gin(text: str, scope: str = "") -> None:
    """Binds the user's configurables in this process; with `scope`, only inside that scope."""
    for key, value in _bindings(text):
        within = mapped(with_secrets(value), functools.partial(_as_gin_reference, scope))
        gin.bind_parameter(("/".join(filter(None, [scope, key[0]])), *key[1:]), within)


@contextlib.contextmanager
def isolated_user_gin(text: str) -> Iterator[None]:
    """Binds them for this thread and this block, so that other runs in the process have theirs."""
    if not text:
        yield
        return
    scope = RUN_SCOPE + secrets.token_hex(16)
    try:
        apply_user_gin(text, scope)
        with gin.config_scope([scope]):
            yield
    finally:
        for table in (gin._CONFIG, gin._OPERATIVE_CONFIG):
            for key in [key for key in list(table) if key[0].startswith(scope)]:
                del table[key]


def find_configurable(scoped_name: str, dynamic_modules: Collection[str] = ()) -> Any:
    """Returns gin's record of it, or None. What `dynamic_modules` hold is registered on demand."""
    selector = scoped_name.rpartition("/")[2]
    first, *attributes = selector.split(".")
    try:
        if found := gin._REGISTRY.get_match(selector):
            return found
    except KeyError as error:
        raise SettingsError(f"{error.args[0]} Write more of its module's name.") from None
    if attributes and any(module.partition(".")[0] == first for module in dynamic_modules):
        with contextlib.suppress(AttributeError, TypeError):
            target = functools.reduce(getattr, attributes, import_module(first))
            if gin._inverse_lookup(target) is None:
                gin.external_configurable(target, attributes[-1], selector.rpartition(".")[0])
            return gin._inverse_lookup(target)
    return None


def is_constant(name: str) -> bool:
    return len(gin._CONSTANTS.matching_selectors(name)) == 1


def operative_bindings() -> Operative:
    """Returns what this process and its workers have used; in an isolated block, that run."""
    return _recorded_apart | recent_calls()


@contextlib.contextmanager
def recording_apart() -> Iterator[Operative]:
    """Keeps the calls in the block and those outside from each other's `recent_calls`.

    Yields a dict that has those of the block once it has ended.
    """
    tables = gin._OPERATIVE_CONFIG, _used_by_workers
    before = [dict(table) for table in tables]
    for table in tables:
        table.clear()
    inside: Operative = {}
    try:
        yield inside
    finally:
        inside.update(recent_calls())
        _recorded_apart.update(inside)
        for table, content in zip(tables, before, strict=True):
            table.clear()
            table.update(content)


def recent_calls() -> Operative:
    """Returns the `operative_bindings` that were not recorded apart."""
    run = "".join(scope for scope in gin.current_scope()[:1] if scope.startswith(RUN_SCOPE))
    bound = {selector for _, selector in list(gin._CONFIG)}
    used = {} if run else dict(_used_by_workers)
    for (scope, selector), values in list(gin._OPERATIVE_CONFIG.items()):
        module = f"{gin._REGISTRY[selector].wrapped.__module__}."
        is_users = selector in bound or not module.startswith(_LIBRARIES)
        if is_users and scope.startswith(run):
            for name, value in list(values.items()):
                key = f"{scope.removeprefix(run)}/{selector}.{name}".lstrip("/")
                if (text := _as_text(value)) is not None:
                    used[key] = re.sub(rf"{RUN_SCOPE}\w+/", "", text)
    return used


def add_workers_bindings(used: Operative) -> None:
    _used_by_workers.update(used)


def bound_parameters(text: str) -> dict[str, Any]:
    """Returns the values that `text` binds, by "scope/selector.name"."""
    return {
        f"{scope}/{selector}.{name}".lstrip("/"): value
        for (scope, selector, name), value in _bindings(text)
    }


def serving_bindings(parameter: str) -> list[str]:
    """Names the bindings that a call's parameter may take its value from, the innermost first."""
    *scopes, name = parameter.split("/")
    return ["/".join([*scopes[:depth], name]) for depth in range(len(scopes), -1, -1)]


def unused_bindings(text: str, used: Collection[str]) -> list[str]:
    """Names the bindings of `text` that no call in `used` took its value from."""
    bound = bound_parameters(text)
    served = {next((name for name in serving_bindings(each) if name in bound), "") for each in used}
    return [_shortened(name) for name in bound if name not in served]


def _shortened(binding: str) -> str:
    scope, slash, parameter = binding.rpartition("/")
    selector, _, name = parameter.rpartition(".")
    return f"{scope}{slash}{gin._REGISTRY.minimal_selector(selector)}.{name}"


def _bindings(text: str) -> Iterator[tuple[tuple[str, str, str], Any]]:
    """Imports the modules, and yields each binding under gin's own full name for it."""
    statements = list(config_parser.ConfigParser(text, Placeholders()))
    modules = [s.module for s in statements if isinstance(s, config_parser.ImportStatement)]
    dynamic = modules if DYNAMIC_REGISTRATION in modules else []
    for module in modules:
        if module != DYNAMIC_REGISTRATION:
            import_module(module)

    def full_name(scoped_name: str) -> str:
        if (found := find_configurable(scoped_name, dynamic)) is None:
            raise SettingsError(f"{scoped_name} is not configurable in this process.")
        return str(found.selector)

    def registered(leaf: Any) -> Any:
        if not (dynamic and isinstance(leaf, GinExpression)) or leaf.is_macro:
            return leaf
        return GinExpression(leaf.text.replace(leaf.name.rpartition("/")[2], full_name(leaf.name)))

    for each in statements:
        if isinstance(each, config_parser.BindingStatement):
            key = (each.scope, full_name(each.selector), each.arg_name)
            yield key, mapped(from_gin(each.value), registered)


def _as_gin_reference(scope: str, leaf: Any) -> Any:
    return gin.parse_value(leaf.within(scope).text) if isinstance(leaf, GinExpression) else leaf


def _as_text(value: Any) -> str | None:
    """Returns a value as gin text, unless gin could not read that back."""
    leaves: list[Any] = []
    mapped(value, leaves.append)
    plain = (bool, int, float, str, bytes, set, type(None))
    is_readable = all(type(x) in (*plain, gin.ConfigurableReference) and x == x for x in leaves)
    return gin_text(value) if is_readable else None
