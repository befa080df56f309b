"""Saves an update's result with and without XLA on one and two logical CPUs, in a fresh process."""

import sys

import numpy as np
import tensorflow as tf

from distributed.algorithms.strategy import use_threads
from distributed.run.errors import SettingsError
from tests.support.in_process import Collector, make_agent, make_builder, weights_of

BINDINGS = {"ppo": "PPO.ent_coef = 0.01", "sac": "SAC.gradient_steps = 4"}
WAYS = {"two": (2, False), "one with XLA": (1, True), "two with XLA": (2, True)}


def main(path):
    use_threads(1)
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy, results = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), {}
    for algorithm, binding in BINDINGS.items():
        builder = make_builder(algorithm, binding, action="box")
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
            weights, metrics = agent.update(experience, 0.0)
            results[f"{algorithm} weights {way}"] = weights
            results[f"{algorithm} metrics {way}"] = list(metrics.values())
        copies = map(strategy.experimental_local_results, agents["two"].actor.variables)
        results[f"{algorithm} in step"] = all(np.array_equal(*pair) for pair in copies)
    try:
        with strategy.scope():
            make_agent(make_builder("sac", "SAC.batch_size = 33", action="box"))
    except SettingsError as error:
        results["odd batch"] = str(error)
    np.savez(path, **results)


if __name__ == "__main__":
    main(sys.argv[1])
