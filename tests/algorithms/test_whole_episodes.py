"""Whole episodes with a replay, and with several agents."""

import numpy as np
import pytest

from distributed.algorithms.in_process import Collector
from distributed.policy.export.exporter import Exporter
from tests.support.in_process import make_builder, played, trained, weights_of

WHOLE = "Collection.whole_episodes = True"
ROLES = {"env": "tests.support.games:Roles"}
EXPLORING = "PPO.ent_coef = 0.2\nPolicy.activation_fn = 'relu'"
SEEN = []


def upside_down(episode):
    SEEN.append(episode)
    return -episode.reward


def returns_of(builder, calls):
    weights = weights_of(trained(builder, calls))
    policy = Exporter(builder.make_actor(), builder.config).policy(weights, greedy=True)
    return {episode.reward for episode in played(builder, policy, 12)}


@pytest.mark.parametrize(
    ("algorithm", "bindings", "env", "best"),
    [
        ("sac", ["SAC.temperature = 0.1"], {}, 10),
        ("dqn", ["Policy.memory = 'gru'"], {"env": "tests.support.q_learning:Recall"}, 1),
        ("dqn", [f"Collection.rewrite_rewards = '{__name__}:upside_down'"], {}, 0),
        ("ppo", ["Env.agent_id = True", "PPO.baseline = 'task_mean'", EXPLORING], ROLES, 3),
        ("dqn", ["Env.agent_id = True"], ROLES, 3),
    ],
)
def test_the_best_policy_is_learnt(algorithm, bindings, env, best):
    assert returns_of(make_builder(algorithm, WHOLE, *bindings, **env), 60) == {best}


@pytest.mark.parametrize("self_play", [False, True])
def test_each_trained_agent_gives_its_own_whole_episodes(self_play):
    rewrite = f"Collection.rewrite_rewards = '{__name__}:upside_down'"
    game = "tests.support.games:Nim"
    builder = make_builder("ppo", WHOLE, rewrite, f"SelfPlay.enabled = {self_play}", env=game)
    collector, weights = Collector(builder), builder.make_actor().flat_weights().numpy()
    for _ in range(3):
        SEEN.clear()
        unroll, games, *_ = collector.collected(weights, weights)
        assert unroll.terminated[-1, 0]
        assert unroll.terminated.sum() == len(SEEN) == len(unroll.tasks)
        assert {episode.agent for episode in SEEN} == set(builder.spec.agents)
        assert len(games) <= len(SEEN) <= len(games) * (1 if self_play else 2)
        np.testing.assert_array_equal(unroll.reward[:, 0], -np.hstack([x.reward for x in SEEN]))
