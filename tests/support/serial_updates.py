"""Checks updates under the serial executor, in a process whose threads are set as a learner's."""

import numpy as np
import tensorflow as tf

from distributed.algorithms.devices.strategy import has_serial_executor
from distributed.algorithms.in_process import Collector
from distributed.roles.learner.start import use_learner_threads
from tests.support.in_process import make_agent, make_builder, weights_of
from tests.support.models import Plain


class TracedEarlier(Plain):
    """Has a branch that was traced for TensorFlow's usual executor."""

    def __init__(self, spec):
        super().__init__(spec)

        def halved_if_large(x):
            return tf.cond(tf.reduce_max(x) > 100, lambda: x / 2, lambda: x)

        given = tf.TensorSpec([None, *spec.observation[0].shape])
        self.branch = tf.function(halved_if_large).get_concrete_function(given)

    def features(self, fields):
        return self.branch(fields["observation"])


def is_serial_and_equal(algorithm, *bindings):
    """Returns whether the update ran serially. Its result must be that of the usual executor."""
    builder = make_builder(algorithm, *bindings)
    serial, usual = make_agent(builder), make_agent(builder)
    usual._is_serial = False
    start = weights_of(serial)
    experience = Collector(builder).experience(start)
    for progress in (0.0, 0.5):
        first, second = (agent.update(experience, progress) for agent in (serial, usual))
        np.testing.assert_allclose(first.weights, second.weights, atol=1e-5)
    assert not np.allclose(first.weights, start)
    return serial._is_serial


if __name__ == "__main__":
    use_learner_threads(make_builder("ppo"))
    assert has_serial_executor()
    assert is_serial_and_equal("dqn")
    assert is_serial_and_equal("ppo", "Policy.memory = 'gru'")
    # Its branch waits for another thread.
    assert is_serial_and_equal("ppo", "PPO.critic_warm_up = 1")
    assert not is_serial_and_equal(
        "ppo", "Policy.model = 'tests.support.serial_updates:TracedEarlier'"
    )
