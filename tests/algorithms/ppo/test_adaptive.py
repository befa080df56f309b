"""PPO's rate that follows the KL, and its centred values."""

import numpy as np
import pytest
import tensorflow as tf

from distributed.algorithms.in_process import Collector
from tests.support.in_process import make_agent, make_builder, trained, weights_of


def metrics_of(builder, calls, progress=0.0):
    agent, collector = make_agent(builder), Collector(builder)
    return [
        agent.update(collector.experience(weights_of(agent)), progress).metrics
        for _ in range(calls)
    ]


@pytest.mark.parametrize(("desired", "factor"), [(1e-9, 0.7**3), (100, 1.2**3), (0, 1)])
def test_the_rate_moves_towards_the_desired_kl(desired, factor):
    settings = f"PPO:\n desired_kl = {desired}\n learning_rate_schedule = 'linear'"
    rates = [
        each["ppo/learning_rate"] for each in metrics_of(make_builder("ppo", settings), 4, 0.5)
    ]
    assert [rates[0], rates[3]] == pytest.approx([0.0025, 0.0025 * factor], rel=1e-4)


def test_the_rate_waits_for_the_critics_warm_up():
    builder = make_builder("ppo", "PPO:\n desired_kl = 0.01\n critic_warm_up = 1000")
    assert metrics_of(builder, 3)[-1]["ppo/learning_rate"] == pytest.approx(0.005)


def test_a_resume_goes_on_with_the_rate_that_was_found(tmp_path):
    builder = make_builder("ppo", "PPO:\n desired_kl = 1e-9\n critic_learning_rate = 0.001")
    trained(builder, 2).save(str(tmp_path / "agent"))
    resumed = make_agent(builder)
    resumed.restore(str(tmp_path / "agent"), everything=True)
    update = resumed.update(Collector(builder).experience(weights_of(resumed)), 0)
    assert update.metrics["ppo/learning_rate"] == pytest.approx(0.005 * 0.7**2)


def test_a_rate_that_the_user_gives_is_constant_and_serves_all():
    settings = make_builder("ppo").config.algorithm
    assert (settings.learning_rate_schedule, settings.desired_kl) == ("constant", 0)
    assert settings.critic_learning_rate is None


@pytest.mark.parametrize(("centers", "expected"), [(True, 100), (False, 0)])
def test_the_offset_takes_up_what_all_values_share(centers, expected):
    settings = (
        f"PPO:\n center_values = {centers}\n gamma = 0.99\n gae_lambda = 1\n learning_rate = 1e-9\n"
        " normalize_rewards = False\n normalize_observations = False"
    )
    builder = make_builder("ppo", settings, env="Constant", ending="truncated", length=1000)
    value = trained(builder, 60).actor_critic.evaluate({"observation": tf.ones([1, 1])}).value
    np.testing.assert_allclose(value, expected, atol=3)
