"""The checks of `pretrain` that need neither the environment nor TensorFlow."""

import dataclasses
from pathlib import Path

from distributed.roles.learner.launch_checks import Start
from distributed.run.config import Config
from distributed.run.errors import SettingsError
from distributed.run.gin_config.loading import Sources, load_config
from distributed.run.gin_config.shorthands import number
from distributed.run.storage.directory import RunDirectory
from distributed.run.user_code import absolute_path

_OF_CLONING = ("n_epochs", "batch_size", "learning_rate")


def demonstrations_path(given: str | None) -> Path:
    if not given:
        raise SettingsError(
            "--demonstrations is required. Give it an .npz file, as `play --record` writes, or "
            "the folder of a Minari data set."
        )
    if not ((path := absolute_path(given)).is_file() or path.is_dir()):
        raise SettingsError(f"--demonstrations: there is no file or folder {path}.")
    return path


def load_pretrain_config(directory: RunDirectory, sources: Sources, start: Start) -> Config:
    """Returns the config, in which the shorthands of an update apply to the cloning."""
    given = {name: value for name, value in sources.shorthands.items() if value is not None}
    own = {name: number(given.pop(name), f"--{name}") for name in _OF_CLONING if name in given}
    config = load_config(dataclasses.replace(sources, shorthands=given)).changed("pretrain", **own)
    config.require_env()
    directory.check_usable(resume=False, force=start.force, can_resume=False)
    return config
