"""`which`: the best policy, the final one, or that of a checkpoint."""

import operator
from pathlib import Path
from typing import Any, Literal

from distributed.config.errors import SettingsError
from distributed.storage.checkpoints import Checkpoint, checkpoint_in, list_checkpoints
from distributed.storage.directory import RunDirectory

PolicyChoice = Literal["best", "final"] | int
WHICH_DOC = "'best', 'final' or a checkpoint's step; by default the best, else the final policy."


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
