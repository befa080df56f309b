"""Loads, scores and clones policies for the Python API, through the binaries where need be."""

import logging
import re
import tempfile
from pathlib import Path
from typing import Any

from distributed.api.callbacks import FitnessFn, Result, require_callable, with_fitness
from distributed.collection.exported import Exported, load_exported
from distributed.config.errors import RollcastError, SettingsError
from distributed.config.gin.loading import Sources
from distributed.config.settings.config import GIN_HEADING, Config
from distributed.config.settings.options import Start
from distributed.launchers.local.child_checks import with_importable_ids
from distributed.launchers.local.children import MemoryFile, as_flags, run_module
from distributed.roles.pretrain.checks import demonstrations_path, load_pretrain_config
from distributed.storage.atomic_files import read_json, write_atomically
from distributed.storage.checkpoints import PolicyChoice, checkpoint_at, parse_which
from distributed.storage.directory import RunDirectory

_log = logging.getLogger(__name__)


def load_chosen(
    directory: RunDirectory,
    which: Any,
    config: Config | None,
    *,
    greedy: bool | None,
    seed: int | None = None,
) -> Exported:
    """Loads the policy that `which` names. A checkpoint's is exported first, under `config`."""
    choice = parse_which(which)
    if not isinstance(choice, int):
        return load_exported(directory, choice, greedy=greedy, seed=seed)
    checkpoint_at(directory, choice)
    with tempfile.TemporaryDirectory() as folder:
        draft = RunDirectory(folder)
        # With the way of acting given, no episodes are played to find it out.
        binding = None if greedy is None else "Evaluation.greedy = True"
        run_command(
            "export", directory, config, which=choice, output=draft.policy, gin_bindings=binding
        )
        return load_exported(draft, "final", greedy=greedy, seed=seed)


def run_command(name: str, directory: RunDirectory, config: Config | None, **flags: Any) -> None:
    """Runs a binary on a stored run, and raises its error. Its own deadlines bound the wait."""
    with MemoryFile(config.to_gin(keep_credentials=True) if config else "") as gin_file:
        given = as_flags(root_dir=directory.root, gin_files=gin_file.path, **flags)
        status, output = run_module(f"distributed.binaries.{name}", given, [gin_file])
    if status:
        kind = SettingsError if status == SettingsError.exit_status else RollcastError
        message = re.split(r"^Error: ", output, maxsplit=1, flags=re.MULTILINE)[-1]
        raise kind(message.strip() or f"{name} ended with exit status {status}.")


def evaluate_here(
    directory: RunDirectory,
    config: Config,
    which: PolicyChoice | None,
    name: str | None,
    fitness_fn: FitnessFn | None,
    side: str | None = None,
) -> Result:
    """Scores a stored policy through the `play` binary."""
    if name is not None and (name == "train" or not re.fullmatch(r"\w[\w.-]{0,99}", name)):
        raise SettingsError(f"An evaluation's name is one word other than 'train', not {name!r}.")
    if name:
        _refuse_users_files(directory, name)
    require_callable("fitness_fn", fitness_fn)
    if config.has_opposed_sides and not (side or fitness_fn):
        raise SettingsError(
            "The sum of opposed returns is no fitness. Give side= one of "
            f"{', '.join(config.agents.trained)}."
        )
    which = parse_which(which)
    if not isinstance(which, int):
        load_exported(directory, which, greedy=config.evaluation.greedy)
    config = with_importable_ids(config)
    report = _played(directory, config, which=which, side=side)
    mean = report.get("score", report.get("elo", report["gauges"]["return"]["mean"]))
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


def _played(directory: RunDirectory, config: Config, **flags: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "play.json")
        run_command("play", directory, config, output=output, **flags)
        return read_json(output)


def pretrain_here(
    directory: RunDirectory, demonstrations: str, sources: Sources, start: Start, use_gpu: bool
) -> Result:
    """Clones demonstrations through the `pretrain` binary."""
    path = demonstrations_path(demonstrations)
    config = with_importable_ids(load_pretrain_config(directory, sources, start))
    flags = {"force": start.force, "init_from": start.init_from, "use_gpu": use_gpu}
    run_command("pretrain", directory, config, demonstrations=path, **flags)
    report = read_json(directory.pretrain_report)
    for warning in report["warnings"]:
        _log.warning("%s", warning)
    return Result(directory.root, "finished", report["fitness"], report["eval_return"], report)
