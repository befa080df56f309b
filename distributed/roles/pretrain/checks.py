"""The checks of `pretrain` that need no TensorFlow."""

import dataclasses
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from distributed.config.errors import SettingsError, option
from distributed.config.gin.loading import Sources, load_config
from distributed.config.gin.shorthands import number
from distributed.config.settings.config import Config
from distributed.config.settings.options import Start
from distributed.config.user_code import absolute_path
from distributed.envs.checker import EnvReport
from distributed.envs.make.factory import NoSimulatorError
from distributed.envs.spec.fields import EnvSpec, Observation
from distributed.experience.demonstrations.store import Demonstrations
from distributed.process.deadlines import Watchdog
from distributed.roles.evaluator.episodes import evaluation_envs
from distributed.storage.directory import RunDirectory

_OF_CLONING = ("n_epochs", "batch_size", "learning_rate")
_MOST_TRIED_SEEDS = 10
_MOST_READ_EPISODES = 100_000
_SEED_SHIFT = 30_000_000


def demonstrations_path(given: str | None) -> Path:
    if not given:
        raise SettingsError(
            "--demonstrations is required. Give it an .npz file, as `play --record` writes, or "
            "the folder of a Minari data set."
        )
    if not ((path := absolute_path(given)).is_file() or path.is_dir()):
        raise SettingsError(f"{option('demonstrations')}: there is no file or folder {path}.")
    return path


def load_pretrain_config(directory: RunDirectory, sources: Sources, start: Start) -> Config:
    """Returns the config, in which the shorthands of an update apply to the cloning."""
    given = {name: value for name, value in sources.shorthands.items() if value is not None}
    own = {name: number(given.pop(name), f"--{name}") for name in _OF_CLONING if name in given}
    config = load_config(dataclasses.replace(sources, shorthands=given)).changed("pretrain", **own)
    config.require_env()
    directory.check_usable(resume=False, force=start.force, can_resume=False)
    return config


def check_env_or_spaces(
    config: Config, check: Callable[[Config], EnvReport]
) -> tuple[Config, EnvReport]:
    """Checks the environment, or only its spaces if it has no `step` or that is not implemented."""
    try:
        return config, check(config)
    except SettingsError as error:
        if config.env.spaces_only or config.env.executable:
            raise
        if not _shows_no_simulator(error):
            raise SettingsError(
                f"{error}\nTo clone without stepping it, set Env.spaces_only = True."
            ) from error
    config = config.changed("env", spaces_only=True)
    return config, check(config)


def _shows_no_simulator(error: BaseException | None) -> bool:
    if error is None:
        return False
    is_missing = isinstance(error, NoSimulatorError | NotImplementedError)
    return is_missing or _shows_no_simulator(error.__cause__)


def with_unseen_episodes(config: Config, spec: EnvSpec, data: Demonstrations) -> Config:
    """Moves `Evaluation.seed` if its episodes start as demonstrations do, and others do not."""
    if config.env.spaces_only:
        return config
    shown = set()
    for start, _ in itertools.islice(data.episodes, _MOST_READ_EPISODES):
        row = data.read(np.array([[start, start + 1]]))
        shown.add(_fingerprint(spec, data.steps(row).observation))

    seeds = config.evaluation.seed, (config.evaluation.seed + _SEED_SHIFT) % 2**31
    tried = range(min(config.evaluation.episodes, _MOST_TRIED_SEEDS))
    envs = evaluation_envs(config, Watchdog("pretrain"))
    with envs.opened(1) as (batch,), envs.stepping():

        def count_shown(first_seed: int) -> int:
            count = 0
            for index in tried:
                count += _fingerprint(spec, batch.reset([first_seed + index])) in shown
                envs.feed_watchdog()
            return count

        repeats = count_shown(seeds[0])
        if not repeats or count_shown(seeds[1]):  # With few starts, any seed meets them.
            return config
    return config.changed("evaluation", seed=seeds[1]).noting(
        f"The demonstrations hold episodes of Evaluation.seed, so that is {seeds[1]} instead."
    )


def _fingerprint(spec: EnvSpec, observation: Observation) -> int:
    return hash(tuple(observation[f.name].astype(f.dtype).tobytes() for f in spec.observation))
