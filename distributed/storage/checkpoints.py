"""The folders under checkpoints/. One is valid once its marker, written last, vouches for it."""

import contextlib
import hashlib
import json
import logging
import operator
import os
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from distributed.config import formats
from distributed.config.errors import RollcastError, SettingsError, option
from distributed.storage.atomic_files import PARTIAL_SUFFIX, read_json_if_any, write_json
from distributed.storage.atomic_folders import remove_path
from distributed.storage.directory import RunDirectory
from distributed.storage.own_files import CHECKPOINT_NAME

_MARKER = "checkpoint.json"
# Shows a folder that is being written or removed. Without it, a missing marker is damage.
_UNFINISHED = "unfinished" + PARTIAL_SUFFIX
_KEPT = "keep"
PolicyChoice = Literal["best", "final"] | int
WHICH_DOC = "'best', 'final' or a checkpoint's step; by default the best, else the final policy."
_log = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    """A valid checkpoint: where TensorFlow finds its variables, and the learner's plain state."""

    folder: Path
    state: dict[str, Any]

    @property
    def prefix(self) -> str:
        return _prefix(self.folder)


def save_checkpoint(
    parent: Path, env_steps: int, write: Callable[[str], object], state: Mapping[str, Any]
) -> Path:
    """Has `write` save the variables under a prefix, then makes the checkpoint valid."""
    folder = parent / f"step-{env_steps:012d}"
    while _is_checkpoint(folder):
        # Overwriting would leave a moment without this checkpoint.
        folder = folder.with_name(folder.name + "+")
    shutil.rmtree(folder, ignore_errors=True)
    try:
        folder.mkdir(parents=True)
        (folder / _UNFINISHED).touch()
        write(_prefix(folder))
        _make_durable(folder)
        stored = json.loads(json.dumps(state))
        digests = _digests(folder, stored)
        marker = formats.CHECKPOINT.stamped({"sha256": digests, "state": stored})
        write_json(folder / _MARKER, marker, durable=True)
        (folder / _UNFINISHED).unlink()
    except Exception as error:  # TensorFlow reports a full disk with errors of its own.
        shutil.rmtree(folder, ignore_errors=True)
        raise RollcastError(
            f"Cannot save the checkpoint {folder}: {error}. The earlier ones are kept. "
            f"Free some space or correct the permissions, and {option('resume', True)}."
        ) from error
    return folder


def prune_checkpoints(parent: Path, newest: Path, keep: int) -> None:
    """Keeps `newest` and the ones just before it, `keep` in all, and any that is later.

    Those that `keep_for_good` has marked stay too.
    """
    earlier = [each for each in list_checkpoints(parent) if each.name <= newest.name]
    whole = [each for each in earlier if (each / _MARKER).exists()][:keep]
    for folder in _folders(parent):
        if (folder / _KEPT).exists():
            continue
        if folder.name < whole[-1].name or not _is_checkpoint(folder):
            (folder / _UNFINISHED).touch()
            for path in (*folder.glob(f"{_MARKER}*"), *folder.glob("variables[._]*")):
                remove_path(path)
            (folder / _UNFINISHED).unlink()
            with contextlib.suppress(OSError):  # The user may keep a file of their own there.
                folder.rmdir()


def keep_for_good(checkpoint: Checkpoint) -> None:
    """Exempts the checkpoint from pruning."""
    (checkpoint.folder / _KEPT).touch()


def write_files(files: Mapping[str, bytes], prefix: str) -> None:
    """Writes a checkpoint that was copied to memory, whose files are named by their suffixes."""
    for suffix, content in files.items():
        Path(prefix + suffix).write_bytes(content)


def list_checkpoints(parent: Path) -> list[Path]:
    """Returns their folders, newest first and damaged ones included."""
    return [folder for folder in _folders(parent) if _is_checkpoint(folder)]


def newest_checkpoint(parent: Path) -> Checkpoint | None:
    """Returns the newest undamaged checkpoint. Refuses to start afresh if all are damaged."""
    folders = list_checkpoints(parent)
    for folder in folders:
        if checkpoint := _verified(folder):
            return checkpoint
        _log.warning("The checkpoint %s is damaged, so the one before it is used.", folder)
    if folders:
        raise SettingsError(
            f"Every checkpoint in {parent} is damaged. {option('force', True)} starts over."
        )
    return None


def is_checkpoint_folder(folder: Path) -> bool:
    return (folder / _MARKER).exists()


def checkpoint_in(folder: Path) -> Checkpoint:
    if checkpoint := _verified(folder):
        return checkpoint
    raise SettingsError(f"The checkpoint {folder} is damaged.")


def _verified(folder: Path) -> Checkpoint | None:
    marker = read_json_if_any(folder / _MARKER)
    if not isinstance(marker.get(formats.VERSION_KEY), int):
        return None
    formats.CHECKPOINT.version_of(marker, folder / _MARKER)
    with contextlib.suppress(OSError, KeyError):
        if marker["sha256"] == _digests(folder, marker["state"]):
            return Checkpoint(folder, marker["state"])
    return None


def _prefix(folder: Path) -> str:
    return str(folder / "variables")


def _folders(parent: Path) -> list[Path]:
    """Lists our own, newest first. A copy under another name is the user's."""
    folders = [each for each in parent.glob("*/") if re.fullmatch(CHECKPOINT_NAME, each.name)]
    return sorted(folders, key=lambda folder: folder.name, reverse=True)


def _is_checkpoint(folder: Path) -> bool:
    if (folder / _MARKER).exists():
        return True
    return any(folder.glob("variables.*")) and not (folder / _UNFINISHED).exists()


def _make_durable(folder: Path) -> None:
    """Syncs the files, or a power cut could damage them after the older ones are pruned."""
    for path in folder.glob("variables.*"):
        with path.open("rb") as file:
            os.fsync(file.fileno())


def _digests(folder: Path, state: Any) -> dict[str, str]:
    digests = {"state": hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()}
    for path in sorted(folder.glob("variables.*")):
        with path.open("rb") as file:
            digests[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def parse_which(which: Any) -> PolicyChoice | None:
    if which is None or which in ("best", "final"):
        return which
    if isinstance(which, str) and which.isascii() and which.removeprefix("step-").isdigit():
        return int(which.removeprefix("step-"))
    if hasattr(which, "__index__") and not isinstance(which, bool):
        return operator.index(which)
    raise SettingsError(
        f"`which` must be 'best' or 'final', or a checkpoint's step, not {which!r}."
    )


def checkpoint_at(directory: RunDirectory, step: int) -> Checkpoint:
    """Returns the checkpoint of that step, which may be the best model's."""
    folders = list_checkpoints(directory.checkpoints) + list_checkpoints(directory.best_checkpoints)
    for folder in folders:
        if _step_of(folder) == step:
            return checkpoint_in(folder)
    kept = ", ".join(map(str, sorted({*map(_step_of, folders)}))) or "none"
    raise SettingsError(
        f"{directory.root} has no checkpoint at step {step}. It has: {kept}. "
        "Run.keep_checkpoints says how many a run keeps."
    )


def _step_of(folder: Path) -> int:
    return int(folder.name.removeprefix("step-").rstrip("+"))
