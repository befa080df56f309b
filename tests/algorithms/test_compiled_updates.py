"""Which updates XLA compiles, and that compiling changes only their speed."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from distributed.algorithms.devices.xla import vectorized_sums
from distributed.algorithms.in_process import Collector
from distributed.policy.networks.kernels import tracing_with
from tests.support.commands import ROOT
from tests.support.in_process import fixed_noise, make_agent, make_builder, observations, weights_of

ACTIONS = {"ppo": "discrete", "sac": "box", "dqn": "discrete"}
SHORT = "Run.total_timesteps = 4096"
DENSE_MODEL = "Policy.model = ('benchmarks.feature_tasks:keras_model', {{'width': {}}})"


def is_compiled(agent):
    whole = agent._graph.function_def
    return any(each.attr["_XlaMustCompile"].b for each in (whole, *whole.node_def))


@pytest.mark.parametrize("algorithm", ACTIONS)
@pytest.mark.parametrize(
    ("bindings", "suits"),
    [
        ("", True),
        (SHORT, False),
        (f"{SHORT}\nRun.xla = True", True),
        ("Policy.net_arch = [512]", False),
        ("Policy.activation_fn = 'tensorflow:tanh'", False),
    ],
)
def test_only_long_runs_of_small_built_in_networks_suit_xla(algorithm, bindings, suits):
    builder = make_builder(algorithm, bindings, action=ACTIONS[algorithm])
    assert make_agent(builder).suits_xla == suits


@pytest.mark.parametrize(
    ("bindings", "suits"),
    [
        (DENSE_MODEL.format(32), True),
        (DENSE_MODEL.format(256), False),
        ("Policy.model = 'tests.support.models:AttentionMask'", False),
    ],
)
def test_an_own_model_suits_xla_only_if_it_is_small_and_dense(bindings, suits):
    assert make_agent(make_builder("ppo", bindings)).suits_xla == suits


@pytest.mark.parametrize(
    ("algorithm", "bindings", "env"),
    [
        (
            "ppo",
            "PPO:\n target_kl = 0.002\n clip_range_vf = 0.2\n ent_coef = 0.1\n optimizer = 'adamw'",
            {"mask": "info"},
        ),
        ("ppo", "PPO.learning_rate = 0.003", {}),
        ("ppo", f"PPO.learning_rate = 0.003\n{DENSE_MODEL.format(32)}", {}),
        ("ppo", "PPO.learning_rate = 0.003\nCollection.whole_episodes = True", {"length": 11}),
        ("sac", "SAC:\n gradient_steps = 4\n priority_exponent = 0.6", {"action": "box"}),
        ("sac", "SAC:\n gradient_steps = 4\n critic_warm_up = 200", {"mask": "info"}),
    ],
)
def test_a_compiled_update_equals_the_plain_one(algorithm, bindings, env):
    builders = [make_builder(algorithm, bindings, f"Run.xla = {x}", **env) for x in (None, False)]
    agents = [make_agent(builder) for builder in builders]
    start = weights_of(agents[0])
    experience = Collector(builders[0]).experience(start)
    for progress in (0.0, 0.5):
        with fixed_noise():
            compiled, plain = (agent.update(experience, progress) for agent in agents)
        np.testing.assert_allclose(compiled.weights, plain.weights, atol=2e-4)
        assert compiled.metrics == pytest.approx(plain.metrics, rel=2e-3, abs=1e-5)
        np.testing.assert_allclose(*(agent.last_feedback() for agent in agents), atol=1e-3)
    assert np.abs(compiled.weights - start).max() > 1e-2
    assert list(map(is_compiled, agents)) == [True, False]


def test_a_dict_of_vectors_trains_as_the_same_numbers_in_one_box_do():
    task = {"env": "benchmarks.feature_tasks:Cycling", "size": 6}
    box, fields = (make_builder("ppo", **task, keys=keys) for keys in (0, 3))
    agents = make_agent(box), make_agent(fields)
    start = [variable.numpy() for variable in agents[0].trained]
    for variable, value in zip(agents[1].trained, start, strict=True):
        variable.assign(value)
    rollout = Collector(fields).experience(weights_of(agents[1]))
    columns = [rollout.observation[f"field_{index}"] for index in range(3)]
    joined = rollout._replace(observation={box.spec.observation[0].name: np.hstack(columns)})
    for progress in (0.0, 0.5):
        agents[0].update(joined, progress)
        agents[1].update(rollout, progress)
    for ours, theirs in zip(*(agent.trained for agent in agents), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert np.abs(agents[0].trained[0] - start[0]).max() > 1e-4


def test_a_serial_update_equals_the_usual_one_and_gives_way_where_it_cannot_run():
    command = [sys.executable, "-m", "tests.support.serial_updates"]
    subprocess.run(command, cwd=ROOT, check=True, timeout=300)


def test_images_keep_the_executor_that_has_the_fast_convolutions():
    assert make_builder("ppo").suits_serial_executor
    task = {"env": "benchmarks.feature_tasks:Cycling", "image": [40, 40, 1]}
    assert not make_builder("ppo", **task).suits_serial_executor


@pytest.mark.parametrize("given", [None, "--xla_dump_to=x", "--xla_disable_hlo_passes=fusion"])
def test_the_users_own_xla_flags_hold_and_are_restored(monkeypatch, given):
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    if given:
        monkeypatch.setenv("XLA_FLAGS", given)
    with vectorized_sums():
        flags = os.environ["XLA_FLAGS"]
    assert flags.count("--xla_disable_hlo_passes") == 1 and (given or "") in flags
    assert os.environ.get("XLA_FLAGS") == given


@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.parametrize("cnn", ["nature", "light"])
def test_an_updates_convolutions_equal_those_that_act(cnn, padded):
    bindings = f"Policy:\n cnn = '{cnn}'\n pad_images = {padded}"
    builder = make_builder("ppo", bindings, observation="image_hwc")
    actor = builder.make_actor()
    images = actor.preparation(observations(builder))

    def features_and_gradients():
        with tf.GradientTape() as tape:
            features = actor.encoder(images)
            loss = tf.reduce_sum(tf.square(features))
        return [features, *tape.gradient(loss, actor.encoder.trainable_variables)]

    plain = features_and_gradients()
    with tracing_with(mixed_precision=False):
        update = tf.function(features_and_gradients, autograph=False).get_concrete_function()
    strides = [
        op.get_attr("strides") for op in update.graph.get_operations() if op.type == "Conv2D"
    ]
    assert [1, 4, 1, 1] in strides
    for found, expected in zip(update(), plain, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())
