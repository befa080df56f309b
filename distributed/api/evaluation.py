"""Scores an exported policy through the `play` binary, for the Python API."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from distributed.algorithms.exported import Which, load_exported
from distributed.api.callbacks import require_callable
from distributed.api.results import FitnessFn, Result, with_fitness
from distributed.launchers.local.child_environ import child_environment
from distributed.launchers.local.env_registrations import with_importable_ids
from distributed.launchers.local.memory_files import MemoryFile
from distributed.run.config import Config
from distributed.run.errors import RollcastError, SettingsError
from distributed.run.storage.atomic_files import read_json, write_atomically
from distributed.run.storage.directory import RunDirectory


def evaluate_here(
    directory: RunDirectory,
    config: Config,
    which: Which | None,
    name: str | None,
    fitness_fn: FitnessFn | None,
) -> Result:
    """The environment runs in another process, whose own deadlines bound the wait."""
    if name is not None and (name == "train" or not re.fullmatch(r"\w[\w.-]{0,99}", name)):
        raise SettingsError(f"An evaluation's name is one word other than 'train', not {name!r}.")
    require_callable("fitness_fn", fitness_fn)
    load_exported(directory, which, greedy=config.evaluation.greedy)
    config = with_importable_ids(config)
    report = _played(directory, config, which)
    mean = report["gauges"]["return"]["mean"]
    result = with_fitness(Result(directory.root, "finished", mean, mean, report), fitness_fn)
    if name:
        write_atomically(directory.root / f"{name}_config.gin", config.to_gin())
        write_atomically(directory.root / f"{name}_fitness.txt", f"{result.fitness!r}\n")
    return result


def _played(directory: RunDirectory, config: Config, which: Which | None) -> dict[str, Any]:
    with (
        MemoryFile(config.to_gin(keep_credentials=True)) as gin_file,
        tempfile.TemporaryDirectory() as folder,
    ):
        output = Path(folder, "play.json")
        command = [sys.executable, "-P", "-m", "distributed.binaries.play"]
        command += [f"--root_dir={directory.root}", f"--gin_files={gin_file.path}"]
        command += [f"--output={output}"]
        played = subprocess.run(
            command + ([f"--which={which}"] if which else []),
            env=child_environment(),
            pass_fds=[gin_file.descriptor],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
        )
        if played.returncode:
            kind = (
                SettingsError if played.returncode == SettingsError.exit_status else RollcastError
            )
            message = re.split(r"^Error: ", played.stderr, maxsplit=1, flags=re.MULTILINE)[-1]
            raise kind(message.strip() or f"play ended with exit status {played.returncode}.")
        return read_json(output)
