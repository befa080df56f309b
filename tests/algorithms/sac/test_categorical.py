"""SAC's categorical critics, the scale of their rewards, and the delayed actor."""

import numpy as np
import pytest
import tensorflow as tf

from distributed.algorithms.in_process import Collector
from distributed.algorithms.sac.categorical import LAST_ATOM, ReturnBound
from distributed.config.errors import SettingsError
from distributed.experience.replay_rows import Transitions
from distributed.policy.critics import joint_estimate
from tests.support.in_process import make_agent, make_builder, trained, weights_of

COLD = "SAC:\n n_atoms = 64\n normalize_rewards = True\n temperature = 1e-6\n"


@pytest.fixture(scope="module")
def critics():
    return make_agent(make_builder("sac", "SAC.n_atoms = 11", action="box")).critics


def test_the_projection_is_that_of_a_plain_loop(critics):
    random = np.random.default_rng(0)
    returns = np.float32(random.uniform(-7, 7, (5, 11)))
    probabilities = np.float32(random.dirichlet(np.ones(11), 5))
    expected = np.zeros((5, 12))
    for (row, index), value in np.ndenumerate(np.clip(returns, -5, 5) + 5):
        expected[row, int(value)] += probabilities[row, index] * (1 - value % 1)
        expected[row, int(value) + 1] += probabilities[row, index] * (value % 1)
    np.testing.assert_allclose(
        critics.projected(returns, probabilities), expected[:, :11], atol=1e-5
    )


@pytest.mark.parametrize(("pessimism", "lower_share"), [(0, 0.5), (0.5, 0.75), (1, 1)])
def test_targets_lean_towards_the_lower_twin(critics, pessimism, lower_share):
    random = np.random.default_rng(0)
    inputs = np.float32(random.normal(size=(9, 3))), np.float32(random.normal(size=(9, 2)))
    twins = critics.values_of(*inputs)
    expected = lower_share * np.min(twins, 0) + (1 - lower_share) * np.max(twins, 0)
    mixture = critics.joint_probabilities(*inputs, pessimism)
    np.testing.assert_allclose(critics.mean(mixture), expected, atol=1e-5)
    np.testing.assert_allclose(joint_estimate(twins, pessimism), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("reward", "discount", "bound"),
    [
        ([1.0] * 10, [0.99] * 10, 200),
        ([1.0] * 10, [0.99] * 9 + [0], 200),
        ([-1.0] * 10, [1] * 9 + [0], 20),
        ([0.0] * 9 + [-100], [0.5] * 10, 125),
    ],
    ids=["endless", "a_better_policy_lasts", "a_better_policy_ends", "one_large_reward"],
)
def test_the_bound_leaves_room_for_the_returns(reward, discount, bound):
    scale = ReturnBound()
    steps = Transitions((), (), tf.constant(reward), tf.constant(discount, tf.float32), (), ())
    scaled = scale.update_and_scale(steps)
    np.testing.assert_allclose(scaled.reward, np.array(reward) * LAST_ATOM / bound, rtol=1e-4)
    scale.update_and_scale(steps._replace(reward=steps.reward / 10))
    assert scale.bound.numpy() == pytest.approx(bound, rel=1e-4)


def values_in_own_units(agent, seen):
    features = agent.critics.forward({"observation": tf.constant(seen)}).features
    values = agent.critics.values_of(features, tf.zeros([len(seen), 2]))
    return np.mean(values, 0) * agent.networks["reward_scale"].bound.numpy() / LAST_ATOM


@pytest.mark.parametrize("memory", ["None", "'gru'"])
def test_the_value_bootstraps_through_a_time_limit(memory):
    settings = COLD + " gamma = 0.8\n tau = 0.2\n n_step_returns = 3", f"Policy.memory = {memory}"
    builder = make_builder("sac", *settings, env="Constant", ending="truncated", action="box")
    assert values_in_own_units(trained(builder, 12), [[1.0]]) == pytest.approx(5, abs=0.15)


def test_the_atoms_come_to_reach_a_rare_rich_state():
    """One step in 32 is in a state that pays for ever, and is worth eight times the first bound."""
    settings = COLD + " gamma = 0.9\n tau = 0.3\n normalize_observations = False"
    builder = make_builder("sac", settings, env="Constant", action="box")
    agent = make_agent(builder)
    batch = Collector(builder).experience(weights_of(agent))
    is_rich = np.float32(np.arange(32) == 0) * np.ones_like(batch.reward)
    seen = {"observation": is_rich[..., None]}
    batch = batch._replace(
        observation=seen, next_observation=seen, reward=is_rich, discount=is_rich * 0 + 0.9
    )
    for _ in range(60):
        agent.update(batch, 0)
    np.testing.assert_allclose(values_in_own_units(agent, [[0.0], [1.0]]), [0, 10], atol=1.5)


def test_the_actor_steps_once_in_policy_delay():
    builder = make_builder("sac", "SAC.policy_delay = 4", action="box")
    steps = {n: int(x.state.iterations) for n, x in trained(builder, 1).optimizers.items()}
    assert steps == {"actor": 8, "critic": 32, "temperature": 8}


@pytest.mark.parametrize(
    ("binding", "action", "message"),
    [
        ("SAC.policy_delay = 3", "box", "must be a multiple of SAC.policy_delay"),
        ("SAC.n_atoms = 51", "discrete", "needs a Box action"),
        ("SAC:\n n_atoms = 51\n normalize_rewards = False", "box", "SAC.normalize_rewards"),
    ],
)
def test_what_cannot_work_is_refused(binding, action, message):
    with pytest.raises(SettingsError, match=message):
        make_builder("sac", binding, action=action)


def test_a_fixed_temperature_stays_in_the_rewards_units():
    settings = make_builder("sac", "SAC.learn_temperature = False", action="box").config.algorithm
    assert (settings.normalize_rewards, settings.n_atoms, settings.temperature) == (False, 1, 1)
