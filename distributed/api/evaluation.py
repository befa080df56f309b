"""Scores an exported policy through the `play` binary, for the Python API."""

import re
import tempfile
from pathlib import Path
from typing import Any

from distributed.api.callbacks import require_callable
from distributed.api.results import FitnessFn, Result, with_fitness
from distributed.api.stored_policies import run_command
from distributed.collection.exported import load_exported
from distributed.config.errors import SettingsError
from distributed.config.settings.config import GIN_HEADING, Config
from distributed.launchers.local.env_registrations import with_importable_ids
from distributed.storage.atomic_files import read_json, write_atomically
from distributed.storage.directory import RunDirectory
from distributed.storage.policy_choice import PolicyChoice, parse_which


def evaluate_here(
    directory: RunDirectory,
    config: Config,
    which: PolicyChoice | None,
    name: str | None,
    fitness_fn: FitnessFn | None,
) -> Result:
    """The environment runs in another process, whose own deadlines bound the wait."""
    if name is not None and (name == "train" or not re.fullmatch(r"\w[\w.-]{0,99}", name)):
        raise SettingsError(f"An evaluation's name is one word other than 'train', not {name!r}.")
    if name:
        _refuse_users_files(directory, name)
    require_callable("fitness_fn", fitness_fn)
    which = parse_which(which)
    if not isinstance(which, int):
        load_exported(directory, which, greedy=config.evaluation.greedy)
    config = with_importable_ids(config)
    report = _played(directory, config, which)
    mean = report.get("elo", report["gauges"]["return"]["mean"])
    result = with_fitness(Result(directory.root, "finished", mean, mean, report), fitness_fn)
    if name:
        write_atomically(directory.root / f"{name}_config.gin", config.to_gin())
        write_atomically(directory.root / f"{name}_fitness.txt", f"{result.fitness!r}\n")
    return result


def _refuse_users_files(directory: RunDirectory, name: str) -> None:
    config = directory.root / f"{name}_config.gin"
    fitness = directory.root / f"{name}_fitness.txt"
    theirs = [path for path in (config, fitness) if path.exists()]
    is_ours = config.is_file() and config.read_bytes().startswith(GIN_HEADING.encode())
    if theirs and not (is_ours and fitness.exists()):
        raise SettingsError(
            f"The evaluation would overwrite {theirs[0]}, which no evaluation wrote. Rename that "
            "file, or give another name."
        )


def _played(directory: RunDirectory, config: Config, which: PolicyChoice | None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "play.json")
        flags = [] if which is None else [f"--which={which}"]
        run_command("play", directory, config, f"--output={output}", *flags)
        return read_json(output)
