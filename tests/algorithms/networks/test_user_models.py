"""Whole models, raw and quantile fields, and TF-Agents networks as encoders."""

import dataclasses
import os

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from absl import logging as absl_logging

from distributed.collection.inference import initial_state
from distributed.config.errors import SettingsError
from distributed.envs.batches.local import LocalBatch
from distributed.policy.export.exporter import Exporter
from distributed.policy.export.graphs import make_runner
from distributed.policy.export.tflite import TFLitePolicy, to_tflite
from distributed.policy.networks.statistics import RunningQuantiles
from tests.support.in_process import make_agent, make_builder, observations, trained, weights_of

MODELS = "tests.support.models"
RAW = "Policy.raw_fields = ['observation']"


def mean_reward(builder, agent):
    envs = LocalBatch(builder.config.env, 32)
    noise = tf.zeros([32, agent.actor.noise.size])
    envs.send(agent.actor.act(envs.reset(range(32)), noise).action.numpy())
    return envs.receive().reward.mean()


@pytest.mark.parametrize(
    ("binding", "env"),
    [
        (f"Policy.model = '{MODELS}:Plain'", {"action": "multi_discrete", "mask": "info"}),
        (f"Policy.model = '{MODELS}:Plain'", {"action": "box"}),
        (f"Policy.encoder = '{MODELS}:stock_encoder'", {}),
        (f"Policy.encoder = '{MODELS}:stock_encoder'", {"observation": "tuple"}),
    ],
)
def test_it_learns_and_is_exported(binding, env, capfd):
    builder = make_builder("ppo", binding, "PPO.gamma = 0", "PPO.learning_rate = 0.03", **env)
    agent = trained(builder, 60, until=lambda agent: mean_reward(builder, agent) > 0.95)
    assert mean_reward(builder, agent) > 0.95
    files = Exporter(builder.make_actor(), builder.config).checked_files(
        weights_of(agent), {}, observations(builder), agent.actor
    )
    capfd.readouterr()
    for name in ("policy.onnx", "sampling.onnx"):
        onnxruntime.InferenceSession(files[name])
    assert capfd.readouterr().err == ""


def assert_another_process_acts_the_same(builder, agent, caplog):
    seen, actor = observations(builder), builder.make_actor()
    runner = make_runner(actor)
    act = runner.for_batch(12)
    runner.load(weights_of(agent))
    noise = actor.noise.draw(np.random.default_rng(0), 12)
    step, expected = act(seen, *initial_state(actor, 12), noise), agent.actor.act(seen, noise)
    np.testing.assert_allclose(step.log_prob, expected.log_prob, atol=1e-4)
    exporter = Exporter(builder.make_actor(), builder.config)
    exporter.checked_files(weights_of(agent), {}, seen, agent.actor)
    assert "does not convert" not in caplog.text
    return exporter


def test_integer_variables_and_constant_tables_travel_and_are_saved(tmp_path, caplog):
    builder = make_builder("ppo", f"Policy.model = '{MODELS}:Tables'", RAW, observation="discrete")
    agent = trained(builder, 2)
    exporter = assert_another_process_acts_the_same(builder, agent, caplog)
    exporter.checked_tflite(weights_of(agent), {}, observations(builder))
    agent.save(f"{tmp_path}/variables")
    (resumed := make_agent(builder)).restore(f"{tmp_path}/variables", everything=True)
    np.testing.assert_array_equal(weights_of(resumed), weights_of(agent))


def test_a_hash_table_is_part_of_the_saved_model():
    builder = make_builder(
        "ppo", f"Policy.model = '{MODELS}:HashTable'", RAW, observation="discrete"
    )
    agent = trained(builder, 1)
    files = Exporter(builder.make_actor(), builder.config).checked_files(
        weights_of(agent), {}, observations(builder), agent.actor
    )
    assert "saved_model/saved_model.pb" in files


def test_a_graph_network_with_a_wide_head(caplog):
    builder = make_builder("ppo", f"Policy.model = '{MODELS}:Graph'")
    action = dataclasses.replace(builder.spec.action, low=(0,), high=(16_383,))
    builder.spec = dataclasses.replace(builder.spec, action=action)
    assert_another_process_acts_the_same(builder, make_agent(builder), caplog)


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        (
            f"Policy.model = ('{MODELS}:Plain', {{'fault': 'no_policy'}})",
            r"with 'logits', not \['value'\]",
        ),
        (f"Policy.model = ('{MODELS}:Plain', {{'fault': 'tuple'}})", "not tuple"),
        (
            f"Policy.model = ('{MODELS}:Plain', {{'fault': 'column'}})",
            r"'value' as float32\[1\] .* not float32\[1, 1\]",
        ),
        (
            f"Policy.model = ('{MODELS}:Plain', {{'fault': 'narrow'}})",
            r"'logits' as float32\[1, 4\] .* not float32\[1, 3\]",
        ),
        (f"Policy.model = ('{MODELS}:Plain', {{'fault': 'unbatched'}})", "for a batch of 7"),
        (f"Policy.model = ('{MODELS}:Plain', {{'width': 1}})", "unexpected keyword"),
        (f"Policy.model = '{MODELS}:Tables'", r"was given .*float32\[1, 3\]"),
        (f"Policy.encoder = '{MODELS}:recurrent_encoder'", "recurrent"),
        ("Policy.raw_fields = ['observaton']", "Did you mean observation"),
        (f"{RAW}\nPolicy.quantile_fields = ['observation']", "both name"),
    ],
)
def test_what_cannot_work_is_refused(binding, message):
    with pytest.raises(SettingsError, match=message):
        make_builder("ppo", binding).make_actor()


def test_a_raw_field_keeps_its_type_while_others_are_normalised():
    builder = make_builder("ppo", "Policy.raw_fields = ['0']", observation="tuple")
    seen = observations(builder)
    prepared = trained(builder, 2).actor.preparation(seen)
    np.testing.assert_array_equal(prepared["0"], seen["0"], strict=True)
    assert prepared["1"].numpy().min() < -0.5


def test_quantiles_make_heavy_tails_uniform_and_keep_a_common_zero_apart():
    random, quantiles = np.random.default_rng(0), RunningQuantiles((2,), "quantiles")

    def draw():
        return np.float32(random.lognormal(0, 4, (2000, 2)) * (random.random((2000, 2)) < [1, 0.1]))

    quantiles.update(draw(), tf.range(0))
    for _ in range(10):
        quantiles.update(draw(), tf.range(2000))
    values = draw()
    places = quantiles.normalised(values).numpy() / np.sqrt(12) + 0.5
    shares = np.linspace(0.1, 0.9, 9)
    np.testing.assert_allclose(np.quantile(places[:, 0], shares), shares, atol=0.04)
    np.testing.assert_allclose(places[values[:, 1] == 0, 1], 0, atol=1e-6)
    assert places[values[:, 1] > 0, 1].min() > 0.8


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [
        ("ppo", {"observation": "dict", "action": "multi_discrete", "mask": "info"}),
        ("ppo", {"observation": "box_matrix", "action": "multi_binary"}),
        ("sac", {"observation": "multi_discrete", "action": "box"}),
        ("dqn", {"mask": "info"}),
    ],
)
def test_tflite_picks_the_actions_of_onnx(algorithm, env):
    builder = make_builder(algorithm, **env)
    weights, seen, exporter = (
        weights_of(trained(builder, 1)),
        observations(builder),
        Exporter(builder.make_actor(), builder.config),
    )
    model = exporter.checked_tflite(weights, {}, seen)["policy.tflite"]
    actions = TFLitePolicy(model, exporter.actor).act(seen)
    np.testing.assert_allclose(actions, exporter.policy(weights, greedy=True).act(seen), atol=1e-4)


def test_saving_a_policy_logs_nothing_of_the_libraries(caplog):
    builder = make_builder("ppo")
    weights, seen = weights_of(make_agent(builder)), observations(builder)
    verbosity = absl_logging.get_verbosity()
    absl_logging.set_verbosity(absl_logging.INFO)  # As in a binary.
    try:
        with caplog.at_level("INFO"):
            Exporter(builder.make_actor(), builder.config).checked_files(weights, {}, seen)
    finally:
        absl_logging.set_verbosity(verbosity)
    assert [record.message for record in caplog.records if record.name == "absl"] == []


def test_converting_to_tflite_prints_nothing_and_leaves_standard_error_open(capfd):
    actor = make_builder("ppo").make_actor()
    capfd.readouterr()
    assert to_tflite(actor)
    os.write(2, b"later")
    assert capfd.readouterr() == ("", "later")
