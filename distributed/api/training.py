"""One training run from start to result, for the `train` command and the Python API."""

import contextlib
import dataclasses
import datetime
import logging
import uuid
from typing import Any

from distributed.api.callbacks import Result
from distributed.api.hooks import RunHooks, UserHooks
from distributed.config.errors import Interrupted, RollcastError, SettingsError, option
from distributed.config.gin.gin_state import isolated_user_gin
from distributed.config.gin.loading import Sources
from distributed.config.settings.config import WARNING, Config
from distributed.config.settings.options import LaunchOptions, Start
from distributed.envs.checker import EnvReport
from distributed.launchers.local.child_checks import preflight, with_importable_ids
from distributed.launchers.local.launch import OnClaimed, run_locally, start_fork_server
from distributed.launchers.local.role_processes import SharedForkServers
from distributed.launchers.local.shape import with_chosen_shape
from distributed.process.resources import usable_cores, usable_memory
from distributed.reporting.plots.style import run_title
from distributed.reporting.terminal.progress import Progress
from distributed.roles.learner.checks.launch import CheckedRun, check_run, load_run_config
from distributed.roles.learner.claim import old_run_note
from distributed.storage.checkpoints import newest_checkpoint
from distributed.storage.directory import RunDirectory
from distributed.transport.tls import Certificates

_log = logging.getLogger(__name__)


def run_directory(root_dir: Any, start: Start) -> RunDirectory:
    """Returns the directory given, or else results/<run_id>."""
    if root_dir:
        return RunDirectory(root_dir)
    if start.resume and not start.run_id:
        raise SettingsError(
            f"{option('resume', True)} needs the run's {option('root_dir')} or {option('run_id')}."
        )
    now = datetime.datetime.now().strftime("%Y%m%d-%H%M%S")
    return RunDirectory.named(start.run_id or f"run-{now}-{uuid.uuid4().hex[:4]}")


def train_here(
    directory: RunDirectory,
    sources: Sources,
    start: Start,
    options: LaunchOptions,
    hooks: UserHooks,
    *,
    quiet: bool = False,
    shared: SharedForkServers | None = None,
    on_claimed: OnClaimed | None = None,
) -> Result:
    config = load_run_config(directory, sources, start)
    config.require_credentials(hooks=True)
    options.check(config)
    if options.tls_dir is not None:
        options = dataclasses.replace(options, tls_dir=str(Certificates(options.tls_dir).folder))
    with isolated_user_gin(config.user_gin):
        run_hooks = RunHooks(config, directory, hooks)
        if run_hooks.prunes_at_once():
            return run_hooks.prune_untrained(start)
        _train(directory, config, start, options, run_hooks, quiet, shared, on_claimed)
        return run_hooks.result()


def _train(
    directory: RunDirectory,
    config: Config,
    start: Start,
    options: LaunchOptions,
    hooks: RunHooks,
    quiet: bool,
    shared: SharedForkServers | None,
    on_claimed: OnClaimed | None,
) -> None:
    with contextlib.ExitStack() as stack:
        started = None
        if not shared:  # It imports TensorFlow while the environment is checked.
            started = stack.enter_context(contextlib.closing(start_fork_server(options)))
        config = with_importable_ids(config)
        report = preflight(config)
        collectors = 0 if options.open_ports else config.collectors
        checked_run = None
        # Collectors on other hosts have the gin files' shape, and a sweep has shared out the cores.
        if not (options.open_ports or shared):
            checked_run = _with_chosen_shape(config, report, directory, start)
        checked_run = checked_run or check_run(config, report, directory, start, collectors)
        env = config.env
        title = run_title(config.run.algorithm, env.id, env.executable, env.kwargs)
        progress = None if quiet else Progress(config.run.total_timesteps, title)
        if progress:
            for note in _notes(checked_run):
                progress.note(note)
            stack.enter_context(progress)
        else:
            for note in filter(lambda note: note.startswith(WARNING), checked_run.config.notes):
                _log.warning("%s", note.removeprefix(WARNING))
        if not checked_run.is_spent:
            old_run = directory.uid() if start.force else None
            try:
                run_locally(
                    checked_run, options, hooks.on_event, progress, shared, started, on_claimed
                )
            except (Interrupted, RollcastError) as error:
                is_old = old_run is not None and old_run == directory.uid()
                if progress and is_old and directory.draft().description.exists():
                    progress.note(old_run_note(directory.draft()))
                elif progress and not is_old and isinstance(error, Interrupted):
                    _show_what_is_saved(progress, directory)
                raise
        hooks.settle()
        if progress:
            summary = directory.read_summary()
            progress.update(summary)
            for finding in summary.get("findings", ()):
                progress.note(finding)


def _with_chosen_shape(
    config: Config, report: EnvReport, directory: RunDirectory, start: Start
) -> CheckedRun | None:
    """Returns the run with the collectors that suit this machine, if those are others and fit."""
    chosen = with_chosen_shape(config, report, usable_cores(), usable_memory())
    if chosen is not config:
        with contextlib.suppress(SettingsError):  # The check of the usual shape says what is wrong.
            return check_run(chosen, report, directory, start, chosen.collectors)
    return None


def _notes(checked_run: CheckedRun) -> list[str]:
    if checked_run.is_spent:
        return ["The run has spent its budget. A larger --total_timesteps goes on with it."]
    notes = checked_run.config.start_up_notes()
    if source := checked_run.checkpoint or checked_run.origin:
        notes.append(f"Starting from {source.folder}.")
    return [*notes, f"Results go to {checked_run.directory.root}."]


def _show_what_is_saved(progress: Progress, directory: RunDirectory) -> None:
    """Shows the learner's last summary, which came after the launcher stopped listening."""
    if (summary := directory.read_summary()).get("state") == "interrupted":
        progress.update(summary)
        with contextlib.suppress(SettingsError):  # A resume reports damaged checkpoints.
            if checkpoint := newest_checkpoint(directory.checkpoints):
                progress.note(f"{option('resume', True)} goes on from {checkpoint.folder}.")
