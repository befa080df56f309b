"""Resolves gin files, bindings and shorthands into one checked `Config`."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from distributed.config.credentials import remember_secrets
from distributed.config.errors import SettingsError, did_you_mean, option
from distributed.config.gin import parser
from distributed.config.gin.macros import sb3_macro_warnings, without_macros
from distributed.config.gin.parser import Binding, Import, Statement
from distributed.config.gin.shorthands import ALGORITHM_SECTION, Merge, number, shorthand_bindings
from distributed.config.gin.user_bindings import REQUIRED, UserGin
from distributed.config.settings.capabilities import check_features
from distributed.config.settings.config import (
    SHARED_SECTIONS,
    WARNING,
    Config,
    fields_of_one_policy,
)
from distributed.config.settings.registry import built_in_settings, settings_class_of
from distributed.config.settings.section import Section
from distributed.config.settings.shared import Run
from distributed.config.settings.suggestions import advice_for_name, our_name_for
from distributed.config.values import GinExpression, Reference, expressions_in, storable

_Bound = dict[type[Section], dict[str, Binding]]
_MOST_COLLECTORS = 10_000
_MOST_ENVS = 10**9
_NAMED_BY_TEXT = ("Env.id", "Evaluation.env_id", "Run.algorithm")
# Not leaky_relu, whose slope differs from that of the setting of that name.
_TF_ACTIVATION = re.compile(r"@(?:tf|tensorflow)\.[\w.]*\b(relu|tanh|elu|gelu|silu|swish|sigmoid)")


@dataclasses.dataclass(frozen=True)
class Sources:
    """Where settings come from. Later wins.

    Attributes:
        gin_files: Paths, or names of presets.
        gin_bindings: Gin statements.
        shorthands: Values by shorthand name; None is not given.
        collectors: How many collectors to start. Alone, it leaves the unroll's shape as it is.
        n_envs: Environments in all collectors together, from which that shape is derived.
        stored: A run's config.gin, which all the rest overrides.
        already_read: The statements of `gin_files`, if they are not to be read again.
    """

    gin_files: Sequence[str] = ()
    gin_bindings: Sequence[str] = ()
    shorthands: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    collectors: int | str | None = None
    n_envs: int | str | None = None
    stored: str | None = None
    already_read: Sequence[Statement] | None = None

    def file_statements(self) -> list[Statement]:
        if self.already_read is not None:
            return list(self.already_read)
        return [each for name in self.gin_files for each in parser.read_file(name)]

    def over(self, gin_file: os.PathLike[str]) -> "Sources":
        """Returns these sources as overrides of a run's config.gin."""
        return dataclasses.replace(self, stored=os.fspath(gin_file))


def load_config(
    sources: Sources, select: Callable[[list[Statement]], list[Statement]] = list
) -> Config:
    """Returns the config with its unroll planned, or raises `SettingsError`.

    `select` gets the imports and the bindings, with macros expanded, and returns those to resolve.
    """
    stored = parser.read_file(sources.stored, is_stored=True) if sources.stored else []
    in_files, overrides = sources.file_statements(), _overrides(sources)
    written = [*_without_overruled_scopes(stored, [*in_files, *overrides]), *in_files]
    built_in = (*built_in_settings().values(), *SHARED_SECTIONS.values())
    statements = [*written, *overrides]
    config = _resolved(select(without_macros(statements, built_in)))
    for value in config.given_values().values():
        remember_secrets(value)
    for warning in sb3_macro_warnings(statements, type(config.algorithm).__name__):
        config = config.noting(WARNING + warning)
    collectors = _count(sources.collectors, option("collectors"), _MOST_COLLECTORS)
    n_envs = _count(sources.n_envs, option("n_envs"), _MOST_ENVS)
    shape = collectors, n_envs, config.collection.collectors, config.collection.envs_per_collector
    config = dataclasses.replace(config, has_open_shape=not any(shape))
    if n_envs:
        config = _spread(config, n_envs, collectors, sources.shorthands.get("envs_per_collector"))
    elif collectors and config.run.deterministic:
        config = config.changed("collection", collectors=collectors)
    config = config.changed(
        "collection", collectors=config.collectors, envs_per_collector=config.envs_per_collector
    )
    check_features(config)
    config = _with_env_as_needed(config)
    config = _planned(config)
    config = _noting_new_length(config, written, sources)
    return config.changed("collection", collectors=collectors or config.collectors)


def _without_overruled_scopes(
    stored: Sequence[Statement], newer: Sequence[Statement]
) -> list[Statement]:
    """Drops a policy's stored value, which may only be derived, where all get a new one."""
    algorithms = {section.__name__ for section in built_in_settings().values()}
    ours = algorithms | {section.__name__ for section in SHARED_SECTIONS.values()}
    given = {(each.selector, each.field) for each in newer if isinstance(each, Binding)}

    def is_overruled(binding: Binding) -> bool:
        scope, _, section = binding.selector.rpartition("/")
        names = [section, ALGORITHM_SECTION] if section in algorithms else [section]
        return bool(scope) and section in ours and any((n, binding.field) in given for n in names)

    return [each for each in stored if not (isinstance(each, Binding) and is_overruled(each))]


def _planned(config: Config) -> Config:
    """Plans the algorithm, and keeps what a policy with a scope needs for a plan of its own."""
    given = config.algorithm
    config = given.planned(config)
    before = {name: getattr(given, name) for name in fields_of_one_policy("algorithm", given)}
    changed = {name: x for name, x in before.items() if getattr(config.algorithm, name) != x}
    return dataclasses.replace(config, planned_from=changed if config.scoped else {})


def _with_env_as_needed(config: Config) -> Config:
    """Has the environments report the metrics that others read, and take levels one by one."""
    metrics = dict.fromkeys([*config.env.info_metrics, *config.needed_metrics.values()])
    native_vector = config.env.native_vector and not config.curriculum.is_used
    return config.changed("env", info_metrics=tuple(metrics), native_vector=native_vector)


def _reshapes(sources: Sources) -> bool:
    sizes = [sources.n_envs, *map(sources.shorthands.get, ("n_steps", "envs_per_collector"))]
    return any(value is not None for value in sizes)


def _overrides(sources: Sources) -> list[Statement]:
    statements: list[Statement] = []
    if _reshapes(sources):
        # A length in a file was chosen for the sizes in that file.
        statements.append(Binding("Collection", "unroll_length", None, "derived"))
    for text in sources.gin_bindings:
        statements += parser.read_text(text, option("gin_bindings", text))
    return [*statements, *shorthand_bindings(sources.shorthands)]


def _noting_new_length(config: Config, written: Sequence[Statement], sources: Sources) -> Config:
    old = _last(written, "Collection", "unroll_length")
    if not (_reshapes(sources) and old and old.value and old.value != config.unroll_length):
        return config
    return config.noting(
        f"Collection.unroll_length is {config.unroll_length:,} for the sizes given, "
        f"instead of the value in {old.origin}."
    )


def _last(statements: Sequence[Statement], selector: str, field: str) -> Binding | None:
    bindings = (each for each in reversed(statements) if isinstance(each, Binding))
    return next((b for b in bindings if (b.selector, b.field) == (selector, field)), None)


@contextlib.contextmanager
def _errors_located_at(origin: str) -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        raise SettingsError(f"{origin}: {error}") from None


def _resolved(statements: Sequence[Statement]) -> Config:
    user = UserGin(each for each in statements if isinstance(each, Import))
    bindings = [each for each in statements if isinstance(each, Binding)]
    algorithm = settings_class_of(Run.algorithm)
    if chosen := _last(bindings, "Run", "algorithm"):
        with _errors_located_at(chosen.origin):
            algorithm = settings_class_of(str(_value_of(Run, "algorithm", chosen.value, user)))
    by_attribute = SHARED_SECTIONS | {"algorithm": algorithm}
    sections = {section.__name__: section for section in by_attribute.values()}
    sections[ALGORITHM_SECTION] = algorithm

    ours = [b for b in bindings if _unscoped(b).selector in sections or not user.accept(b)]
    user.check_values()
    by_scope: dict[str, list[Binding]] = {"": []}
    for binding in ours:
        scope, _, section = binding.selector.rpartition("/")
        if section in sections:
            by_scope.setdefault(scope, []).append(_unscoped(binding))
        else:  # It is refused under the name that the user wrote.
            by_scope[""].append(binding)
    bound = _bound(by_scope.pop(""), sections, user)
    made = {name: _made(section, bound[section]) for name, section in by_attribute.items()}
    scoped = {
        scope: _scoped_values(_bound(own, sections, user), by_attribute)
        for scope, own in by_scope.items()
    }
    config = Config(**made, user_gin=user.text(), scoped=scoped)
    for scope, own in by_scope.items():
        with _errors_located_at(own[-1].origin):
            config.of_policy(scope)
    return config


def _unscoped(binding: Binding) -> Binding:
    return binding._replace(selector=binding.selector.rpartition("/")[2])


def _scoped_values(bound: _Bound, by_attribute: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns a scope's values by section, and refuses those that all policies must share."""
    values: dict[str, dict[str, Any]] = {}
    for attribute, section in by_attribute.items():
        for field, binding in bound[section].items():
            if field not in fields_of_one_policy(attribute, section):
                raise SettingsError(
                    f"{binding.origin}: all policies share {section.__name__}.{field}, so it "
                    "takes no scope."
                )
            values.setdefault(attribute, {})[field] = binding.value
    return values


def _bound(ours: Sequence[Binding], sections: Mapping[str, type[Section]], user: UserGin) -> _Bound:
    """Returns the last binding of each field, with its value resolved and checked."""
    bound: _Bound = {each: {} for each in sections.values()}
    for binding in ours:
        with _errors_located_at(binding.origin):
            section = _section_of(binding, sections)
            value = storable(binding.value)
            earlier = bound[section].get(binding.field)
            if isinstance(binding.value, Merge) and earlier and earlier.value != REQUIRED:
                value = _value_of(section, binding.field, earlier.value, user, value.keys()) | value
            if not expressions_in(value):  # Gin evaluates only the last, but a typo is a typo.
                section.checked(binding.field, value)
        bound[section][binding.field] = binding._replace(value=value)
    for section, fields in bound.items():
        for field, binding in fields.items():
            with _errors_located_at(binding.origin):
                value = section.checked(field, _value_of(section, field, binding.value, user))
            fields[field] = binding._replace(value=value)
    return bound


def _value_of(
    section: type[Section], field: str, value: Any, user: UserGin, replaced: Collection[str] = ()
) -> Any:
    """Resolves the gin expressions in a value, as far as they can be before the run."""
    label = f"{section.__name__}.{field}"
    if section.holds_arguments(field) and isinstance(value, dict):
        return user.as_arguments({key: value[key] for key in value if key not in replaced})
    if not isinstance(value, GinExpression | list | tuple):
        return user.as_data(value)
    if label == "Policy.activation_fn" and (name := _TF_ACTIVATION.fullmatch(repr(value))):
        return name[1].replace("swish", "silu")
    if label in _NAMED_BY_TEXT and isinstance(value, GinExpression):
        found = user.as_code(value)
        if isinstance(found, Reference) and found.expression and section is not Run:
            return found.expression.text
        return found.path if isinstance(found, Reference) else found
    return user.as_code(value) if section.holds(field, Reference) else user.as_data(value)


def _made(section: type[Section], bindings: Mapping[str, Binding]) -> Any:
    """Makes the section. If it refuses, says where the settings that it names were written."""
    try:
        return section(**{field: binding.value for field, binding in bindings.items()})
    except SettingsError as error:
        named = [b.origin for f, b in bindings.items() if f"{section.__name__}.{f}" in str(error)]
        raise SettingsError(": ".join([*named[:1], str(error)])) from None


def _section_of(binding: Binding, sections: Mapping[str, type[Section]]) -> type[Section]:
    selector, field = binding.selector, binding.field
    section = sections.get(selector)
    if section and field in section.field_names():
        return section
    running = sections[ALGORITHM_SECTION]
    written = f"{section.__name__ if section else selector}.{field}"
    advice = advice_for_name(field, running.__name__)
    for name, other in built_in_settings().items():
        if selector in (other.__name__, ALGORITHM_SECTION) and field in other.field_names():
            shared = field in running.field_names()
            fix = f"Write {running.__name__}.{field}" if shared else "Remove it"
            raise SettingsError(
                f"{other.__name__}.{field} is a {other.__name__}-only setting, and this run uses "
                f"{running.__name__}. {fix}, or give {option('algorithm', name)}.{advice}"
            )
    known = [f"{each.__name__}.{name}" for each in sections.values() for name in each.field_names()]
    namesakes = [name for name in known if name.endswith(f".{field}")]
    if namesakes:
        hint = did_you_mean(written, namesakes) or f" Did you mean {namesakes[0]}?"
    else:
        # A section's name in common would make any two of its settings look alike.
        hints = (
            did_you_mean(field, each.field_names(), f"{each.__name__}.")
            for each in (section or running, *sections.values())
        )
        hint = next(filter(None, hints), "")
    if ours := our_name_for(written, known) or ("" if namesakes else advice):
        hint = ours
    elif not (section or did_you_mean(selector, sections)):
        hint += f" If {selector} is a configurable of yours, add `import your_module`."
    raise SettingsError(f"there is no setting {written}.{hint} `rollcast settings` lists them all.")


def _count(value: int | str | None, flag: str, most: int) -> int | None:
    if value is None:
        return None
    with _errors_located_at(flag):
        plain = storable(value)
    count = number(plain, flag)
    if not (isinstance(count, int | float) and 1 <= count <= most) or count % 1:
        raise SettingsError(f"{flag} must be a whole number from 1 to {most:,}, not {value}.")
    return int(count)


def _spread(config: Config, n_envs: int, collectors: int | None, fixed_envs: Any) -> Config:
    """Shares `n_envs` among the collectors."""
    if fixed_envs is not None:
        envs = config.envs_per_collector
        if collectors and collectors * envs != n_envs:
            raise SettingsError(
                f"{option('collectors', collectors)} with {option('envs_per_collector', envs)} "
                f"makes {collectors * envs} environments, not {option('n_envs', n_envs)}. Leave "
                "one of them out."
            )
        collectors = max(1, round(n_envs / envs))
    else:
        even = (count for count in range(config.collectors, 0, -1) if n_envs % count == 0)
        collectors = collectors or next(even)
        envs = max(1, round(n_envs / collectors))
    if collectors * envs != n_envs:
        config = config.noting(
            f"{option('n_envs')} is rounded from {n_envs} to {collectors * envs}: "
            f"{collectors} collectors with {envs} each."
        )
    with _errors_located_at(option("n_envs", n_envs)):
        return config.changed("collection", collectors=collectors, envs_per_collector=envs)
