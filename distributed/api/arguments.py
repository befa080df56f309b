"""Checks the arguments of the Python API, as absl checks the flags of a command."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, TypeVar

from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources
from distributed.config.gin.shorthands import SHORTHANDS, suggestion_for
from distributed.config.settings.options import LaunchOptions, ResultExporters, Start
from distributed.config.settings.section import Section, setting
from distributed.launchers.local.importable_names import importable_name

_SHAPE = ("collectors", "n_envs")
_OPTIONS = (Start, LaunchOptions, ResultExporters)
_Options = TypeVar("_Options", bound=Section)


@dataclasses.dataclass(frozen=True)
class _Arguments(Section):
    """The type and range of each argument that is neither a binding nor one of the `_OPTIONS`."""

    root_dir: str = ""
    gin_files: tuple[str, ...] = ()
    gin_bindings: tuple[str, ...] = ()
    demonstrations: str = ""
    name: str = ""
    output: str = ""
    episodes: int = setting(1, "", least=1, most=1_000_000)
    greedy: bool = False
    seed: int = setting(0, "", least=0)


def checked(keyword: str, value: Any) -> Any:
    """Returns the value in its plain type. None, which stands for the default, passes."""
    section = next(each for each in (*_OPTIONS, _Arguments) if keyword in each.field_names())
    try:
        return None if value is None else section.checked(keyword, _plain(value))
    except SettingsError as error:
        raise SettingsError(str(error).removeprefix(f"{section.__name__}.")) from None


def listed(value: Any) -> list[Any]:
    """Lets one item stand for a list of one."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def training_arguments(
    gin_files: Any, gin_bindings: Any, flags: Mapping[str, Any]
) -> tuple[Sources, Start, LaunchOptions, ResultExporters]:
    """Sorts the flags of `train` into the things that they describe."""
    rest = dict(flags)
    if rest.pop("training_location", None) not in (None, "local"):
        raise SettingsError("distributed.train trains on this host. Use `rollcast train` instead.")
    known = [*SHORTHANDS, *_SHAPE, *(name for kind in _OPTIONS for name in kind.field_names())]
    if unknown := sorted(rest.keys() - known):
        known += ["root_dir", "gin_files", "gin_bindings", "callbacks"]
        hint = suggestion_for(unknown[0], known, rest.get("algorithm"))
        raise SettingsError(f"There is no argument {unknown[0]}.{hint}")

    def taken(kind: type[_Options]) -> _Options:
        values = {name: checked(name, rest.pop(name, None)) for name in kind.field_names()}
        return kind(**{name: value for name, value in values.items() if value is not None})

    options = taken(Start), taken(LaunchOptions), taken(ResultExporters)
    shape = {name: rest.pop(name, None) for name in _SHAPE}
    sources = dataclasses.replace(sources_of(gin_files, gin_bindings, rest), **shape)
    return sources, *options


def sources_of(gin_files: Any, gin_bindings: Any, shorthands: Mapping[str, Any]) -> Sources:
    """Puts names in place of the classes and functions among the shorthands."""
    named = dict(shorthands)
    for keyword in ("env", "algorithm"):
        if not isinstance(named.get(keyword), str | None):
            named[keyword] = importable_name(named[keyword], keyword)
    policy = named.get("policy_kwargs")
    if isinstance(policy, Mapping) and callable(policy.get("encoder")):
        encoder = importable_name(policy["encoder"], "encoder")
        named["policy_kwargs"] = {**policy, "encoder": encoder}
    return Sources(
        checked("gin_files", listed(gin_files)),
        checked("gin_bindings", listed(gin_bindings)),
        named,
    )


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value
