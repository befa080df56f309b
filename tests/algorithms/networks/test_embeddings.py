"""Discrete observations with too many values for a one-hot row."""

import numpy as np
import pytest
import tensorflow as tf

from distributed.algorithms.fitting import space_sizes
from distributed.config.errors import SettingsError
from distributed.policy.export.exporter import Exporter
from distributed.process.memory_checks import check_memory
from tests.support.in_process import make_builder, observations, trained, weights_of

IDS = "tests.support.odd_envs:ManyIds"


def right_share(builder, agent):
    seen = observations(builder, 32)
    actions = agent.actor.act(seen, tf.zeros([32, agent.actor.noise.size])).action
    return np.mean(actions == seen["id"] % 2)


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_an_embedded_field_is_learnt_from_and_exported(algorithm):
    builder = make_builder(algorithm, f"{algorithm.upper()}.gamma = 0", env=IDS)
    agent = trained(builder, 40, until=lambda agent: right_share(builder, agent) == 1)
    assert right_share(builder, agent) == 1
    seen, exporter = observations(builder), Exporter(builder.make_actor(), builder.config)
    assert agent.actor.encoder(agent.actor.preparation(seen)).shape == (12, 64 + 64)
    assert "policy.onnx" in exporter.checked_files(weights_of(agent), {}, seen, agent.actor)
    assert "policy.tflite" in exporter.checked_tflite(weights_of(agent), {}, seen)


def test_an_embedding_equals_a_linear_layer_over_the_one_hot_row():
    builder = make_builder(env=IDS)
    one_hot = make_builder("ppo", "Policy.embed_large_discrete = False", env=IDS).make_actor()
    seen = observations(builder)
    seen["pair"][0] = [-1, 2_000]  # Outside the space.
    embedding = builder.make_actor().encoder.embeddings[1]
    expected = one_hot.preparation(seen)["pair"] @ embedding.table
    np.testing.assert_allclose(embedding(tf.constant(seen["pair"])), expected, atol=1e-6)


@pytest.mark.parametrize(
    "binding", ["", "Policy.embed_large_discrete = False\nPolicy.net_arch=[64]"]
)
def test_a_field_whose_weights_cannot_be_sent_is_refused_by_name(binding):
    builder = make_builder("ppo", binding, env=IDS, count=10**7)
    with pytest.raises(SettingsError, match=r"2\.6 GB.*10,000,000 values of .* field 'id'"):
        check_memory(builder.config, space_sizes(builder.spec), {"learner": 1})


def test_raw_ids_for_an_encoder_of_ones_own_cost_nothing():
    own = "Policy.encoder = 'tests.support.encoders:Own'"
    sizes = [
        space_sizes(builder.spec).minibatch_row_bytes(builder.config.policy)
        for raw in ([], ["id"])
        for builder in [
            make_builder("ppo", own, f"Policy.raw_fields = {raw}", env=IDS, count=10**7)
        ]
    ]
    assert sizes[1] < 10**5 < 4 * 10**7 < sizes[0]
