"""Devices, compilation and precision leave an update as it is."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from distributed.algorithms.devices.strategy import make_strategy
from distributed.algorithms.in_process import Collector
from distributed.algorithms.ppo import agent as ppo
from distributed.algorithms.sac import agent as sac
from distributed.config.errors import SettingsError
from distributed.config.settings.options import Devices
from distributed.experience.replay_rows import Transitions
from distributed.policy.networks.kernels import image_type, tracing_with
from tests.support.in_process import make_agent, make_builder, observations, weights_of


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    path = tmp_path_factory.mktemp("replicas") / "results.npz"
    subprocess.run([sys.executable, "-m", "tests.support.two_devices", path], check=True)
    with np.load(path) as file:
        return dict(file)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("way", ["two", "one with XLA", "two with XLA"])
@pytest.mark.parametrize("algorithm", ["ppo", "sac", "memory"])
def test_an_update_is_the_same_as_on_one_device(results, algorithm, way):
    for what in ("weights", "metrics"):
        found, plain = (results[f"{algorithm} {what} {each}"] for each in (way, "one"))
        np.testing.assert_allclose(found, plain, rtol=1e-3, atol=1e-5)
    moved = np.abs(results[f"{algorithm} weights {way}"] - results[f"{algorithm} start"])
    assert np.median(moved) > 1e-3
    assert results[f"{algorithm} in step"]


def test_each_replica_trains_on_whole_sequences_of_its_own(results):
    once_per_epoch = [16 * 4] * 4
    assert results["environments"].tolist() == [once_per_epoch + [0] * 4, [0] * 4 + once_per_epoch]


def test_a_batch_that_the_replicas_cannot_share_is_refused(results):
    assert results["odd batch"] == "SAC.batch_size = 33 must be a multiple of the 2 replicas."


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_whole_gradient_step_compiles_as_a_tpu_needs(algorithm):
    builder = make_builder(algorithm, observation="dict", action="box")
    agent, seen = make_agent(builder), observations(builder, 32)
    before, choice, ones = weights_of(agent), tf.fill([32, 2], 0.5), tf.ones(32)
    if algorithm == "ppo":
        batch = ppo.PPOMinibatch(seen, choice, -2 * ones, ones, ones, ones, ones), ones / 32
    else:
        batch = (
            sac.NoisyMinibatch(Transitions(seen, choice, ones, ones, seen, ones), choice, choice),
        )
    expected = agent.loss(*batch).loss if algorithm == "ppo" else agent.critic_loss(*batch)[0]
    info = tf.function(agent.train, jit_compile=True, autograph=False)(*batch)
    found = info.loss if algorithm == "ppo" else info.extra["loss/critic"]
    assert found.numpy() == pytest.approx(expected.numpy(), rel=1e-4)
    assert not np.array_equal(weights_of(agent), before)


def test_mixed_precision_stays_close_to_float32():
    builders = [
        make_builder(
            "ppo",
            "PPO.learning_rate = 3e-4",
            f"Run.mixed_precision = {mixed}",
            observation="image_hwc",
        )
        for mixed in (False, True)
    ]
    agents = list(map(make_agent, builders))
    before = weights_of(agents[0])
    agents[1].actor.load_flat_weights(before)
    experience = Collector(builders[0]).experience(before)
    full, half = (agent.update(experience, 0.0) for agent in agents)
    # The images' statistics are the same in both, and move far more than the weights.
    variables = agents[0].actor.acting_variables
    is_trained = np.concatenate([np.full(each.shape, each.trainable).ravel() for each in variables])
    changes = [(each.weights - before)[is_trained] for each in (full, half)]
    assert 0.97 < np.corrcoef(changes)[0, 1] < 1 - 1e-9
    assert half.metrics["loss/value"] == pytest.approx(full.metrics["loss/value"], rel=0.02)


def test_mixed_precision_reaches_the_replicas():
    strategy, seen = tf.distribute.MirroredStrategy(["CPU:0"]), []
    with tracing_with(mixed_precision=True):
        tf.function(lambda: strategy.run(lambda: seen.append(image_type())), autograph=False)()
    assert (seen, image_type()) == ([tf.bfloat16], tf.float32)


def test_a_missing_gpu_is_an_error_rather_than_a_slow_run():
    if tf.config.list_physical_devices("GPU"):
        pytest.skip("This machine has a GPU.")
    with pytest.raises(SettingsError, match="finds no GPU"):
        make_strategy(Devices(use_gpu=True))


def test_a_gpu_and_a_tpu_are_not_both_used():
    with pytest.raises(SettingsError, match="not both"):
        Devices("local", use_gpu=True)


def test_an_export_is_checked_on_the_cpu_and_not_where_the_network_is_rounded(results):
    assert results["exports"]


def test_sharing_an_update_out_needs_no_operation_that_a_gpu_lacks(results):
    assert results["without GPU kernel"].tolist() == []


def test_two_replicas_take_whole_episodes_and_the_critics_warm_up(results):
    assert results["whole episodes"]
