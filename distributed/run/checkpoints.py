"""The folders under checkpoints/. One is valid once its marker, written last, vouches for it."""

import hashlib
import logging
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from distributed.run.directory import FORMAT_VERSION, check_format
from distributed.run.errors import SettingsError
from distributed.run.files import read_json, write_json

_MARKER = "checkpoint.json"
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
    while (folder / _MARKER).exists():
        # Overwriting would leave a moment without this checkpoint.
        folder = folder.with_name(folder.name + "+")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        write(_prefix(folder))
        marker = {"format_version": FORMAT_VERSION, "sha256": _digests(folder), "state": state}
        write_json(folder / _MARKER, marker, durable=True)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return folder


def prune_checkpoints(parent: Path, newest: Path, keep: int) -> None:
    """Keeps `newest` and the complete ones just before it.

    A later one is damaged, or the run would have resumed from it.
    """
    earlier = [each for each in _marked(parent) if each.name <= newest.name]
    for folder in set(parent.glob("step-*")) - set(earlier[:keep]):
        (folder / _MARKER).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)


def newest_checkpoint(parent: Path) -> Checkpoint | None:
    """Returns the newest undamaged checkpoint. Refuses to start afresh if all are damaged."""
    folders = _marked(parent)
    for folder in folders:
        try:
            marker = read_json(folder / _MARKER)
        except SettingsError:
            marker = {}
        if marker:
            check_format(marker, folder / _MARKER)
        if marker.get("sha256") == _digests(folder):
            return Checkpoint(folder, marker["state"])
        _log.warning("The checkpoint %s is damaged, so the one before it is used.", folder)
    if folders:
        raise SettingsError(f"Every checkpoint in {parent} is damaged. --force starts over.")
    return None


def _prefix(folder: Path) -> str:
    return str(folder / "variables")


def _marked(parent: Path) -> list[Path]:
    """Lists the folders that have a marker, newest first."""
    folders = [marker.parent for marker in parent.glob(f"step-*/{_MARKER}")]
    return sorted(folders, key=lambda folder: folder.name, reverse=True)


def _digests(folder: Path) -> dict[str, str]:
    digests = {}
    for path in sorted(folder.glob("variables.*")):
        with path.open("rb") as file:
            digests[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests
