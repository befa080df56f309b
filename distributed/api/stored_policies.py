"""Loads the policy that `which` names. A checkpoint's is exported first, in another process."""

import re
import subprocess
import sys
import tempfile
from typing import Any

from distributed.collection.exported import ExportedPolicy, load_exported
from distributed.config.errors import RollcastError, SettingsError
from distributed.config.settings.config import Config
from distributed.launchers.local.child_environ import child_environment
from distributed.launchers.local.memory_files import MemoryFile
from distributed.storage.directory import RunDirectory
from distributed.storage.policy_choice import checkpoint_at, parse_which


def load_chosen(
    directory: RunDirectory,
    which: Any,
    config: Config | None,
    *,
    greedy: bool | None,
    seed: int | None = None,
) -> ExportedPolicy:
    """`config` stands in for the run's own, to make the environment that checks an export."""
    choice = parse_which(which)
    if not isinstance(choice, int):
        return load_exported(directory, choice, greedy=greedy, seed=seed)
    checkpoint_at(directory, choice)
    with tempfile.TemporaryDirectory() as folder:
        draft = RunDirectory(folder)
        flags = [f"--which={choice}", f"--output={draft.policy}"]
        if greedy is not None:  # Then no episodes are played to find out.
            flags.append("--gin_bindings=Evaluation.greedy = True")
        run_command("export", directory, config, *flags)
        return load_exported(draft, "final", greedy=greedy, seed=seed)


def run_command(name: str, directory: RunDirectory, config: Config | None, *flags: str) -> None:
    """Runs a binary on a stored run, and raises its error. Its own deadlines bound the wait."""
    with MemoryFile(config.to_gin(keep_credentials=True) if config else "") as gin_file:
        command = [sys.executable, "-P", "-m", f"distributed.binaries.{name}"]
        command += [f"--root_dir={directory.root}", f"--gin_files={gin_file.path}", *flags]
        ended = subprocess.run(
            command,
            env=child_environment(),
            pass_fds=[gin_file.descriptor],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
        )
    if ended.returncode:
        kind = SettingsError if ended.returncode == SettingsError.exit_status else RollcastError
        message = re.split(r"^Error: ", ended.stderr, maxsplit=1, flags=re.MULTILINE)[-1]
        raise kind(message.strip() or f"{name} ended with exit status {ended.returncode}.")
