"""Refuses a replay that could not be saved or restored, before anything is collected."""

import shutil
from pathlib import Path

from distributed.algorithms.replay.settings import ReplaySettings
from distributed.config.errors import SettingsError, option
from distributed.config.settings.config import Config
from distributed.config.settings.sizes import Task
from distributed.process.resources import usable_memory

_WORTH_A_NOTE_BYTES = 100e6


def saved_replay_bytes(config: Config, task: Task) -> tuple[float, float]:
    """Returns `ReplaySettings.saved_bytes`, or zeros for a run without a replay."""
    settings = config.algorithm
    if not isinstance(settings, ReplaySettings) or getattr(settings, "on_policy", False):
        return 0.0, 0.0
    return settings.saved_bytes(config, task)


def with_room_for_replay(config: Config, task: Task, folder: Path, *, resumes: bool) -> Config:
    """Returns the config, with a note if its saved replay is large.

    Args:
        config: Fitted to the task.
        task: The sizes of the environment's spaces.
        folder: Where the replay is saved.
        resumes: The files that are there now are the run's own.

    Raises:
        SettingsError: The disk could not hold it, or the learner's memory on a resume.
    """
    size, on_disk = saved_replay_bytes(config, task)
    if not size:
        return config
    present = sum(path.stat().st_size for path in folder.glob("*.blocks")) if resumes else 0
    require_disk(config, on_disk - present, folder)
    if size > usable_memory():
        raise SettingsError(
            f"A resume loads the saved replay, about {size / 1e9:,.2f} GB, into the learner, which "
            f"has {usable_memory() / 1e9:,.2f} GB of memory. {_advice(config)}"
        )
    if on_disk < _WORTH_A_NOTE_BYTES:
        return config
    return config.noting(
        f"The replay is saved for {option('resume', True)}, in up to {on_disk / 1e9:,.1f} GB of "
        f"disk. {type(config.algorithm).__name__}.save_replay = False turns that off."
    )


def require_disk(config: Config, needed: float, folder: Path) -> None:
    """Refuses saved replay of `needed` more bytes, unless the disk of `folder` has room."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(nearest).free
    if needed > free:
        raise SettingsError(
            f"Saving the replay takes up to {needed / 1e9:,.2f} GB, and {nearest} has room for "
            f"{free / 1e9:,.2f} GB. Use a larger disk. {_advice(config)}"
        )


def _advice(config: Config) -> str:
    name = type(config.algorithm).__name__
    return (
        f"A smaller {name}.buffer_size needs less, and with {name}.save_replay = False a resume "
        "starts with an empty replay."
    )
