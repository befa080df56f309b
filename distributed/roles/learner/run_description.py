"""Writes config.gin and run.json, which say what a run is."""

import contextlib
import datetime
import platform
import uuid
from importlib import metadata
from typing import Any

from distributed.config import formats
from distributed.config.settings.agreement import resume_terms
from distributed.config.settings.options import Start
from distributed.config.values import json_form
from distributed.roles.learner.checks.launch import CheckedRun
from distributed.roles.learner.checks.resume import BUDGETS
from distributed.storage.atomic_files import write_atomically, write_json
from distributed.storage.checkpoints import keep_for_good
from distributed.storage.directory import RunDirectory

_PACKAGES = (
    "rollcast",
    "tensorflow",
    "tensorflow-cpu",
    "tf-agents",
    "dm-reverb",
    "gymnasium",
    "numpy",
    "onnxruntime",
)


def describe_run(checked_run: CheckedRun, directory: RunDirectory, start: Start) -> dict[str, Any]:
    """Returns the content of run.json. A resumed run keeps its identity."""
    config, spec = checked_run.config, checked_run.spec.to_json()
    bindings = config.bindings()
    env = {n.removeprefix("Env."): value for n, value in bindings.items() if n.startswith("Env.")}
    identity = {
        "run_id": start.run_id or directory.root.name,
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


def claim_directory(
    checked_run: CheckedRun, directory: RunDirectory, start: Start, description: dict[str, Any]
) -> RunDirectory:
    """Writes the run's settings, and returns where: in the draft, if a run is to be replaced."""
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
