"""Saves an update's result with and without XLA on one and two logical CPUs, in a fresh process."""

import itertools
import sys
from unittest import mock

import numpy as np
import tensorflow as tf

from distributed.algorithms.devices.strategy import use_threads
from distributed.algorithms.in_process import Collector
from distributed.collection.inference import initial_state
from distributed.config.errors import SettingsError
from distributed.policy.export.exporter import Exporter
from distributed.policy.networks import kernels as gpu_operations
from tests.support.gpu_kernels import without_gpu_kernel
from tests.support.in_process import (
    fixed_noise,
    make_agent,
    make_builder,
    observations,
    random_weights,
    weights_of,
)
from tests.support.mirrored import two_logical_cpus

# PPO takes the update as one minibatch, since two replicas shuffle otherwise than one.
BINDINGS = {"ppo": "PPO.ent_coef = 0.01\nPPO.batch_size = 128", "sac": "SAC.gradient_steps = 4"}
MEMORY = "Policy:\n memory = 'lstm'\n memory_size = 8\nPPO.sequence_length = 4"
RECALL = {"env": "tests.support.episodic_envs:Recall", "composite": True, "mask": True}
WAYS = {"two": (2, False), "one with XLA": (1, True), "two with XLA": (2, True)}


def environments_trained_on(strategy):
    """Counts, per replica, the steps of each environment that it trains on in one update."""
    builder = make_builder("ppo", action="box")
    with strategy.scope():
        agent = make_agent(builder)
    rollout = Collector(builder).experience(weights_of(agent))
    ((name, table),) = rollout.observation.items()
    marked = np.zeros_like(table)
    marked[rollout.before, 0] = np.arange(8)
    marked[rollout.before, 1] = rollout.choice[..., 0]
    counts, train = [tf.Variable(tf.zeros(8)) for _ in range(2)], agent.train
    replicas = itertools.count()

    def counting(experience, weights):
        seen = experience.observation[name]
        # An observation that is not with its own choice counts for no environment.
        columns = tf.cast(tf.where(seen[:, 1] == experience.choice[:, 0], seen[:, 0], -1), tf.int32)
        counts[next(replicas) % 2].assign_add(tf.reduce_sum(tf.one_hot(columns, 8), 0))
        return train(experience, weights)

    agent.train = counting
    agent.update(rollout._replace(observation=agent.replicas.prefetched({name: marked})), 0.0)
    return [each.numpy() for each in counts]


def whole_episodes_move_both_copies_alike(strategy):
    """Also takes the critic's warm-up, and rollouts of several lengths."""
    bindings = "Collection.whole_episodes = True", "PPO.critic_warm_up = 1", MEMORY
    builder = make_builder("ppo", *bindings, env="tests.support.episodic_envs:LateReward")
    with strategy.scope():
        agent = make_agent(builder)
    collector, start = Collector(builder), weights_of(agent)
    moved = [
        (agent.update(collector.experience(start), done).weights != start).any()
        for done in (0, 0.5)
    ]
    copies = map(strategy.experimental_local_results, agent.trained)
    return moved == [False, True] and all(np.array_equal(*pair) for pair in copies)


def rounding_encoder(*_, **__):
    """Keeps 1 bit on the second device, where a GPU's TensorFloat-32 would keep 10."""

    def encode(fields):
        values = 30 * tf.sin(fields["observation"] + 1)
        is_second = tf.executing_eagerly() and values.device.endswith("CPU:1")
        return (
            tf.bitcast(tf.bitcast(values, tf.int32) & -(2**22), tf.float32) if is_second else values
        )

    return tf.keras.layers.Lambda(encode)


def exports_where_the_default_device_rounds():
    encoder = "Policy.encoder = 'tests.support.two_devices:rounding_encoder'"
    builder = make_builder("ppo", encoder, action="box")
    tf.keras.utils.set_random_seed(0)
    live, seen, exporter = (
        builder.make_actor(),
        observations(builder),
        Exporter(builder.make_actor(), builder.config),
    )
    weights = random_weights(live, 0)
    live.load_flat_weights(weights)
    inputs = seen, *initial_state(live, 12), np.zeros((12, live.noise.size), np.float32)
    exact = live.step(*inputs).action
    with tf.device("CPU:1"):
        is_rounded = not np.allclose(live.step(*inputs).action, exact, atol=1e-2)
        return is_rounded and "policy.onnx" in exporter.checked_files(weights, {}, seen, live)


def without_gpu_kernel_on_two(strategy):
    builder = make_builder("ppo", observation="dict", mask="info")
    with strategy.scope():
        agent = make_agent(builder)
    experience = Collector(builder).experience(weights_of(agent))
    with mock.patch.object(gpu_operations, "_has_gpu", lambda: True):
        return sorted(without_gpu_kernel(agent._traced(experience).graph))


def main(path):
    use_threads(1)
    strategy = two_logical_cpus()
    results = {"environments": environments_trained_on(strategy)}
    builders = {name: make_builder(name, each, action="box") for name, each in BINDINGS.items()}
    builders["memory"] = make_builder("ppo", BINDINGS["ppo"], MEMORY, **RECALL)
    for algorithm, builder in builders.items():
        plain = make_agent(builder)
        plain.save(f"{path}.start")
        start = results[f"{algorithm} start"] = weights_of(plain)
        experience = Collector(builder).experience(start)
        agents = {"one": plain}
        for way, (devices, xla) in WAYS.items():
            with (strategy if devices == 2 else tf.distribute.get_strategy()).scope():
                builder.config = builder.config.changed("run", xla=xla)
                agents[way] = make_agent(builder, seed=1)
            agents[way].restore(f"{path}.start", everything=True)
        for way, agent in agents.items():
            with fixed_noise():
                weights, metrics = agent.update(experience, 0.0)
            results[f"{algorithm} weights {way}"] = weights
            results[f"{algorithm} metrics {way}"] = list(metrics.values())
        copies = map(strategy.experimental_local_results, agents["two"].actor.variables)
        results[f"{algorithm} in step"] = all(np.array_equal(*pair) for pair in copies)
    results["whole episodes"] = whole_episodes_move_both_copies_alike(strategy)
    results["exports"] = exports_where_the_default_device_rounds()
    results["without GPU kernel"] = without_gpu_kernel_on_two(strategy)
    try:
        with strategy.scope():
            make_agent(make_builder("sac", "SAC.batch_size = 33", action="box"))
    except SettingsError as error:
        results["odd batch"] = str(error)
    np.savez(path, **results)


if __name__ == "__main__":
    main(sys.argv[1])
