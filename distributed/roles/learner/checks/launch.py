"""The checks that a run passes before anything is written. They need no TensorFlow."""

from typing import Any, NamedTuple

from distributed.algorithms.cloning.warm_start import after_cloning
from distributed.algorithms.fitting import INHERITED_DEFAULTS, fit, space_sizes
from distributed.algorithms.replay.saved_replay import with_room_for_replay
from distributed.collection.exported import ABOUT_FILE, FACTS_BY_POLICY, is_intact
from distributed.config import formats
from distributed.config.errors import SettingsError, option
from distributed.config.gin.loading import Sources, load_config
from distributed.config.gin.parser import Binding, read_file
from distributed.config.settings import agreement
from distributed.config.settings.capabilities import PRETRAIN, check_features
from distributed.config.settings.config import WARNING, Config
from distributed.config.settings.options import Start
from distributed.config.values import expressions_in
from distributed.envs.checker import EnvReport
from distributed.envs.spec.fields import EnvSpec
from distributed.process.memory_checks import check_memory, local_processes
from distributed.reporting.trackers.scalars import check_tracking
from distributed.roles.learner.budgets import Budgets
from distributed.roles.learner.checks import resume as resume_checks
from distributed.roles.learner.checks.env import fit_to_report
from distributed.storage import checkpoints
from distributed.storage.atomic_files import read_json
from distributed.storage.changes import in_force, read_changes
from distributed.storage.checkpoints import checkpoint_at
from distributed.storage.directory import CLONED_FROM, RunDirectory
from distributed.storage.operative_config import agent_binding_warnings


class CheckedRun(NamedTuple):
    """A run that may start.

    Attributes:
        config: With the defaults that depend on the spaces filled in.
        spec: The environment's spaces.
        directory: Where it is written.
        start: Whether it resumes, replaces or starts from another.
        described: The run.json that it goes on from; empty for a new run.
        checkpoint: What it resumes from.
        origin: What `--init_from` takes the weights from.
        is_spent: It has finished, its export and score are intact, and nothing asks for more.
        budgets: Those that it has had, and its present one.
        is_from_clone: `origin` was written by `pretrain`, so only its actor is trained.
        changed: The settings to which the resume gives other values.
    """

    config: Config
    spec: EnvSpec
    directory: RunDirectory
    start: Start
    described: dict[str, Any]
    checkpoint: checkpoints.Checkpoint | None
    origin: checkpoints.Checkpoint | None
    is_spent: bool
    budgets: Budgets
    is_from_clone: bool = False
    changed: tuple[str, ...] = ()

    @property
    def adds_steps(self) -> bool:
        """Whether it resumes with a larger budget than it has had."""
        totals = [total for _, total in self.budgets.history]
        return len(totals) > 1 and totals[-1] > totals[-2]


def load_run_config(directory: RunDirectory, sources: Sources, start: Start) -> Config:
    """Returns the config, on top of the directory's own when resuming."""
    directory.finish_promotion()
    if start.resume and _can_resume(directory):
        sources = sources.over(directory.config)
    config = load_config(sources)
    config.require_env()
    config.require_simulator()
    check_tracking(config.tracking)
    directory.check_usable(resume=start.resume, force=start.force)
    return config


def check_run(
    config: Config,
    report: EnvReport,
    directory: RunDirectory,
    start: Start,
    local_collectors: int | None = None,
    *,
    trains: bool = True,
) -> CheckedRun:
    """Checks a run against its spaces, this machine and what it resumes or starts from.

    With `local_collectors`, every role runs here. `trains` is false for `pretrain`.
    """
    if start.init_from:
        config = _with_network_of(_source_run(start.init_from), config)
    config, spec = fit_to_report(config, report)
    if not trains:
        check_features(config, PRETRAIN, spec=spec)
    task = space_sizes(spec)
    for warning in agent_binding_warnings(config):
        config = config.noting(WARNING + warning)
    is_alone = local_collectors is None
    processes = {"learner": 1} if is_alone else local_processes(config, local_collectors or 0)
    if trains:
        check_memory(config, task, processes)
    described = {}
    checkpoint = None
    origin = None
    if start.resume and _can_resume(directory):
        if directory.description.exists():
            described = directory.described()
            saved = described
        else:
            stored, its_spec = fit(load_config(Sources().over(directory.config)), spec)
            saved = formats.RUN.stamped(
                {"terms": agreement.resume_terms(stored, its_spec.to_json())}
            )
        terms = agreement.resume_terms(config, spec.to_json())
        if found := agreement.differences_from_saved(terms, saved, "the saved run"):
            raise SettingsError(
                f"Cannot resume, because {'; '.join(found)}. To start a new run from its weights, "
                f"give another {option('root_dir')} and {option('init_from', str(directory.root))}."
            )
        checkpoint = checkpoints.newest_checkpoint(directory.checkpoints)
    if start.resume and not checkpoint and (directory.policy / ABOUT_FILE).exists():
        raise SettingsError(
            f"Cannot resume, because {directory.root} has no checkpoint, and starting again would "
            f"overwrite its policy. Put the checkpoints back, or give {option('force', True)} to "
            "start over."
        )
    is_from_clone = False
    if start.init_from and not checkpoint:
        origin = _origin(config, spec, start.init_from, directory)
        is_from_clone = CLONED_FROM in _source_run(start.init_from).described()
    if is_from_clone and trains:
        config = after_cloning(config)
    budgets = Budgets.of(config.run.total_timesteps)
    checked_run = CheckedRun(
        config, spec, directory, start, described, checkpoint, origin, False, budgets, is_from_clone
    )
    if checkpoint:
        checked_run = _resumed(checked_run, checkpoint, report)
    if trains and not checked_run.is_spent:
        resumes = checkpoint is not None
        config = with_room_for_replay(checked_run.config, task, directory.replay, resumes=resumes)
        checked_run = checked_run._replace(config=config)
    return checked_run


def _resumed(run: CheckedRun, checkpoint: checkpoints.Checkpoint, report: EnvReport) -> CheckedRun:
    """Holds the settings against the stored ones, and finds out whether there is work left."""
    config = run.config
    directory = run.directory
    stored, _ = fit_to_report(load_config(Sources().over(directory.config)), report)
    changes = resume_checks.changed_settings(stored, config)
    # These were compared already, in a form that allows for older releases.
    for name in agreement.resume_terms(config, run.spec.to_json()):
        changes.pop(name, None)
    if run.described.get("init_from"):  # What a clone changed at the start is no user's change.
        as_started = resume_checks.changed_settings(stored, after_cloning(config))
        changes = {name: change for name, change in changes.items() if name in as_started}
    steps = checkpoint.state["counters"]["trained"]
    total = config.run.total_timesteps
    budgets = resume_checks.stored_budgets(run.described, stored).resumed(steps, total)
    if steps >= total:
        is_finished = directory.outcome() == "finished"
        resume_checks.require_steps_for(changes, steps, is_finished=is_finished)
        is_done = is_finished and _has_results(directory)
        is_spent = is_done and not resume_checks.changes_scoring(changes)
        return run._replace(budgets=budgets, is_spent=is_spent)
    config = resume_checks.with_checked_replay(config, changes, checkpoint, directory.replay)
    if changes:
        config = config.noting(f"The resume changes {resume_checks.described_changes(changes)}.")
    if budgets.annealing(steps, 1) < budgets.progress(steps):
        config = config.noting(
            "Schedules go on from where they were. A learning rate or a clip range that has run "
            "out rises again over the first tenth of the added steps, and falls over the rest."
        )
    kept = {n: x for n, x in in_force(read_changes(directory.changes)).items() if n not in changes}
    if kept:
        listed = ", ".join(f"{name} = {value}" for name, value in kept.items())
        config = config.noting(f"What `rollcast set` has changed still holds: {listed}.")
    return run._replace(config=config, budgets=budgets, changed=tuple(changes))


def _source_run(init_from: str) -> RunDirectory:
    """Returns the run of a directory, or of the folder of a checkpoint or an export."""
    given = RunDirectory(init_from)
    is_export = (given.root / ABOUT_FILE).exists() and not given.description.exists()
    if not (is_export or checkpoints.is_checkpoint_folder(given.root)):
        return given
    for folder in given.root.resolve().parents[:3]:
        if (run := RunDirectory(folder)).description.exists():
            return run
    raise SettingsError(
        f"{option('init_from')} needs the run.json and config.gin of the run that saved "
        f"{given.root}. Copy them into a folder above it."
    )


def _with_network_of(source: RunDirectory, config: Config) -> Config:
    """Returns the config with the source's network, whatever the defaults have become."""
    if not source.config.exists():
        return config
    sections = {"Policy": "policy", type(config.algorithm).__name__: "algorithm"}
    bindings = [x for x in read_file(str(source.config), is_stored=True) if isinstance(x, Binding)]
    # One policy's own values come first, since those for all would fill their places.
    for each in sorted(bindings, key=lambda each: "/" not in each.selector):
        policy, _, section = each.selector.rpartition("/")
        if section not in sections or each.field not in INHERITED_DEFAULTS:
            continue
        if not expressions_in(each.value):
            config = config.with_default_in(policy, sections[section], each.field, each.value)
    return config


def _can_resume(directory: RunDirectory) -> bool:
    """Whether there is a run to go on with. Refuses checkpoints whose settings are unknown."""
    if directory.description.exists():
        if CLONED_FROM in directory.described():
            raise SettingsError(
                f"{directory.root} holds a clone, which has no training to resume. To train it, "
                f"give another {option('root_dir')} and {option('init_from', str(directory.root))}."
            )
        return True
    has_checkpoints = bool(checkpoints.list_checkpoints(directory.checkpoints))
    if has_checkpoints and not directory.config.exists():
        raise SettingsError(
            f"Cannot resume, because {directory.root} has checkpoints but no config.gin. Put the "
            f"run's own back, or give {option('force', True)} to start over."
        )
    return has_checkpoints


def _origin(
    config: Config, spec: EnvSpec, init_from: str, own: RunDirectory
) -> checkpoints.Checkpoint:
    source = _source_run(init_from)
    if source.root.resolve() == own.root.resolve():
        raise SettingsError(
            f"{option('init_from')} must be another directory than {option('root_dir')}."
        )
    terms = agreement.network_terms(config, spec.to_json())
    its_policies = source.described()["terms"].get(agreement.TRAINED_POLICIES, "").split(", ")
    if set(config.agents.trained) <= set(its_policies):  # A side may be fixed from here on.
        del terms[agreement.TRAINED_POLICIES]
    if found := agreement.differences_from_saved(terms, source.described(), str(source.root)):
        raise SettingsError(
            f"{option('init_from')} needs the same spaces and network: {'; '.join(found)}."
        )
    if checkpoints.is_checkpoint_folder(folder := RunDirectory(init_from).root):
        return checkpoints.checkpoint_in(folder)
    if folder.resolve() != source.root.resolve():
        about = read_json(folder / ABOUT_FILE)
        if folder.resolve() not in (source.best_model.resolve(), source.policy.resolve()):
            raise SettingsError(
                f"{option('init_from')} takes a run, its best_model or policy folder, or a "
                f"checkpoint. {folder} is only an export, which has no critic or statistics."
            )
        steps = {each.get("env_steps") for each in about.get(FACTS_BY_POLICY, {}).values()}
        if len(steps) > 1:
            raise SettingsError(
                f"The policies in {folder} are from different steps, so no checkpoint has them. "
                f"Give {option('init_from')} the run, or a checkpoint."
            )
        return checkpoint_at(source, about["env_steps"])
    if not (checkpoint := checkpoints.newest_checkpoint(source.checkpoints)):
        raise SettingsError(
            f"{option('init_from')} needs a checkpoint, and {source.root} has none."
        )
    return checkpoint


def _has_results(directory: RunDirectory) -> bool:
    return is_intact(directory.policy) and directory.read_summary().get("eval_return") is not None
