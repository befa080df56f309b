"""Tries every name and value of a search before the first trial, as `train` would."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from distributed.api.sweeps.scoring_check import scoring_difference
from distributed.api.sweeps.search_space import Range, SearchSpace, with_settings
from distributed.config.errors import SettingsError, did_you_mean, option
from distributed.config.gin import parser
from distributed.config.gin.gin_state import isolated_user_gin
from distributed.config.gin.loading import Sources, load_config
from distributed.config.gin.shorthands import SHORTHANDS
from distributed.config.references import Reference, mapped
from distributed.config.settings.config import Config
from distributed.config.settings.options import LaunchOptions, Start
from distributed.config.settings.section import Section
from distributed.config.values import gin_text
from distributed.envs.env_checker import EnvReport
from distributed.launchers.local.env_preflight import preflight, with_importable_ids
from distributed.reporting.scalars import check_tracking
from distributed.roles.learner.launch_checks import CheckedRun, check_run
from distributed.storage.directory import RunDirectory


class SearchCheck:
    """Making one raises `SettingsError` for a name or a value that no trial could take.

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
        self.space, self.runs = dict(space), list[CheckedRun]()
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
        """Gin would take any such name for a new macro."""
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
        """A value may fit only with some values of the other names, so several are tried."""
        tried = {name: _tried(values) for name, values in self.space.items()}
        for index in range(max(map(len, tried.values()))):
            yield {name: values[min(index, len(values) - 1)] for name, values in tried.items()}
        yield {}

    def _blamed(self, name: str, value: Any, error: Exception) -> SettingsError:
        """The error may be that of the other settings, and then says so itself."""
        try:
            self._checked(self._config({}))
        except SettingsError as own:
            if str(own) == str(error):
                return own
        cause = str(error).removeprefix(f"--gin_bindings={name} = {gin_text(value)}: ")
        return SettingsError(f"In --search, {name} = {gin_text(value):.200} is refused: {cause}")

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
