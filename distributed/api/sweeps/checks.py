"""Tries every name and value of a search before the first trial, as `train` would."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from distributed.api.sweeps.search_space import Range, SearchSpace, with_settings
from distributed.config.errors import SettingsError, did_you_mean, option
from distributed.config.gin import parser
from distributed.config.gin.gin_state import isolated_user_gin, operative_bindings
from distributed.config.gin.loading import Sources, load_config
from distributed.config.gin.shorthands import SHORTHANDS
from distributed.config.settings.agreement import Terms, scoring_terms
from distributed.config.settings.config import Config
from distributed.config.settings.options import LaunchOptions, Start
from distributed.config.settings.section import Section
from distributed.config.values import Reference, gin_text, mapped
from distributed.envs.checker import EnvReport, examine_env
from distributed.launchers.local.child_checks import preflight, with_importable_ids
from distributed.launchers.local.children import ChildFailure, call_in_child, config_in_child
from distributed.reporting.trackers.scalars import check_tracking
from distributed.roles.learner.checks.launch import CheckedRun, check_run
from distributed.storage.directory import RunDirectory

_SLACK_S = 60.0
_NO_PART_OF_A_SCORE = re.compile(r"Evaluation\.(freq|video.*|stop_at_return|patience)")
_OF_THE_ENV = (
    "Evaluation.env_id",
    "Evaluation.env_kwargs",
    "Evaluation.wrappers",
    "Evaluation.max_episode_steps",
)


class SearchCheck:
    """Tries a search, and raises `SettingsError` for a name or value that no trial takes.

    Attributes:
        space: The search, with each range in the type of its setting.
        runs: A run for each value that was tried.
    """

    def __init__(
        self,
        sources: Sources,
        space: SearchSpace,
        start: Start,
        options: LaunchOptions,
        unused: RunDirectory,
    ) -> None:
        self.space = dict(space)
        self.runs = list[CheckedRun]()
        self._sources, self._start, self._options, self._unused = sources, start, options, unused
        self._reports: dict[str, EnvReport | SettingsError] = {}
        if not space:
            self.runs.append(self._checked(self._config({})))
        for name in space:
            self._check_bare_name(name)
        # Settings first: that is quick, and an environment takes seconds to try.
        for with_env in (False, True):
            for name in space:
                self._check_values(name, with_env=with_env)

    def scoring_difference(self) -> str | None:
        """Says how the trials would be scored differently, if they would."""
        configs = [run.config for run in self.runs]
        sections = [(c.policy, c.algorithm, c.hooks, c.collection) for c in configs]
        has_own_code = any(_references(*each) for each in sections)
        has_own_code |= any(":" in config.run.algorithm for config in configs)
        return scoring_difference(configs, has_own_code=has_own_code)

    def _check_bare_name(self, name: str) -> None:
        """Refuses a name that is no flag or macro, which gin would take for a new macro."""
        flags = [*SHORTHANDS, "collectors", "n_envs"]
        if "." in name or name in flags:
            return
        statements = self._sources.file_statements()
        for text in self._sources.gin_bindings:
            statements += parser.read_text(text, "--gin_bindings")
        macros = [b.selector for b in statements if isinstance(b, parser.Binding) and not b.field]
        if name in macros:
            return
        hint = did_you_mean(name, [*macros, *flags])
        with contextlib.suppress(SettingsError):
            by_field = {full.rpartition(".")[2]: full for full in self._config({}).bindings()}
            if name in by_field:
                hint = f" Did you mean {by_field[name]}?"
        raise SettingsError(
            f"In {option('search')}, {name!r} is no flag and no macro of the gin files.{hint} "
            "`rollcast settings` lists the bindings."
        )

    def _check_values(self, name: str, *, with_env: bool) -> None:
        configs = []
        for value in _tried(self.space[name]):
            errors = []
            for others in self._contexts():
                try:
                    config = self._config({**others, name: value})
                    self.runs += [self._checked(config)] if with_env else []
                except SettingsError as error:
                    errors.append(error)
                else:
                    configs.append((others, config))
                    break
            else:
                raise self._blamed(name, value, errors[0])
        if not with_env and all(others == configs[0][0] for others, _ in configs):
            self._check_effect(name, [config for _, config in configs])

    def _contexts(self) -> Iterator[dict[str, Any]]:
        """Yields several values of the other names, as a value may fit only with some."""
        tried = {name: _tried(values) for name, values in self.space.items()}
        for index in range(max(map(len, tried.values()))):
            yield {name: values[min(index, len(values) - 1)] for name, values in tried.items()}
        yield {}

    def _blamed(self, name: str, value: Any, error: Exception) -> SettingsError:
        """Returns the error to show: the other settings' own, or one that names this value."""
        try:
            self._checked(self._config({}))
        except SettingsError as own:
            if str(own) == str(error):
                return own
        binding = f"{name} = {gin_text(value)}"
        cause = str(error).removeprefix(f"{option('gin_bindings', binding)}: ")
        return SettingsError(f"In {option('search')}, {binding:.240} is refused: {cause}")

    def _check_effect(self, name: str, configs: list[Config]) -> None:
        first, last = configs[0].bindings(), configs[-1].bindings()
        if len(configs) > 1 and all(config == configs[0] for config in configs):
            raise SettingsError(
                f"In {option('search')}, every value of {name} gives the same run. Another flag or "
                "binding overrides it, or nothing uses it."
            )
        if isinstance(found := self.space[name], Range):
            changed = [key for key in first if first[key] != last.get(key)]
            own = [key for key in changed if key == name or key.endswith(f".{name}")] or changed
            if own and (kind := type(first[own[0]])) in (int, float):
                if kind is int and (found.step or 1) % 1:
                    raise SettingsError(
                        f"In {option('search')}, {name} needs a whole number as its step."
                    )
                self.space[name] = found.as_type(kind)

    def _config(self, settings: Mapping[str, Any]) -> Config:
        config = load_config(with_settings(self._sources, settings))
        self._options.check(config)
        return config

    def _checked(self, config: Config) -> CheckedRun:
        config.require_env()
        config.require_credentials(hooks=True)
        check_tracking(config.tracking)
        with isolated_user_gin(config.user_gin):
            for hook in _references(config.hooks):
                hook.load()
        config = with_importable_ids(config)
        # Importing these may import TensorFlow, which this process does without.
        code = [r.path for r in _references(config.policy, config.algorithm) if not r.expression]
        parts = config.env, config.evaluation.env(config.env), config.envs_per_collector
        if (key := repr((*parts, config.user_gin, config.self_play, code))) not in self._reports:
            try:
                self._reports[key] = preflight(config, code)
            except SettingsError as error:
                self._reports[key] = error
        if isinstance(report := self._reports[key], SettingsError):
            raise report
        fresh = dataclasses.replace(self._start, resume=False)
        return check_run(config, report, self._unused, fresh, config.collectors)


def _references(*sections: Section) -> list[Reference]:
    leaves: list[Any] = []
    mapped([list(vars(section).values()) for section in sections], leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, Reference)]


def _tried(values: list[Any] | Range) -> list[Any]:
    return [values.low, values.high] if isinstance(values, Range) else values


def scoring_difference(configs: Sequence[Config], *, has_own_code: bool) -> str | None:
    """Says how these trials would be scored differently, and what to do; None if they would not.

    Args:
        configs: One for each searched value.
        has_own_code: The user has code outside the environment that may take gin bindings.
    """
    if name := _first_difference([_terms(config) for config in configs]):
        if name in _OF_THE_ENV:
            return (
                "the trials would be scored in different environments. Set "
                f"{name} to the one value that all are to be scored with."
            )
        return f"the trials would be scored with different values of {name}. Do not search over it."
    distinct = list({config.user_gin: config for config in configs}.values())
    if len(distinct) == 1:
        return None
    name = _first_difference([_bindings_used_in_scoring(config) for config in distinct])
    # A few steps need not call all of an environment's code.
    is_trained_in = distinct[0].evaluation.env(distinct[0].env) == distinct[0].env
    if not name and (has_own_code or not is_trained_in):
        return None
    return (
        f"{name or 'your own binding'} may change the environment that the trials are scored in. "
        "Name one that it does not change: leave the wrapper out of Evaluation.wrappers, or fix "
        "the value there or in Evaluation.env_kwargs."
    )


def _terms(config: Config) -> Terms:
    bindings = config.bindings()
    others = {
        name: gin_text(value)
        for name, value in bindings.items()
        if name.startswith("Evaluation.") and not _NO_PART_OF_A_SCORE.fullmatch(name)
    }
    return others | scoring_terms(bindings)


def _first_difference(terms: Sequence[Terms]) -> str | None:
    names = dict.fromkeys(name for each in terms for name in each)
    return next((name for name in names if len({each.get(name) for each in terms}) > 1), None)


def _bindings_used_in_scoring(config: Config) -> Terms:
    timeout_s = config.env.start_timeout_s + config.env.step_timeout_s + _SLACK_S
    gin = config.to_gin(keep_credentials=True)
    try:
        return dict(call_in_child(_used_bindings, gin, timeout_s=timeout_s))
    except ChildFailure:
        raise SettingsError(
            "The evaluation environment passed one check, and failed the next."
        ) from None


def _used_bindings(gin: str) -> Terms:
    config = config_in_child(gin)
    examine_env(config.evaluation.env(config.env), user_gin=config.user_gin, count=1)
    return operative_bindings()
