"""A user's whole model for a Dict or Tuple action."""

import numpy as np
import pytest
import tensorflow as tf

from distributed.config.errors import SettingsError
from distributed.policy.export.exporter import Exporter
from tests.support.in_process import make_builder, observations, trained, weights_of

TASK = {"env": "tests.support.episodic_envs:Recall", "composite": True, "delay": 0}


class Both(tf.keras.layers.Layer):
    def __init__(self, spec):
        super().__init__()
        self.logits = tf.keras.layers.Dense(sum(spec.action.choices))
        self.mean = tf.keras.layers.Dense(spec.action.continuous.size)
        self.value = tf.keras.layers.Dense(1)

    def call(self, fields):
        seen = fields["observation"]
        return {
            "logits": self.logits(seen),
            "mean": self.mean(seen),
            "value": self.value(seen)[:, 0],
        }


def test_it_learns_every_part_and_is_exported():
    model = f"Policy.model = '{__name__}:Both'"
    builder = make_builder("ppo", model, "PPO.learning_rate = 0.03", **TASK)
    agent, seen = trained(builder, 20), observations(builder)
    step = agent.actor.act(seen, tf.zeros([12, agent.actor.noise.size]))
    parts, cue = agent.actor.head.to_leaves(step.choice), seen["observation"].argmax(1)
    np.testing.assert_array_equal(parts["the tool/0"], cue + 2)
    np.testing.assert_allclose(parts["aim"][:, 0], cue + 1, atol=0.5)
    assert "policy.onnx" in Exporter(builder.make_actor(), builder.config).checked_files(
        weights_of(agent), {}, seen, agent.actor
    )


def test_it_must_give_both_logits_and_a_mean():
    builder = make_builder("ppo", "Policy.model = 'tests.support.models:Plain'", **TASK)
    with pytest.raises(SettingsError, match="'logits' and 'mean'"):
        builder.make_actor()
