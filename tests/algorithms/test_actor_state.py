"""An actor with state and extra outputs, through collection and every export."""

import numpy as np
import onnx
import pytest
import tensorflow as tf

from distributed import extend
from distributed.algorithms.in_process import Collector
from distributed.algorithms.ppo.builder import PPOBuilder
from distributed.collection.exported import load_exported
from distributed.policy.export.exporter import Exporter
from distributed.storage.directory import RunDirectory
from tests.support.in_process import make_builder, observations


class CountingActor(extend.Actor):
    """Its state counts the episode's steps, and its action is that count's parity."""

    state_size = 1

    def step(self, observation, state, first, noise):
        count = tf.where(first[:, None], 0.0, state)
        _, _, log_prob = self.act(observation, noise)
        choice = tf.cast(count, tf.int32) % 2
        return extend.ActorStep(
            self.head.to_action(choice), choice, log_prob, count + 1, {"twice": 2 * count}
        )


class CountingBuilder(PPOBuilder):
    def make_actor(self):
        return CountingActor(self.spec, self.config.policy, self.make_head(), False)


@pytest.fixture(params=["vector", "image", "unconverted"])
def builder(request):
    bindings = ["Env.max_episode_steps = 5"]
    if request.param == "unconverted":
        bindings.append("Policy.encoder = 'tests.support.encoders:Unconvertible'")
    plain = make_builder(
        "ppo", *bindings, observation="image_hwc" if request.param == "image" else "box"
    )
    return CountingBuilder(plain.config, plain.spec)


def test_the_state_crosses_unrolls_and_is_cleared_at_each_episodes_start(builder):
    collector, weights = Collector(builder), builder.make_actor().flat_weights().numpy()
    count = np.zeros(8)
    for _ in range(2):
        rollout = collector.experience(weights)
        assert (rollout.terminated | rollout.truncated).any()
        for t, ended in enumerate(rollout.terminated | rollout.truncated):
            np.testing.assert_array_equal(rollout.extras["first"][t], count == 0)
            np.testing.assert_array_equal(
                rollout.extras["state"][t, count > 0, 0], count[count > 0]
            )
            np.testing.assert_array_equal(rollout.extras["twice"][t, :, 0], 2 * count)
            count = np.where(ended, 0, count + 1)
    assert count.any()


def test_an_export_carries_the_state_until_it_is_reset(builder, tmp_path):
    exporter, directory, seen = (
        Exporter(builder.make_actor(), builder.config),
        RunDirectory(tmp_path),
        observations(builder),
    )
    weights = exporter.actor.flat_weights().numpy()
    exporter.export(directory.policy, weights, {}, seen)
    policies = [exporter.policy(weights, greedy=False)]
    if builder.config.policy.encoder is None:
        policies.append(load_exported(directory, "final", greedy=True))
        graph = onnx.load(directory.policy / "policy.onnx").graph
        assert {each.name for each in graph.input} == {"observation", "_state"}
        assert {each.name for each in graph.output} == {"action", "_next_state"}
    for policy in policies:
        for _ in range(2):
            policy.reset()
            assert [policy.act(seen)[0] for _ in range(3)] == [-1, 0, -1]
