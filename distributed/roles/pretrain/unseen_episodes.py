"""Keeps a clone from being scored on the episodes that it was shown."""

import itertools

import numpy as np

from distributed.config.settings.config import Config
from distributed.envs.guarded_envs import GuardedEnvs
from distributed.envs.spec import EnvSpec, Observation
from distributed.experience.demonstrations.store import Demonstrations
from distributed.process.watchdog import Watchdog
from distributed.roles.evaluator.episode_runner import evaluation_env

_MOST_TRIED_SEEDS = 10
_MOST_READ_EPISODES = 100_000
_SEED_SHIFT = 30_000_000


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
    envs = GuardedEnvs(evaluation_env(config), config.user_gin, Watchdog("pretrain"))
    with envs.opened(1) as (batch,), envs.stepping():

        def count_shown(first_seed: int) -> int:
            count = 0
            for index in tried:
                count += _fingerprint(spec, batch.reset([first_seed + index])) in shown
                envs.feed()
            return count

        repeats = count_shown(seeds[0])
        if not repeats or count_shown(seeds[1]):  # With few starts, any seed meets them.
            return config
    return config.changed("evaluation", seed=seeds[1]).noting(
        f"The demonstrations hold episodes of Evaluation.seed, so that is {seeds[1]} instead."
    )


def _fingerprint(spec: EnvSpec, observation: Observation) -> int:
    return hash(tuple(observation[f.name].astype(f.dtype).tobytes() for f in spec.observation))
