"""Relabelled transitions are those that the environment would have given for the other goal."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distributed.algorithms.in_process import Collector
from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.envs.opening import open_batches
from distributed.policy.export.exporter import Exporter
from distributed.roles.learner.checks.env import check_envs, fit_to_report
from tests.support.in_process import make_agent, make_builder, played, trained, weights_of

BITS = "tests.support.hard_envs:Bits"
GAMMA = 0.9


def expected_return(unroll, step, goal, n_steps, ends, effort):
    """Plays the episode again from `step`, for another goal. Returns the sum and its discount."""
    total = 0.0
    for ahead in range(n_steps):
        t = step + ahead
        achieved = unroll.observation["achieved_goal"][unroll.after[t, 0]]
        is_reached = (achieved == goal).all()
        has_crashed = unroll.reward[t, 0] <= -5
        total += GAMMA**ahead * (is_reached - 1 - 5 * has_crashed - effort * unroll.choice[t, 0, 0])
        if has_crashed or (is_reached and ends != "never"):
            return total, 0.0
        if unroll.ended[t, 0]:
            break
    return total, GAMMA ** (ahead + 1)


def check_rows(builder, collector, ends, effort=0.0):
    weights = weights_of(make_agent(builder))
    collector.collected(weights)  # These episodes show whether goals end them.
    collector.collected(weights)
    unroll = collector.collected(weights).unroll
    rows = builder.make_replay_rows().rows(unroll)
    achieved = unroll.observation["achieved_goal"][unroll.after[:, 0]]
    last_steps = np.flatnonzero(unroll.ended)
    is_final = builder.config.algorithm.hindsight == "final"
    for step, row in enumerate(rows):
        last = last_steps[last_steps >= step][0]
        candidates = achieved[last if is_final else step : last + 1]
        arguments = builder.config.algorithm.n_step_returns, ends, effort
        own_goal = unroll.observation["desired_goal"][step]
        own = expected_return(unroll, step, own_goal, *arguments)
        assert (row["reward"], row["discount"]) == pytest.approx(own)
        for goal, *found in zip(
            row["goals_0"], row["goal_reward"], row["goal_discount"], strict=True
        ):
            assert (candidates == goal).all(1).any()
            assert found == pytest.approx(expected_return(unroll, step, goal, *arguments))


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    strategy=st.sampled_from(["future", "final"]),
    n_steps=st.integers(1, 5),
    ends=st.sampled_from(["stated", "silently", "never"]),
    crash=st.sampled_from([0.0, 0.2]),
)
def test_rewards_terminations_and_sums_are_those_of_the_new_goal(strategy, n_steps, ends, crash):
    binding = f"DQN:\n hindsight = {strategy!r}\n n_step_returns = {n_steps}\n gamma = {GAMMA}"
    one_env = "Collection.envs_per_collector = 1"
    builder = make_builder("dqn", binding, one_env, env=BITS, bits=3, ends=ends, crash=crash)
    check_rows(builder, Collector(builder), ends)


def test_workers_relabel_with_each_steps_info_and_a_reward_that_takes_no_batch():
    bindings = f"DQN.gamma = {GAMMA}", "Collection.envs_per_collector = 2", "Env.workers = 2"
    builder = make_builder("dqn", *bindings, env="tests.support.hard_envs:CostlyBits", bits=4)
    with contextlib.ExitStack() as stack:
        batches = [
            stack.enter_context(contextlib.closing(x)) for x in open_batches(builder.config.env, 2)
        ]
        check_rows(builder, Collector(builder, batches), "stated", effort=1 / 8)


@pytest.mark.parametrize("algorithm", ["sac", "dqn"])
def test_four_in_five_samples_have_another_goal_before_and_after(algorithm):
    builder = make_builder(algorithm, env=BITS, bits=24, box=algorithm == "sac")
    agent = make_agent(builder)
    collector = Collector(builder)
    steps = collector.experience(weights_of(agent))
    goal = steps.observation["desired_goal"]
    assert np.array_equal(goal, steps.next_observation["desired_goal"])
    # Only the 24 episodes' own goals come up again and again.
    own = np.unique(collector._rows.samples(collector._blocks)["leaf_1"][:, 0], axis=0)
    is_own = (goal[:, :, None] == own).all(3).any(2)
    assert is_own.mean() == pytest.approx(0.2, abs=0.05)
    assert np.isfinite(agent.update(steps, 0).weights).all()


@pytest.mark.parametrize(("hindsight", "least", "most"), [(None, 0.9, 1), (False, 0, 0.1)])
def test_only_hindsight_learns_to_flip_twelve_bits(hindsight, least, most):
    bindings = (
        f"DQN:\n hindsight = {hindsight}\n n_step_returns = 1\n gradient_steps = 64\n gamma = 0.9",
        "DQN:\n batch_size = 128\n priority_exponent = 0\n learning_rate = 0.002",
        "Policy.net_arch = [128]\nCollection.unroll_length = 32\nEnv.info_metrics = ['is_success']",
    )
    builder = make_builder("dqn", *bindings, env=BITS, bits=12, ends="silently")
    weights = weights_of(trained(builder, 40))
    policy = Exporter(builder.make_actor(), builder.config).policy(weights, greedy=True)
    successes = [episode.metrics["is_success"] for episode in played(builder, policy, 50)]
    assert least <= np.mean(successes) <= most


def launched(*bindings, env=BITS, **kwargs):
    config = load_config(
        Sources([], bindings, {"algorithm": "dqn", "env": env, "env_kwargs": kwargs})
    )
    return fit_to_report(config, check_envs(config))[0]


def test_it_is_on_for_goal_environments_alone():
    assert launched(crash=0.3).algorithm.hindsight == "future"
    assert launched(env="CartPole-v1").algorithm.hindsight is False
    assert launched("Policy.memory = 'gru'").algorithm.hindsight is False
    assert launched("DQN.hindsight = False", scale=2).collection.whole_episodes is False


@pytest.mark.parametrize(
    ("bindings", "options", "message"),
    [
        (
            [],
            {"scale": 2},
            r"gave the reward -2.0, and compute_reward\(\) gives -1 .*hindsight = False",
        ),
        (["DQN.hindsight = 'final'"], {"env": "CartPole-v1"}, "needs one agent's Dict observation"),
        (["DQN.hindsight = True", "Policy.memory = 'gru'"], {}, "does not work with Policy.memory"),
    ],
)
def test_what_cannot_be_relabelled_is_refused_before_launch(bindings, options, message):
    with pytest.raises(SettingsError, match=message):
        launched(*bindings, **options)
