"""Compares off-policy updates on two logical CPUs, and under XLA, with one. Run it afresh."""

import sys

import numpy as np
import tensorflow as tf

from distributed.algorithms.devices.strategy import use_threads
from distributed.algorithms.in_process import unweighted
from tests.support.in_process import make_agent, make_builder, weights_of
from tests.support.mirrored import two_logical_cpus
from tests.support.q_learning import unrolls_of

CASES = {
    "dqn": "DQN.gradient_steps = 2\nDQN.n_quantiles = 3",
    "dqn with memory": "DQN.gradient_steps = 2\nPolicy.memory = 'gru'\nPolicy.memory_size = 8",
    "sac": "SAC.gradient_steps = 2\nSAC.critic_warm_up = 1000",
}


def main(path):
    use_threads(1)
    strategy, results = two_logical_cpus(), {}
    for name, bindings in CASES.items():
        builder = make_builder(name.split()[0], bindings, "Run.xla = False", mask="info")
        plain, form = make_agent(builder), builder.make_replay_rows()
        plain.save(f"{path}.start")
        items = builder.make_packer()(next(unrolls_of(builder, weights_of(plain)))).items
        experience = unweighted(form, form.samples([item[1] for item in items[:8]]).reshape(2, -1))
        agents = {"one": plain}
        for way, scope in (("two", strategy), ("xla", tf.distribute.get_strategy())):
            builder.config = builder.config.changed("run", xla=way == "xla")
            with scope.scope():
                agents[way] = make_agent(builder, seed=1)
            agents[way].restore(f"{path}.start", everything=True)
        for way, agent in agents.items():
            agent.update(experience, 0.0)
            weights, metrics = agent.update(experience, 0.5)
            found = (weights, list(metrics.values()), np.ravel(agent.last_feedback()))
            results[f"{name}, {way}"] = np.concatenate(found)
    np.savez(path, **results)


if __name__ == "__main__":
    main(sys.argv[1])
