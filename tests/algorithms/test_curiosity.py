"""The novelty bonus finds a reward that chance does not, and only training sees it."""

import numpy as np
import pytest

from distributed.algorithms.in_process import Collector
from distributed.config.errors import SettingsError
from distributed.experience.rewards import FirstVisits
from distributed.policy.export.exporter import Exporter
from tests.support.in_process import make_agent, make_builder, played, trained, weights_of

LOCK = "tests.support.hard_envs:Lock"
CURIOUS = "Curiosity.coef = 1"
SETTINGS = {
    "ppo": "PPO.ent_coef = 0.01\nPPO.learning_rate = 0.002",
    "dqn": "DQN:\n priority_exponent = 0\n gamma = 0.9\n n_step_returns = 1\n"
    " exploration_final_eps = 0.1\nCollection.unroll_length = 16",
}


@pytest.mark.parametrize(
    ("algorithm", "coef", "image"),
    [("ppo", 0, False), ("ppo", 1, False), ("ppo", 1, True), ("dqn", 0, False), ("dqn", 1, False)],
)
def test_only_a_curious_agent_opens_the_lock(algorithm, coef, image):
    bindings = SETTINGS[algorithm], f"Curiosity.coef = {coef}"
    builder = make_builder(algorithm, *bindings, env=LOCK, keys=10, image=image)
    exporter = Exporter(builder.make_actor(), builder.config)

    def opens(seed):
        policy = exporter.policy(weights_of(trained(builder, 200, seed=seed)), greedy=True)
        return played(builder, policy, 1)[0].reward

    # About one curious agent in eight fails, and which one depends on the CPU's rounding.
    assert any(map(opens, range(3))) == bool(coef)


def test_novelty_that_never_runs_out_does_not_keep_a_policy_from_its_goal():
    builder = make_builder("ppo", CURIOUS, "PPO.gamma = 0.99", env="tests.support.hard_envs:Exit")
    agent, collector = make_agent(builder), Collector(builder)
    weights = weights_of(agent)
    for _ in range(60):
        weights, _ = agent.update(collector.experience(weights), 0)
    episodes = collector.collected(weights).episodes
    assert np.mean([episode.reward for episode in episodes]) > 0.8
    assert agent.update(collector.experience(weights), 1).metrics["curiosity/bonus"] == 0


@pytest.mark.parametrize("bindings", [[], ["Collection.whole_episodes = True"]])
def test_an_observation_pays_once_in_an_episode_across_unrolls(bindings):
    builder = make_builder("ppo", "Collection.unroll_length = 5", *bindings, env=LOCK)
    collector, weights = Collector(builder), weights_of(make_agent(builder))
    visits, furthest = FirstVisits(builder.spec.observation), {}
    for _ in range(8):
        unroll = collector.collected(weights).unroll
        is_new = visits.of(unroll)
        for t, column in np.ndindex(is_new.shape):
            env = column if unroll.env is None else unroll.env[t, column]
            place = unroll.observation["observation"][unroll.after[t, column]]
            assert is_new[t, column] == (place > furthest.get(env, 0))
            furthest[env] = 0 if unroll.ended[t, column] else max(place, furthest.get(env, 0))


@pytest.mark.parametrize(
    ("algorithm", "binding"),
    [
        ("ppo", "Collection.whole_episodes = True\nPolicy.memory = 'gru'"),
        ("sac", ""),
        ("dqn", "Policy.memory = 'gru'"),
    ],
)
def test_the_bonus_fades_has_its_own_metric_and_is_no_part_of_the_policy(algorithm, binding):
    action = "box" if algorithm == "sac" else "discrete"
    plain = make_builder(algorithm, binding, action=action)
    builder = make_builder(
        algorithm, binding, CURIOUS, "Curiosity.learning_rate = 0.003", action=action
    )
    agent, collector = make_agent(builder), Collector(builder)
    weights = weights_of(agent)
    assert weights.shape == weights_of(make_agent(plain)).shape
    bonuses = []
    for _ in range(12):
        weights, metrics = agent.update(collector.experience(weights), 0)
        bonuses.append(metrics["curiosity/bonus"])
    assert 0 < bonuses[-1] < bonuses[0] / 2
    assert all(episode.reward <= 10 for episode in collector.collected(weights).episodes)


def test_a_resume_keeps_what_is_familiar_and_may_add_or_drop_curiosity(tmp_path):
    plain, curious = make_builder("ppo"), make_builder("ppo", CURIOUS)
    agent = trained(curious, 3)
    agent.save(f"{tmp_path}/curious")
    experience = Collector(curious).experience(weights_of(agent))
    resumed = make_agent(curious, seed=1)
    resumed.restore(f"{tmp_path}/curious", everything=True)
    assert resumed.update(experience, 0).metrics == agent.update(experience, 0).metrics

    without = make_agent(plain)
    without.restore(f"{tmp_path}/curious", everything=True)
    without.save(f"{tmp_path}/plain")
    resumed.restore(f"{tmp_path}/plain", everything=True)
    assert np.array_equal(weights_of(resumed), weights_of(without))


def test_what_could_not_learn_the_bonus_is_refused():
    with pytest.raises(SettingsError, match="no critic to learn"):
        make_builder("ppo", CURIOUS, "Collection.whole_episodes = True\nPPO.baseline = 'task_mean'")
    with pytest.raises(SettingsError, match=r"no Curiosity\.coef"):
        make_builder("sac", CURIOUS, "SAC.n_atoms = 51", action="box")
