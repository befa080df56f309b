"""What Keras layers bring with them: losses, metrics and loops over time."""

import numpy as np
import pytest
import tensorflow as tf

from distributed.algorithms.in_process import Collector
from distributed.policy.export.exporter import Exporter
from distributed.policy.export.graphs import graph_digest
from distributed.policy.networks.layer_losses import LayerLosses
from tests.support.encoders import Penalised
from tests.support.in_process import make_agent, make_builder, observations, weights_of

ENCODERS = "tests.support.encoders"
PENALISED = f"Policy.encoder = '{ENCODERS}:Penalised'"


def updated(builder):
    agent = make_agent(builder)
    _, metrics = agent.update(Collector(builder).experience(weights_of(agent)), 0.0)
    return agent, metrics


@pytest.mark.parametrize(
    ("algorithm", "binding", "action"),
    [
        ("ppo", "Policy.share_features_extractor = False", "discrete"),
        ("sac", "", "box"),
        ("dqn", "", "discrete"),
    ],
)
def test_regularisers_added_losses_and_metrics_count_in_every_network(algorithm, binding, action):
    agent, metrics = updated(make_builder(algorithm, PENALISED, binding, action=action))
    encoders = [agent.actor.encoder]
    encoders += [agent.networks["encoder"]] if algorithm == "ppo" else []
    encoders += [agent.critics.encoder] if algorithm == "sac" else []
    for encoder in encoders:
        assert encoder.decayed.numpy() < 1
        assert encoder.pulled.numpy() > 0
    assert metrics["model/seven"] == pytest.approx(7)


def test_a_loss_counts_once_for_shared_networks_and_over_all_replicas():
    layer, seen = Penalised(None), {"observation": tf.ones([2, 3])}
    outer = tf.keras.Sequential([layer])
    outer(seen)

    def loss():
        layer(seen)
        return 0 * tf.reduce_sum(layer(seen)), ()

    whole = 0.01 + 9
    for replicas in (1, 2):
        value, _ = LayerLosses([layer, outer, layer], layer.variables, replicas).added_to(loss)
        assert value.numpy() == pytest.approx(whole / replicas)
    assert LayerLosses([layer], [tf.Variable(0.0)]).added_to(loss)[0].numpy() == 0


def test_an_older_run_goes_on_without_them():
    agent, _ = updated(make_builder("ppo", PENALISED, "Policy.layer_losses = False"))
    assert (agent.actor.encoder.decayed.numpy(), agent.actor.encoder.pulled.numpy()) == (1, 0)


@pytest.mark.parametrize("encoder", ["Penalised", "functional"])
def test_a_network_with_a_metric_is_exported(encoder):
    builder = make_builder("ppo", f"Policy.encoder = '{ENCODERS}:{encoder}'")
    agent, metrics = updated(builder)
    files = Exporter(builder.make_actor(), builder.config).checked_files(
        weights_of(agent), {}, observations(builder), agent.actor
    )
    assert {"policy.onnx", "saved_model/saved_model.pb"} <= files.keys()
    assert metrics["model/seven"] == pytest.approx(7)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_keras_recurrent_layers_give_onnx_and_tflite(kind):
    encoder = f"Policy.encoder = ('{ENCODERS}:OverTime', {{'kind': '{kind}'}})"
    builder = make_builder("ppo", encoder, observation="box_matrix", action="box")
    live, exporter, seen = (
        builder.make_actor(),
        Exporter(builder.make_actor(), builder.config),
        observations(builder),
    )
    weights = live.flat_weights().numpy()
    weights += np.random.default_rng(0).normal(0, 0.3, len(weights)).astype(np.float32)
    live.load_flat_weights(weights)
    assert "policy.onnx" in exporter.checked_files(weights, {}, seen, live)
    assert "policy.tflite" in exporter.checked_tflite(weights, {}, seen)


def test_the_digest_follows_how_a_network_acts_and_not_how_it_learns():
    def digest(**kwargs):
        builder = make_builder("ppo", f"Policy.encoder = ('{ENCODERS}:Tunable', {kwargs})")
        return graph_digest(builder.make_actor())

    assert digest() == digest(penalty=5.0) != digest(gain=2.0)
    assert len({digest(), digest(width=5), digest(offset=1.0)}) == 3
