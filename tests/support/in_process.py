"""Small agents that train in the test's own process."""

from unittest import mock

import numpy as np
import tensorflow as tf

from distributed.algorithms.builder import builder_class
from distributed.algorithms.fitting import fit
from distributed.algorithms.in_process import Collector
from distributed.config.gin.loading import Sources, load_config
from distributed.envs.batches.factory import open_local
from distributed.envs.batches.local import LocalBatch
from distributed.envs.batches.wrappers import for_policy
from distributed.envs.opening import GuardedEnvs
from distributed.process.deadlines import Watchdog
from distributed.reporting.records.counters import Timers
from distributed.roles.evaluator.episodes import EpisodeRunner

_COMMON = """
Collection.collectors = 1
Collection.envs_per_collector = 8
Policy.net_arch = [32]
Policy.cnn = 'light'
Policy.features_dim = 16
Run.mixed_precision = False
"""
_SMALL = {
    "ppo": "PPO:\n n_steps = 128\n batch_size = 64\n n_epochs = 4\n learning_rate = 0.005",
    "sac": "SAC:\n batch_size = 32\n block_length = 8\n learning_rate = 0.005",
    "dqn": "DQN:\n batch_size = 32\n block_length = 8\n learning_rate = 0.005\n"
    " target_update_interval = 100\n priority_exponent = 0.6",
}


def make_builder(algorithm="ppo", *bindings, env="Cue", **env_kwargs):
    """`env` is one of `known_answers`, or 'module:callable'. The bindings go over small sizes."""
    env_id = env if ":" in env else f"tests.support.known_answers:{env}"
    flags = {"algorithm": algorithm, "env": env_id, "env_kwargs": env_kwargs}
    config = load_config(Sources([], [_COMMON, _SMALL[algorithm], *bindings], flags))
    spec = open_local(config.env, 1).spec
    return builder_class(config)(*fit(config, spec))


def make_agent(builder, seed=0):
    tf.keras.utils.set_random_seed(seed)
    return builder.make_agent(builder.make_actor())


def weights_of(agent):
    return agent.actor.flat_weights().numpy()


def fixed_noise():
    """Is for comparing SAC's updates, since XLA draws other numbers from the same seed."""

    def normal(shape, seed):
        return tf.constant(np.random.default_rng(0).standard_normal(shape, np.float32))

    return mock.patch.object(tf.random, "stateless_normal", normal)


def random_weights(actor, seed):
    """Returns weights under which a policy is far from uniform."""
    weights = actor.flat_weights().numpy()
    return weights + np.random.default_rng(seed).normal(0, 0.1, len(weights)).astype(np.float32)


def trained(builder, calls, until=lambda agent: False, batches=None, seed=0):
    """Returns an agent after a run of so many calls of `update`, or as soon as `until` holds."""
    agent, collector = make_agent(builder, seed), Collector(builder, batches)
    weights = weights_of(agent)
    for call in range(calls):
        weights, _ = agent.update(collector.experience(weights), call / calls)
        if until(agent):
            break
    return agent


def played(builder, players, episodes):
    """Returns the episodes of the first seeds, as the evaluator plays them."""
    envs = GuardedEnvs(builder.config.env, "", Watchdog("test"))
    with envs.opened(1) as (batch,):
        runner = EpisodeRunner(envs, batch, 1000, Timers())
        return [runner.play(players, seed, lambda _: True) for seed in range(episodes)]


def observations(builder, count=12):
    """Returns a batch of the environment's first observations."""
    return for_policy(LocalBatch(builder.config.env, count), builder.spec).reset(range(count))
