"""Claims the run directory, and writes config.gin and run.json, which say what a run is.

With `--force`, the new run is a draft until it has saved something in place of the old one.
"""

import contextlib
import datetime
import os
import platform
import uuid
from importlib import metadata
from pathlib import Path
from typing import Any

from distributed.config import formats
from distributed.config.settings.agreement import resume_terms
from distributed.config.values import json_form
from distributed.coordination.lease import DirectoryLease, Lease, generation_in
from distributed.process.launcher_link import launcher
from distributed.roles.learner.checks.launch import CheckedRun
from distributed.roles.learner.checks.resume import BUDGETS
from distributed.storage.atomic_files import write_atomically, write_json
from distributed.storage.changes import release
from distributed.storage.checkpoints import keep_for_good
from distributed.storage.directory import RunDirectory

_PACKAGES = (
    "rollcast",
    "rollcast-collector",
    "tensorflow",
    "tensorflow-cpu",
    "tensorflow-tpu",
    "tf-agents",
    "dm-reverb",
    "gymnasium",
    "numpy",
    "onnxruntime",
)


def describe_run(checked_run: CheckedRun) -> dict[str, Any]:
    """Returns the content of run.json. A resumed run keeps its identity."""
    config = checked_run.config
    spec = checked_run.spec.to_json()
    bindings = config.bindings()
    env = {n.removeprefix("Env."): value for n, value in bindings.items() if n.startswith("Env.")}
    identity = {
        "run_id": checked_run.start.run_id or checked_run.directory.root.name,
        "uid": uuid.uuid4().hex,
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "init_from": str(checked_run.origin.folder) if checked_run.origin else None,
    }
    return {
        formats.VERSION_KEY: formats.RUN.version,
        **{name: checked_run.described.get(name, value) for name, value in identity.items()},
        "algorithm": config.run.algorithm,
        "versions": _versions(),
        "env": json_form(env),
        "spaces": spec,
        BUDGETS: checked_run.budgets.history,
        "terms": resume_terms(config, spec),
    }


def claim_directory(checked_run: CheckedRun, description: dict[str, Any]) -> RunDirectory:
    """Writes the run's settings, and returns where: in the draft, if a run is to be replaced."""
    directory = checked_run.directory
    start = checked_run.start
    # Minutes may have passed since the first check, in waiting for the servers.
    directory.check_usable(resume=start.resume, force=start.force)
    if start.force and directory.holds_a_run():
        directory = directory.new_draft()
    elif start.force:
        directory.clear()
    directory.root.mkdir(parents=True, exist_ok=True)
    if checked_run.checkpoint and directory.outcome() == "finished":
        keep_for_good(checked_run.checkpoint)
    directory.mark(None)
    directory.fitness.unlink(missing_ok=True)
    if checked_run.checkpoint:
        env_steps = checked_run.checkpoint.state["counters"]["trained"]
        release(
            directory.changes, checked_run.changed, env_steps, checked_run.config.agents.trained
        )
    write_atomically(directory.config, checked_run.config.to_gin(), durable=True)
    write_json(directory.description, description, durable=True)
    directory.reserve_space()
    return directory


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


class DraftLease(DirectoryLease):
    """A lease whose `directory` is the draft inside `target`, until `promote` makes it `target`.

    Attributes:
        records: Leads to `directory` before and after, for writers that hold on to their paths.
    """

    def __init__(self, lease: Lease, target: RunDirectory) -> None:
        super().__init__(lease, target.draft())
        self.target = target
        self._descriptor = os.open(self.directory.root, os.O_RDONLY | os.O_DIRECTORY)
        self.records = RunDirectory(Path("/proc/self/fd", str(self._descriptor)))

    def confirm(self) -> None:
        self.lease.observe(generation_in(self.target))
        super().confirm()

    def promote(self) -> None:
        """Replaces the old run. Nothing else of this process may write meanwhile."""
        with self._lock:
            self.confirm()
            self.target.promote_draft()
            self.directory = self.target
            opened = os.open(self.target.root, os.O_RDONLY | os.O_DIRECTORY)
            os.dup2(opened, self._descriptor, inheritable=False)
            os.close(opened)
        launcher().tell("claimed")


def is_draft(disk_lease: DirectoryLease) -> bool:
    """Whether the run directory still holds the run that this one is to replace."""
    return isinstance(disk_lease, DraftLease) and disk_lease.directory is not disk_lease.target


def old_run_note(draft: RunDirectory) -> str:
    """Says what is where, after a forced run has ended without replacing the old one."""
    return f"The earlier run is kept as it was. What this one has written is in {draft.root}."
