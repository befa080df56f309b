"""A sweep's directory: sweep.json, which records every trial, and a run directory for each seed."""

import contextlib
import dataclasses
import fcntl
import json
import os
import statistics
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from distributed.config import formats
from distributed.config.errors import SettingsError, option
from distributed.storage import atomic_folders as drafts
from distributed.storage.atomic_files import read_json, write_json
from distributed.storage.atomic_folders import remove_path
from distributed.storage.directory import RunDirectory
from distributed.storage.own_files import remove_empty_folders

State = Literal["waiting", "running", "finished", "pruned", "failed"]


@dataclasses.dataclass
class TrialRun:
    """One seed of a trial.

    Attributes:
        fitness: As in `Result`, once it has finished.
        cause: Why it failed.
    """

    seed: int
    state: State = "waiting"
    fitness: float | None = None
    cause: str = ""


@dataclasses.dataclass
class Trial:
    """One setting of a sweep, trained once for each seed.

    Attributes:
        number: Its place in the sweep, from 0.
        settings: The searched values, by the names in the search.
        runs: One for each seed.
        scores: The first seed's evaluations, as pairs of a number and a score, for pruning.
    """

    number: int
    settings: dict[str, Any]
    runs: list[TrialRun]
    scores: list[list[float]] = dataclasses.field(default_factory=list)

    @property
    def state(self) -> State:
        """It is finished only once every seed is."""
        states = {run.state for run in self.runs}
        if states == {"waiting"}:
            return "waiting"
        if states & {"waiting", "running"}:
            return "running"
        return "failed" if "failed" in states else "pruned" if "pruned" in states else "finished"

    @property
    def fitness(self) -> float | None:
        """The mean over its seeds, once it is finished."""
        values = [run.fitness for run in self.runs if run.fitness is not None]
        return statistics.fmean(values) if self.state == "finished" else None


class SweepDirectory:
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = RunDirectory(root).root
        self.record = self.root / "sweep.json"
        self.journal = self.root / "sweep.jsonl"
        self.table = self.root / "trials.csv"
        self.best = self.root / "best.gin"
        self.picture = self.root / "sweep.png"

    def run_directory(self, trial: int, seed: int) -> RunDirectory:
        return RunDirectory(self.root / f"trial-{trial:03d}" / f"seed-{seed}")

    def read(self) -> tuple[dict[str, Any], list[Trial]]:
        """Returns what the sweep was started with, and its trials."""
        changes = self._journal_lines()  # First, since a live sweep moves them into the record.
        content = read_json(self.record)
        formats.SWEEP.version_of(content, self.record)
        try:
            trials = map(_trial_of, [*content["trials"], *map(json.loads, changes)])
            return dict(content["plan"]), list({each.number: each for each in trials}.values())
        except (KeyError, TypeError, ValueError) as error:
            raise SettingsError(f"{self.record} is damaged: {error!r}") from None

    def write(self, plan: dict[str, Any], trials: list[Trial]) -> None:
        content = {"plan": plan, "trials": [dataclasses.asdict(trial) for trial in trials]}
        write_json(self.record, formats.SWEEP.stamped(content), durable=True)
        self.journal.unlink(missing_ok=True)

    def note_change(self, trial: Trial) -> None:
        """Records a new or changed trial after a `write`, without writing all the others again."""
        with self.journal.open("a", encoding="utf-8") as journal:
            journal.write(json.dumps(dataclasses.asdict(trial)) + "\n")
            journal.flush()
            os.fsync(journal.fileno())

    def _journal_lines(self) -> list[bytes]:
        """Returns the lines that were written to their end."""
        try:
            return self.journal.read_bytes().split(b"\n")[:-1]
        except FileNotFoundError:
            return []

    def check_usable(self, *, resume: bool, force: bool) -> None:
        RunDirectory(self.root).check_start("sweep", resume=resume, force=force)
        if drafts.is_promoting(self.root) and not RunDirectory(self.root).draft().uid():
            with self.locked():
                drafts.finish_promotion(self.root, self.clear)
        if RunDirectory(self.root).description.exists():
            raise SettingsError(
                f"{self.root} holds a run, not a sweep. Use another {option('root_dir')}."
            )
        if self.record.exists():
            if not (resume or force):
                raise SettingsError(
                    f"{self.root} already holds a sweep. Give {option('resume', True)} to go on "
                    f"with it, {option('force', True)} to start over, or another "
                    f"{option('root_dir')}."
                )
            return
        ours = self.journal, self.table, self.best, self.picture, *self.root.glob("trial-*/seed-*")
        if path := next(filter(Path.exists, ours), None):
            raise SettingsError(
                f"A sweep would overwrite {path}, and has no sweep.json that names it. Move it "
                f"away, or use another {option('root_dir')}."
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other sweeps out, with a lock that the kernel releases however this one ends."""
        self.root.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SettingsError(
                    f"Another sweep is running in {self.root}. Stop it, or use another "
                    f"{option('root_dir')}."
                ) from None
            yield
        finally:
            os.close(descriptor)

    def new_draft(self) -> "SweepDirectory":
        """Returns an empty directory, where a sweep that is to replace this one begins."""
        return SweepDirectory(RunDirectory(self.root).new_draft().root)

    def promote_draft(self) -> None:
        """Replaces the sweep here with that of the draft, in which no run may be training."""
        drafts.promote_draft(self.root, self.clear)

    def clear(self) -> None:
        """Removes what Rollcast wrote here, and nothing else."""
        for folder in self.root.glob("trial-*/seed-*"):
            RunDirectory(folder).clear()
            remove_path(folder / drafts.DRAFT)
            remove_empty_folders(folder)
            with contextlib.suppress(OSError):
                folder.parent.rmdir()
        for path in (self.table, self.best, self.picture, self.journal, self.record):
            path.unlink(missing_ok=True)


def _trial_of(stored: dict[str, Any]) -> Trial:
    runs = [_run_of(run) for run in stored["runs"]]
    return Trial(int(stored["number"]), dict(stored["settings"]), runs, list(stored["scores"]))


def _run_of(stored: dict[str, Any]) -> TrialRun:
    if stored["state"] not in typing.get_args(State):
        raise ValueError(f"no such state: {stored['state']}")
    fitness = float(stored["fitness"]) if stored["state"] == "finished" else None
    return TrialRun(int(stored["seed"]), stored["state"], fitness, str(stored["cause"]))
