"""What a sweep is asked to do, checked, and joined with what a resumed one was asked before."""

import dataclasses
import json
import math
import os
import statistics
from collections.abc import Sequence
from typing import Any

from distributed.algorithms.fitting import space_sizes
from distributed.algorithms.replay.saved_replay import require_disk, saved_replay_bytes
from distributed.api.sweeps.checks import SearchCheck
from distributed.api.sweeps.samplers import MOST_TRIALS, Grid, OptunaSearch
from distributed.api.sweeps.search_space import SearchSpace, read_search, read_seeds, search_as_json
from distributed.config import formats
from distributed.config.credentials import HIDDEN, hide_credentials, without_secrets
from distributed.config.errors import SettingsError, option
from distributed.config.gin.loading import Sources
from distributed.config.gin_secrets import comparable, statements_without_secrets
from distributed.config.settings.agreement import Terms, differences
from distributed.config.settings.config import WARNING, Config
from distributed.config.settings.options import LaunchOptions, Start
from distributed.config.user_code import absolute_path
from distributed.config.values import gin_text, json_form, mapped
from distributed.process.memory_checks import estimate_memory, local_processes
from distributed.process.resources import usable_cores, usable_memory
from distributed.roles.learner.checks.launch import CheckedRun
from distributed.storage.sweep_directory import SweepDirectory
from distributed.transport.tls import Certificates

_MEMORY_SHARE = 0.7
_CORES_FOR_IMAGES = 4
_MOST_JOBS = 1_000
_OWN_BINDINGS = "your own gin bindings"
_CONFIG_VERSION = "config_version"


@dataclasses.dataclass(frozen=True)
class SweepFlags:
    """The flags of the same names, as they were given. None is not given."""

    search: Any = None
    seeds: Any = None
    trials: Any = None
    jobs: Any = None
    prune: Any = None


@dataclasses.dataclass(frozen=True)
class Plan:
    """A sweep that may start.

    Attributes:
        sources: The settings that all trials share.
        stored: What sweep.json keeps of all this, for a resume.
        notes: For the user to read before the first trial.
    """

    sources: Sources
    start: Start
    space: SearchSpace
    seeds: list[int]
    sampler: Grid | OptunaSearch
    jobs: int
    stored: dict[str, Any]
    notes: list[str]


def make_plan(
    directory: SweepDirectory,
    sources: Sources,
    start: Start,
    options: LaunchOptions,
    flags: SweepFlags,
    *,
    has_fitness_fn: bool = False,
) -> Plan:
    """Raises `SettingsError` for bad input, and writes nothing."""
    directory.check_usable(resume=start.resume, force=start.force)
    is_resumed = start.resume and directory.record.exists()
    before = directory.read()[0] if is_resumed else {}
    if sources.shorthands.get("seed") is not None and flags.seeds is not None:
        raise SettingsError(f"Give {option('seed')} or {option('seeds')}, not both.")
    if is_resumed:
        try:
            sources = _over_stored(sources, before["sources"])
            flags = _or_stored(flags, before)
            start = dataclasses.replace(start, init_from=start.init_from or before["init_from"])
            _terms(before)
        except (KeyError, TypeError, AttributeError) as error:
            raise SettingsError(f"{directory.record} is damaged: {error!r}") from None
    elif start.resume and not any(
        [sources.gin_files, sources.gin_bindings, flags.search, *sources.shorthands.values()]
    ):
        raise SettingsError(f"There is no sweep to resume in {directory.root}.")
    trials = _count(flags.trials, option("trials"), MOST_TRIALS)
    jobs = _count(flags.jobs, option("jobs"), _MOST_JOBS)
    if not isinstance(flags.prune, bool | None):
        raise SettingsError(f"{option('prune')} must be True or False, not {flags.prune!r}.")
    seeds = None if flags.seeds is None else read_seeds(flags.seeds)
    space = read_search(flags.search)
    prunes = bool(trials) and flags.prune is not False
    space = {name: space[name] for name in [*before.get("search", ()), *space] if name in space}
    if options.tls_dir is not None:
        Certificates(options.tls_dir)
    if start.force:
        _check_inputs_stay(directory, [*sources.gin_files, start.init_from])
    # A file that is edited meanwhile must not change the later trials.
    sources = dataclasses.replace(sources, already_read=sources.file_statements())
    _sampler(space, trials, prunes=prunes)  # It may refuse, and the next step takes seconds.
    check = SearchCheck(sources, space, start, options, directory.run_directory(0, 0))
    if is_resumed and (kept := _settings_of_its_release(before, check.runs[0].config)):
        sources = dataclasses.replace(sources, gin_bindings=[*kept, *sources.gin_bindings])
        check = SearchCheck(sources, space, start, options, directory.run_directory(0, 0))
    config = check.runs[0].config
    if difference := check.scoring_difference():
        if not (is_resumed or has_fitness_fn or config.hooks.fitness_fn):
            raise SettingsError(
                f"With this {option('search')}, {difference} Or rank them by a fitness_fn."
            )
        prunes = False  # That goes by the scores, and not by the fitness.
    seeds = list(dict.fromkeys([*before.get("seeds", ()), *(seeds or [config.run.seed])]))
    stored = {
        "sources": _as_json(sources),
        "init_from": start.init_from and str(absolute_path(start.init_from)),
        "search": search_as_json(check.space),
        "seeds": seeds,
        "trials": trials,
        "prune": flags.prune,
        _CONFIG_VERSION: formats.CONFIG.version,
        "settings": {name: gin_text(value) for name, value in config.bindings().items()}
        | {_OWN_BINDINGS: statements_without_secrets(config.user_gin)},
    }
    if is_resumed:
        _check_same(stored, before)
    sampler = _sampler(check.space, trials, prunes=prunes)
    jobs = min(_jobs(check.runs, options, jobs), sampler.count * len(seeds))
    _check_disk(directory, check.runs, sampler.count * len(seeds), is_resumed=is_resumed)
    notes = [
        f"{sampler.count} setting(s) with {len(seeds)} seed(s) each, {jobs} run(s) at a time. "
        f"Results go to {directory.root}.",
        *(note for note in config.notes if note.startswith(WARNING)),
    ]
    if prunes and not 0 < 2 * config.evaluation.freq < config.run.total_timesteps:
        notes.append(
            "Nothing will be pruned: a trial needs two scores for that. Lower --eval_freq."
        )
    return Plan(sources, start, check.space, seeds, sampler, jobs, stored, notes)


def _settings_of_its_release(before: dict[str, Any], config: Config) -> list[str]:
    """Returns bindings that keep later defaults and presets out of an earlier release's sweep."""
    version = before.get(_CONFIG_VERSION, 2)
    if version >= formats.CONFIG.version:
        return []
    stored = {
        name: gin_text(value)
        for added_in, settings in formats.ADDED_SETTINGS.items()
        if added_in > version
        for name, value in settings.items()
    }
    stored |= before["settings"]
    return [
        f"{name} = {stored[name]}"
        for name, value in config.bindings().items()
        if name in stored and comparable(stored[name]) != comparable(gin_text(value))
        if not (name.startswith("Tracking.") or HIDDEN in stored[name])
    ]


def _check_disk(
    directory: SweepDirectory, runs: Sequence[CheckedRun], count: int, *, is_resumed: bool
) -> None:
    """Refuses `count` runs like these if the disk could not hold the replay that they save."""
    sizes = [saved_replay_bytes(run.config, space_sizes(run.spec))[1] for run in runs]
    files = directory.root.glob("trial-*/seed-*/checkpoints/replay/*.blocks") if is_resumed else ()
    present = sum(path.stat().st_size for path in files)
    largest = runs[sizes.index(max(sizes))]
    require_disk(largest.config, count * statistics.fmean(sizes) - present, directory.root)


def _sampler(space: SearchSpace, trials: int | None, *, prunes: bool) -> Grid | OptunaSearch:
    return OptunaSearch(space, trials, prunes=prunes) if trials else Grid(space)


def _check_inputs_stay(directory: SweepDirectory, inputs: Sequence[str | None]) -> None:
    removed = [directory.best, *directory.root.glob("trial-*")]
    for name in filter(None, inputs):
        if any(absolute_path(name).resolve().is_relative_to(path.resolve()) for path in removed):
            raise SettingsError(
                f"{option('force', True)} would remove {name}, which this sweep needs. Use another "
                f"{option('root_dir')}."
            )


def _count(value: Any, flag: str, most: int) -> int | None:
    if value is not None and (isinstance(value, bool) or value not in range(1, most + 1)):
        raise SettingsError(f"{flag} must be a whole number from 1 to {most:,}, not {value!r}.")
    return None if value is None else int(value)


def _as_json(sources: Sources) -> dict[str, Any]:
    def hidden(value: Any) -> Any:
        """Hides secrets, also in gin or JSON text, where they are known by their values."""
        return mapped(
            without_secrets(value), lambda x: hide_credentials(x) if isinstance(x, str) else x
        )

    def lasting(name: str) -> str:
        return str(absolute_path(name)) if os.path.exists(name) else name  # Else it is a preset.

    given = {name: value for name, value in sources.shorthands.items() if value is not None}
    return {
        "gin_files": [lasting(name) for name in sources.gin_files],
        "gin_bindings": hidden(list(dict.fromkeys(reversed(sources.gin_bindings)))[::-1]),
        "shorthands": hidden(json_form(given)),
        "collectors": sources.collectors,
        "n_envs": sources.n_envs,
    }


def _over_stored(given: Sources, stored: dict[str, Any]) -> Sources:
    flags = {name: value for name, value in given.shorthands.items() if value is not None}
    return Sources(
        given.gin_files or stored["gin_files"],
        [*stored["gin_bindings"], *given.gin_bindings],
        stored["shorthands"] | flags,
        given.collectors or stored["collectors"],
        given.n_envs or stored["n_envs"],
    )


def _or_stored(flags: SweepFlags, before: dict[str, Any]) -> SweepFlags:
    names = "search", "seeds", "trials", "prune"
    return dataclasses.replace(flags, **{n: before[n] for n in names if getattr(flags, n) is None})


def _terms(stored: dict[str, Any]) -> Terms:
    settings = {
        name: statements_without_secrets(text) if name == _OWN_BINDINGS else comparable(text)
        for name, text in stored["settings"].items()
        if not name.startswith("Tracking.")
    }
    search = json.dumps(stored["search"], sort_keys=True)
    return {"--search": search, "--init_from": repr(stored["init_from"]), **settings}


def _check_same(now: dict[str, Any], before: dict[str, Any]) -> None:
    """Trials with other settings could not be compared with those that have run."""
    if found := differences(_terms(now), _terms(before), "the saved sweep"):
        raise SettingsError(
            f"Cannot resume, because {'; '.join(found)}. Give another {option('root_dir')}; "
            "`rollcast compare` takes both sweeps."
        )


def _jobs(runs: Sequence[CheckedRun], options: LaunchOptions, given: int | None) -> int:
    """Returns how many of the largest of these runs go at once."""
    sizes = [
        estimate_memory(
            run.config, space_sizes(run.spec), local_processes(run.config, run.config.collectors)
        )
        for run in runs
    ]
    fitting = max(1, math.floor(_MEMORY_SHARE * usable_memory() / max(sizes)))
    if given and given > 1 and given * max(sizes) > usable_memory():
        raise SettingsError(
            f"{given} runs of about {max(sizes) / 1e9:,.1f} GB each do not fit into this machine's "
            f"{usable_memory() / 1e9:,.1f} GB. {option('jobs', fitting)} does."
        )
    if options.use_gpu or options.tpu:
        if given and given > 1:
            raise SettingsError(
                f"A learner takes every accelerator, so {option('jobs')} must be 1."
            )
        return 1
    return given or max(1, min(fitting, usable_cores() // max(map(_cores, runs))))


def _cores(run: CheckedRun) -> int:
    """Estimates a run's cores. The learner and collectors wait for each other half the time."""
    config = run.config
    busy = 1 + config.collectors * max(1, min(config.env.workers, config.envs_per_collector))
    return max(busy // 2, _CORES_FOR_IMAGES if run.spec.has_images else 1)
