"""Checks the arguments of the Python API, as absl checks the flags of a command."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Literal

from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources
from distributed.config.gin.shorthands import SHORTHANDS
from distributed.config.gin.suggestions import suggestion_for
from distributed.config.settings.section import Section, setting
from distributed.launchers.local.importable_names import importable_name
from distributed.launchers.local.launch import MOST_SERVERS, LocalOptions
from distributed.launchers.result_exporters import ResultExporters
from distributed.roles.learner.launch_checks import Start

_SHAPE = ("collectors", "n_envs")


@dataclasses.dataclass(frozen=True)
class _Arguments(Section):
    """The type and range of each argument that stands for no gin binding."""

    root_dir: str = ""
    gin_files: tuple[str, ...] = ()
    gin_bindings: tuple[str, ...] = ()
    resume: bool = False
    force: bool = False
    init_from: str = ""
    demonstrations: str = ""
    run_id: str = ""
    tpu: str = ""
    use_gpu: bool = False
    server_timeout: float = setting(1, "", least=1)
    peer_timeout: float = setting(1, "", least=1)
    max_restarts: int = setting(0, "", least=0)
    replay_shards: int = setting(1, "", least=1, most=MOST_SERVERS)
    weights_relays: int = setting(0, "", least=0, most=MOST_SERVERS)
    tls_dir: str = ""
    open_ports: tuple[int, ...] = ()
    artifact_folder: str = ""
    metrics_port: int = setting(0, "", least=0, most=65_535)
    metrics_listen: Literal["loopback", "all"] = "loopback"
    name: str = ""
    output: str = ""
    episodes: int = setting(1, "", least=1, most=1_000_000)
    greedy: bool = False
    seed: int = setting(0, "", least=0)


def checked(keyword: str, value: Any) -> Any:
    """Returns the value in its plain type. None, which stands for the default, passes."""
    try:
        return None if value is None else _Arguments.checked(keyword, _plain(value))
    except SettingsError as error:
        raise SettingsError(str(error).removeprefix(f"{_Arguments.__name__}.")) from None


def listed(value: Any) -> list[Any]:
    """Lets one item stand for a list of one."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def training_arguments(
    gin_files: Any, gin_bindings: Any, flags: Mapping[str, Any]
) -> tuple[Sources, Start, LocalOptions, ResultExporters]:
    """Sorts the flags of `train` into the things that they describe."""
    rest = dict(flags)
    if rest.pop("training_location", None) not in (None, "local"):
        raise SettingsError("distributed.train trains on this host. Use `rollcast train` instead.")
    for keyword in rest.keys() - TRAINING_KEYWORDS:
        known = [*TRAINING_KEYWORDS, "root_dir", "gin_files", "gin_bindings", "callbacks"]
        hint = suggestion_for(keyword, known, rest.get("algorithm"))
        raise SettingsError(f"There is no argument {keyword}.{hint}")

    def taken(kind: Any) -> Any:
        values = {name: checked(name, rest.pop(name, None)) for name in _names(kind)}
        return kind(**{name: value for name, value in values.items() if value is not None})

    start, options, exporters = taken(Start), taken(LocalOptions), taken(ResultExporters)
    shape = {name: rest.pop(name, None) for name in _SHAPE}
    sources = dataclasses.replace(sources_of(gin_files, gin_bindings, rest), **shape)
    return sources, start, options, exporters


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


def _names(kind: Any) -> list[str]:
    """Returns the fields of `kind` that a caller may set."""
    return [f.name for f in dataclasses.fields(kind) if f.name in _Arguments.__dataclass_fields__]


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


TRAINING_KEYWORDS = frozenset(
    [*SHORTHANDS, *_SHAPE, *_names(Start), *_names(LocalOptions), *_names(ResultExporters)]
)
"""What `**flags` may hold."""
