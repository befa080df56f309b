"""What the binaries of the roles do before they import TensorFlow."""

import os
from pathlib import Path

from distributed.config.gin.gin_state import apply_user_gin
from distributed.config.settings.config import Config
from distributed.envs.checker import EnvReport
from distributed.envs.spec.fields import EnvSpec
from distributed.launchers.local.children import CHECKED_SPEC_VARIABLE
from distributed.roles.learner.checks.env import check_envs, needs_own_workers, with_own_workers
from distributed.storage.atomic_files import read_json


def checked_env(config: Config, *, measures_horizon: bool = True) -> EnvReport:
    """Applies the user's bindings, and checks the environment unless `train` has."""
    config.require_env()
    apply_user_gin(config.user_gin)
    if path := os.environ.pop(CHECKED_SPEC_VARIABLE, None):
        return EnvReport(EnvSpec.from_json(read_json(Path(path))))
    return check_envs(config, measures_horizon=measures_horizon)


def with_instances_apart(config: Config) -> Config:
    """Gives environments that share state a worker each, unless `train` has seen to that."""
    if os.environ.pop(CHECKED_SPEC_VARIABLE, None) or not needs_own_workers(config):
        return config
    return with_own_workers(config)
