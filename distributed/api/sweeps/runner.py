"""Runs a sweep's trials, several at a time, and records each as soon as it has ended."""

import collections
import contextlib
import dataclasses
import math
import os
import queue
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path

from distributed.api.callbacks import Event
from distributed.api.hooks import UserHooks
from distributed.api.sweeps.plan import Plan, SweepFlags, make_plan
from distributed.api.sweeps.search_space import with_settings
from distributed.api.training import train_here
from distributed.config.credentials import hide_credentials
from distributed.config.errors import Interrupted, RollcastError, SettingsError, option
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.config import Config
from distributed.config.settings.options import LaunchOptions, ResultExporters, Start
from distributed.launchers.buckets.sync import exporting
from distributed.launchers.local.fork_server import GRACE_S
from distributed.launchers.local.role_processes import SharedForkServers
from distributed.process.resources import CORES_VARIABLE, usable_cores
from distributed.process.shutdown import DeferredSignals
from distributed.process.threads import Thread, check_threads, separate_thread_faults, start_thread
from distributed.reporting.comparison import sweeps
from distributed.reporting.records.monitor import reported_name
from distributed.storage.directory import RunDirectory
from distributed.storage.leases import is_gone
from distributed.storage.sweep_directory import SweepDirectory, Trial, TrialRun

_POLL_S = 0.25
# A larger sweep writes its files whole only now and then, and otherwise adds to a journal.
_RUNS_WRITTEN_PER_CHANGE = 50


@dataclasses.dataclass(frozen=True)
class SweepResult:
    """How a sweep ended.

    Attributes:
        root_dir: Its directory, with trials.csv, best.gin and sweep.png.
        trials: All of them, in order.
        best: The finished trial with the highest mean fitness; None if all were pruned.
    """

    root_dir: Path
    trials: list[Trial] = dataclasses.field(repr=False)
    best: Trial | None

    def run_dir(self, trial: Trial, seed: int | None = None) -> Path:
        """Returns the run directory of one of its seeds; by default the first."""
        seed = trial.runs[0].seed if seed is None else seed
        return SweepDirectory(self.root_dir).run_directory(trial.number, seed).root


def sweep_here(
    directory: SweepDirectory,
    given: tuple[Sources, Start, LaunchOptions, ResultExporters],
    flags: SweepFlags,
    hooks: UserHooks,
    *,
    quiet: bool = False,
) -> SweepResult:
    """Runs a sweep on this host. `given` are the flags that it shares with `train`."""
    sources, start, options, exporters = given
    if exporters.metrics_port:
        raise SettingsError(f"The trials of a sweep cannot share one {option('metrics_port')}.")
    hooks.check()
    has_fitness_fn = hooks.fitness_fn is not None
    plan = make_plan(directory, sources, start, options, flags, has_fitness_fn=has_fitness_fn)
    with directory.locked():
        written = directory
        if start.force and directory.record.exists():
            for folder in directory.root.glob("trial-*/seed-*"):
                _await_earlier_learner(RunDirectory(folder))
            written = directory.new_draft()
        trials = written.read()[1] if written.record.exists() else []
        with sweeps.SweepDisplay(written, trials, plan.sampler.count, quiet=quiet) as display:
            for note in plan.notes:
                display.note(note)
            runner = _Runner(directory, written, plan, trials, options, exporters, hooks, display)
            runner.run()
        directory = runner.directory
        sweeps.draw_sweep(directory, trials)
    causes = [run.cause for trial in trials for run in trial.runs if run.cause]
    if not (best := sweeps.best_trial(trials)) and causes:
        raise RollcastError(
            f"No trial finished; {directory.table} has each cause. The first was: {causes[0]}"
        )
    return SweepResult(directory.root, trials, best)


class _Runner:
    """Trains a plan's runs on threads, which change only the trials' scores, under `_lock`.

    Attributes:
        directory: Where the runs are written. With `--force` over another sweep, that is a draft
            until one of them has finished, and only then `target`.
    """

    def __init__(
        self,
        target: SweepDirectory,
        directory: SweepDirectory,
        plan: Plan,
        trials: list[Trial],
        options: LaunchOptions,
        exporters: ResultExporters,
        hooks: UserHooks,
        display: sweeps.SweepDisplay,
    ) -> None:
        self.directory, self._plan, self._trials, self._display = directory, plan, trials, display
        self._options, self._exporters, self._hooks = options, exporters, hooks
        self._target = target
        self._signals = DeferredSignals()
        self._is_leaving = False
        cores = math.ceil(usable_cores() / plan.jobs)
        self._shared = SharedForkServers({CORES_VARIABLE: str(cores)}, self._check)
        self._ended: queue.Queue[tuple[Trial, TrialRun]] = queue.Queue()
        self._threads: dict[tuple[int, int], Thread] = {}
        self._pruned: set[int] = set()
        self._lock = threading.Lock()
        for trial in trials:
            self._reopen(trial)
        self._unfinished = collections.deque(trials)
        self._changes = math.inf
        """Those since the files were last written whole."""

    def run(self) -> None:
        with self._signals, contextlib.closing(self._shared):
            try:
                while self._start_runs():
                    with contextlib.suppress(queue.Empty):
                        self._record(*self._ended.get(timeout=_POLL_S))
                    self._display.refresh()
                    self._signals.check()
                    check_threads()
            except Interrupted:
                if self.directory is self._target:
                    self._display.note(f"{option('resume', True)} goes on with the sweep.")
                raise
            finally:
                self._is_leaving = True
                for thread in self._threads.values():
                    thread.join()  # Each step of a run has a deadline.
                while not self._ended.empty():
                    self._record(*self._ended.get())
                self._save()
                if self._is_replacement_due():
                    self._replace_old_sweep()
                elif self.directory is not self._target:
                    self._display.note(
                        "The earlier sweep is kept as it was. What this one has written is in "
                        f"{self.directory.root}."
                    )

    def _is_replacement_due(self) -> bool:
        runs = (run for trial in self._trials for run in trial.runs)
        return self.directory is not self._target and any(run.state == "finished" for run in runs)

    def _replace_old_sweep(self) -> None:
        self._target.promote_draft()
        self.directory = self._display.directory = self._target

    def _reopen(self, trial: Trial) -> None:
        """Makes the runs that were cut short or failed wait again, and adds new seeds."""
        known = {run.seed for run in trial.runs}
        is_pruned = trial.state == "pruned" or any(run.state == "pruned" for run in trial.runs[:1])
        trial.runs += [TrialRun(seed) for seed in self._plan.seeds if seed not in known]
        for run in trial.runs:
            if run.state in ("waiting", "running", "failed"):
                run.state = "pruned" if is_pruned else "waiting"
                run.cause = ""

    def _check(self) -> None:
        if self._is_leaving or self._signals.number:
            raise Interrupted(self._signals.number or signal.SIGTERM)

    def _start_runs(self) -> bool:
        """Returns whether any is running."""
        if self._is_replacement_due():
            if self._threads:  # Their folders cannot move while they train.
                return True
            self._replace_old_sweep()
        while len(self._threads) < self._plan.jobs and (found := self._next_run()):
            trial, run = found
            run.state = "running"
            self._save_change(trial)
            self._threads[trial.number, run.seed] = start_thread(
                "trial", self._train, trial, run.seed
            )
        return bool(self._threads)

    def _next_run(self) -> tuple[Trial, TrialRun] | None:
        while self._unfinished:
            trial = self._unfinished[0]
            if run := next((run for run in trial.runs if run.state == "waiting"), None):
                return trial, run
            self._unfinished.popleft()
        with self._lock:
            if (settings := self._plan.sampler.propose(self._trials)) is None:
                return None
            runs = [TrialRun(seed) for seed in self._plan.seeds]
            self._trials.append(Trial(len(self._trials), settings, runs))
        self._unfinished.append(self._trials[-1])
        return self._trials[-1], runs[0]

    def _record(self, trial: Trial, ended: TrialRun) -> None:
        self._threads.pop((trial.number, ended.seed), None)
        with self._lock:
            trial.runs = [ended if run.seed == ended.seed else run for run in trial.runs]
            for run in trial.runs if trial.number in self._pruned else ():
                run.state = "pruned" if run.state == "waiting" else run.state
        self._save_change(trial)
        self._display.run_ended(trial, ended)

    def _save_change(self, trial: Trial) -> None:
        self._changes += 1
        if self._changes * _RUNS_WRITTEN_PER_CHANGE >= len(self._trials) * len(self._plan.seeds):
            self._save()
            return
        with self._lock:
            self.directory.note_change(trial)

    def _save(self) -> None:
        self._changes = 0
        with self._lock:
            self.directory.write(self._plan.stored, self._trials)
        sweeps.write_table(self.directory, list(self._plan.space), self._trials)
        sweeps.write_best(self.directory, self._trials)

    def _train(self, trial: Trial, seed: int) -> None:
        """Runs on a thread of its own. No fault of a run ends the sweep."""
        try:
            with separate_thread_faults():
                ended = self._trained(trial, seed)
        except BaseException as error:  # A hook may call sys.exit.
            cause = str(error) if isinstance(error, RollcastError | OSError) else repr(error)
            # Ctrl-C also reaches the process that checks the environment, which then fails.
            is_stopped = self._is_leaving or self._signals.number
            ended = (
                TrialRun(seed)
                if is_stopped
                else TrialRun(seed, "failed", None, hide_credentials(cause))
            )
        self._ended.put((trial, ended))

    def _trained(self, trial: Trial, seed: int) -> TrialRun:
        directory = self.directory.run_directory(trial.number, seed)
        _await_earlier_learner(directory)
        # The sweep may have been killed between a run's end and its record.
        if not (directory.outcome() in ("finished", "pruned") and directory.fitness.exists()):
            sources = with_settings(self._plan.sources, trial.settings | {"seed": seed})
            name = f"{self._target.root.name}-trial-{trial.number}-seed-{seed}"
            start = Start(resume=True, init_from=self._plan.start.init_from, run_id=name)
            pruning = self._pruning(trial, seed, load_config(sources))
            hooks = dataclasses.replace(self._hooks, callbacks=[*self._hooks.callbacks, pruning])
            forced = dataclasses.replace(start, force=self._plan.start.force)
            with exporting(self._exporters_for(directory), directory, forced):
                train_here(
                    directory, sources, start, self._options, hooks, quiet=True, shared=self._shared
                )
        if directory.outcome() == "pruned":
            return TrialRun(seed, "pruned")
        if not math.isfinite(fitness := float(directory.fitness.read_text())):
            raise RollcastError(f"Its fitness is {fitness}.")
        return TrialRun(seed, "finished", fitness)

    def _exporters_for(self, directory: RunDirectory) -> ResultExporters:
        if not (folder := self._exporters.artifact_folder):
            return self._exporters
        inside = directory.root.relative_to(self.directory.root)
        return ResultExporters(f"{os.fspath(folder).rstrip('/')}/{inside}")

    def _pruning(self, trial: Trial, seed: int, config: Config) -> Callable[[Event], None]:
        """Returns a callback. The first seed's scores decide for all of the trial's runs."""
        eval_freq = config.evaluation.freq
        metric = config.evaluation.metric and reported_name(config.evaluation.metric)

        def on_event(event: Event) -> None:
            by_default = "elo" if "eval/elo" in event.metrics else "return"
            score = event.metrics.get(f"eval/{metric or by_default}", math.nan)
            is_scored = event.kind == "evaluation" and math.isfinite(score) and eval_freq
            if is_scored and seed == trial.runs[0].seed:
                with self._lock:
                    scores = {each[0]: each[1] for each in trial.scores} | {
                        event.env_steps // eval_freq: score
                    }
                    trial.scores = [list(pair) for pair in sorted(scores.items())]
                    is_over = event.env_steps >= config.run.total_timesteps
                    if not is_over and self._plan.sampler.should_prune(trial, self._trials):
                        self._pruned.add(trial.number)
            if trial.number in self._pruned and event.kind != "end":
                event.prune()

        return on_event


def _await_earlier_learner(directory: RunDirectory) -> None:
    """Waits the few seconds in which the roles of a killed sweep save and end."""
    deadline = time.monotonic() + GRACE_S + 1
    while (learner := directory.read_lease().get("learner")) and not is_gone(learner):
        if directory.fitness.exists() or time.monotonic() > deadline:
            return
        time.sleep(_POLL_S)
