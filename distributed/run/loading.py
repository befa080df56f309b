"""Resolves gin files, bindings and shorthands into one checked `Config`."""

import dataclasses
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from distributed.run import gin_reader
from distributed.run.algorithm_settings import AlgorithmSettings
from distributed.run.config import SHARED_SECTIONS, Config
from distributed.run.errors import SettingsError, did_you_mean
from distributed.run.gin_reader import Binding, GinReference, Import, Macro, Statement
from distributed.run.ppo_settings import PPO
from distributed.run.references import Reference, import_object
from distributed.run.sac_settings import SAC
from distributed.run.section import Section
from distributed.run.settings import Collection
from distributed.run.shorthands import ALGORITHM_SECTION, Merge, number, shorthand_bindings
from distributed.run.user_gin import UserGin

BUILT_IN_ALGORITHMS: dict[str, type[AlgorithmSettings]] = {"ppo": PPO, "sac": SAC}
_MOST_VALUES = 100_000


@dataclasses.dataclass(frozen=True)
class Sources:
    """Where settings come from. Later wins.

    Attributes:
        gin_files: Paths, or names of presets.
        gin_bindings: Gin statements.
        shorthands: Values by shorthand name; None is not given.
        collectors: How many collectors to start. Alone, it leaves the unroll's shape as it is.
        n_envs: Environments in all collectors together, from which that shape is derived.
    """

    gin_files: Sequence[str] = ()
    gin_bindings: Sequence[str] = ()
    shorthands: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    collectors: int | str | None = None
    n_envs: int | str | None = None

    def over(self, gin_file: os.PathLike[str]) -> "Sources":
        """Returns these sources as overrides of a file."""
        return dataclasses.replace(self, gin_files=[os.fspath(gin_file), *self.gin_files])


def load_config(sources: Sources) -> Config:
    """Returns the config with its unroll planned, or raises `SettingsError`."""
    config = _resolved(_statements(sources))
    collectors = _count(sources.collectors, "--collectors")
    if n_envs := _count(sources.n_envs, "--n_envs"):
        config = _spread(config, n_envs, collectors, sources.shorthands.get("envs_per_collector"))
    elif collectors and config.run.deterministic:
        config = config.changed("collection", collectors=collectors)
    config = config.changed(
        "collection", collectors=config.collectors, envs_per_collector=config.envs_per_collector
    )
    config = config.algorithm.planned(config)
    return config.changed("collection", collectors=collectors or config.collectors)


def settings_class_of(algorithm: str) -> type[AlgorithmSettings]:
    if algorithm in BUILT_IN_ALGORITHMS:
        return BUILT_IN_ALGORITHMS[algorithm]
    if ":" not in algorithm:
        raise SettingsError(
            f"Run.algorithm must be 'ppo', 'sac' or 'module:Builder', not {algorithm!r}."
            + did_you_mean(algorithm, BUILT_IN_ALGORITHMS)
        )
    settings = getattr(import_object(algorithm), "settings_class", None)
    if not (isinstance(settings, type) and issubclass(settings, AlgorithmSettings)):
        raise SettingsError(f"{algorithm} needs a `settings_class` based on AlgorithmSettings.")
    return settings


def _statements(sources: Sources) -> list[Statement]:
    statements = [each for name in sources.gin_files for each in gin_reader.read_file(name)]
    reshaping = [sources.n_envs, *map(sources.shorthands.get, ("n_steps", "envs_per_collector"))]
    if any(value is not None for value in reshaping):
        # A length in a file was chosen for the sizes in that file.
        statements.append(Binding("Collection", "unroll_length", None, "derived"))
    for text in sources.gin_bindings:
        statements += gin_reader.read_text(text, f"--gin_bindings={text}")
    return [*statements, *shorthand_bindings(sources.shorthands)]


def _resolved(statements: Sequence[Statement]) -> Config:
    user = UserGin(each for each in statements if isinstance(each, Import))
    bindings = _without_macros([each for each in statements if isinstance(each, Binding)])
    chosen = [b.value for b in bindings if (b.selector, b.field) == ("Run", "algorithm")]
    algorithm = settings_class_of(str(chosen[-1]) if chosen else "ppo")
    by_attribute = SHARED_SECTIONS | {"algorithm": algorithm}
    sections = {section.__name__: section for section in by_attribute.values()}
    sections[ALGORITHM_SECTION] = algorithm

    ours = [b for b in bindings if b.selector in sections or not user.accept(b)]
    values: dict[type[Section], dict[str, Any]] = {section: {} for section in sections.values()}
    for binding in ours:
        try:
            section = _section_of(binding, sections)
            value = _mapped(binding.value, GinReference, user.reference)
            if isinstance(binding.value, Merge):
                value = values[section].get(binding.field, {}) | value
            value = section.checked(binding.field, _storable(value))
        except SettingsError as error:
            raise SettingsError(f"{binding.origin}: {error}") from None
        values[section][binding.field] = value
    made: dict[str, Any] = {name: each(**values[each]) for name, each in by_attribute.items()}
    return Config(**made, user_gin=user.text())


def _section_of(binding: Binding, sections: Mapping[str, type[Section]]) -> type[Section]:
    section = sections.get(binding.selector)
    if section and binding.field in _fields(section):
        return section
    running = sections[ALGORITHM_SECTION].__name__
    for name, other in BUILT_IN_ALGORITHMS.items():
        meant = binding.selector in (other.__name__, ALGORITHM_SECTION)
        if meant and binding.field in _fields(other):
            raise SettingsError(
                f"{binding.field} is a {other.__name__}-only setting here, and this run uses "
                f"{running}. Remove it, or give --algorithm={name}."
            )
    written = f"{section.__name__ if section else binding.selector}.{binding.field}"
    known = [f"{each.__name__}.{field}" for each in sections.values() for field in _fields(each)]
    namesakes = [name for name in known if name.endswith(f".{binding.field}")]
    hint = did_you_mean(written, namesakes) or did_you_mean(written, known)
    if namesakes and not hint:
        hint = f" Did you mean {namesakes[0]}?"
    raise SettingsError(f"there is no setting {written}.{hint} `rollcast settings` lists them.")


def _fields(section: type[Section]) -> list[str]:
    return [field.name for field in dataclasses.fields(section)]


def _without_macros(bindings: Sequence[Binding]) -> list[Binding]:
    macros = {binding.selector: binding for binding in bindings if not binding.field}
    used: set[str] = set()
    budget = iter(range(_MOST_VALUES))

    def expanded(value: Any, origin: str, within: tuple[str, ...]) -> Any:
        def look_up(macro: Macro) -> Any:
            if macro.name not in macros:
                hint = did_you_mean(macro.name, macros)
                raise SettingsError(f"{origin}: the macro %{macro.name} is not defined.{hint}")
            if macro.name in within or next(budget, None) is None:
                raise SettingsError(f"{origin}: the macro %{macro.name} expands without end.")
            used.add(macro.name)
            return expanded(macros[macro.name].value, origin, (*within, macro.name))

        return value if isinstance(value, Merge) else _mapped(value, Macro, look_up)

    result = [b._replace(value=expanded(b.value, b.origin, ())) for b in bindings if b.field]
    for name in macros.keys() - used:
        # `learning_rate = 0.1` is valid gin, and would silently do nothing.
        for section in (*SHARED_SECTIONS.values(), *BUILT_IN_ALGORITHMS.values()):
            if name in _fields(section):
                raise SettingsError(
                    f"{macros[name].origin}: {name} defines a macro that nothing uses. "
                    f"Did you mean {section.__name__}.{name}?"
                )
    return result


def _mapped(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return replace(value)
    if isinstance(value, Mapping):
        return {key: _mapped(item, kind, replace) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items: Iterable[Any] = (_mapped(item, kind, replace) for item in value)
        return list(items) if isinstance(value, list) else tuple(items)
    return value


def _storable(value: Any) -> Any:
    """Returns the value in the plain types that config.gin can hold."""
    if isinstance(value, Reference):
        return _storable(value.as_literal())
    if isinstance(value, Mapping):
        return {_storable(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_storable, value)] if isinstance(value, list) else (*map(_storable, value),)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return _storable(value.tolist())
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    raise SettingsError(
        f"{value!r} cannot be a setting. Use finite numbers, text, True, False, None, "
        "and lists and dicts of those."
    )


def _count(value: int | str | None, flag: str) -> int | None:
    if value is None:
        return None
    count = number(value, flag)
    if not 1 <= count <= 10**9 or count % 1:
        raise SettingsError(f"{flag} must be a whole number of at least 1, not {value}.")
    return int(count)


def _spread(config: Config, n_envs: int, collectors: int | None, fixed_envs: Any) -> Config:
    """Shares `n_envs` among the collectors."""
    if fixed_envs is not None:
        envs = config.envs_per_collector
        if collectors and collectors * envs != n_envs:
            raise SettingsError(
                f"--collectors={collectors} with --envs_per_collector={envs} makes "
                f"{collectors * envs} environments, not --n_envs={n_envs}. Leave one of them out."
            )
        collectors = max(1, round(n_envs / envs))
    else:
        even = (count for count in range(config.collectors, 0, -1) if n_envs % count == 0)
        collectors = collectors or next(even)
        envs = max(1, round(n_envs / collectors))
    if collectors * envs != n_envs:
        config = config.noting(
            f"--n_envs is rounded from {n_envs} to {collectors * envs}: "
            f"{collectors} collectors with {envs} each."
        )
    shape = Collection(collectors, envs, config.collection.unroll_length)
    return dataclasses.replace(config, collection=shape)
