"""Several agents: their transitions, what they learn together, and what is refused."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distributed.algorithms.fitting import fit
from distributed.algorithms.in_process import Collector
from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.shared import Env
from distributed.envs.batches.factory import open_local
from distributed.envs.batches.multiplexer import InOrder
from distributed.envs.spec.fields import GLOBAL_STATE
from distributed.policy.export.exporter import Exporter
from distributed.roles.learner.checks.env import check_envs
from tests.support import games
from tests.support.in_process import make_agent, make_builder, played, trained, weights_of
from tests.support.plain_loop import PlainLoop, TransitionLog
from tests.support.unrolls import RandomOrder, scripted_unroller

GAMES = "tests.support.games"
MEMORY = "Policy:\n memory = 'gru'\n memory_size = 24\n memory_inputs = ['action', 'reward']"
# No action is best for a seat or a cue alone, so a policy that settles early stays wrong.
EXPLORING = "PPO.ent_coef = 0.2\nPolicy.activation_fn = 'relu'"


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    kind=st.sampled_from(["ParallelCrowd", "TurnCrowd"]),
    agents=st.integers(1, 4),
    churn=st.sampled_from([0, 0.2, 0.6]),
    limit=st.sampled_from([None, 1, 5]),
    sizes=st.lists(st.integers(1, 2), min_size=1, max_size=3),
    length=st.integers(1, 9),
    order=st.none() | st.integers(0, 99),
)
def test_each_agents_transitions_equal_a_plain_loops(
    kind, agents, churn, limit, sizes, length, order
):
    kwargs = {"agents": agents, "churn": churn}
    env = Env(id=f"{GAMES}:{kind}", kwargs=kwargs, max_episode_steps=limit)
    batches = [open_local(env, size) for size in sizes]
    multiplexer = InOrder(batches) if order is None else RandomOrder(batches, order)
    unroller = scripted_unroller(multiplexer, length)
    unroller.reset(range(sum(sizes)), np.random.default_rng(0))

    log, episodes = TransitionLog(), []
    for _ in range(8):
        unroll, ended, *_ = unroller.unroll(lambda _: None)
        assert unroll.reward.shape == (length, sum(sizes))
        episodes += ended
        log.add(unroll)

    count = 8 * length * sum(sizes) + 30
    loops = [PlainLoop(getattr(games, kind)(**kwargs), s, limit, count) for s in range(sum(sizes))]
    log.assert_starts_like(loops, agents)
    for episode in episodes:
        returns = [episode.metrics[f"return_agent {seat}"] for seat in range(agents)]
        assert episode.reward == sum(returns)
        assert any((episode.length, *returns) in loop.games for loop in loops)


@pytest.mark.parametrize(
    ("algorithm", "bindings", "kwargs", "calls"),
    [
        ("ppo", [EXPLORING, "Env.global_state = 'state'"], {}, 60),
        pytest.param(
            "ppo",
            [EXPLORING, MEMORY, "PPO.sequence_length = 8", "Env.global_state = 'observations'"],
            {"delay": 1, "composite": True},
            160,
            marks=pytest.mark.slow,
        ),
        ("dqn", [], {}, 40),
        pytest.param("sac", [], {}, 40, marks=pytest.mark.slow),
        pytest.param("sac", [], {"continuous": True}, 120, marks=pytest.mark.slow),
        pytest.param("dqn", [MEMORY], {"delay": 1}, 120, marks=pytest.mark.slow),
    ],
)
def test_agents_that_know_their_seat_learn_their_own_roles(algorithm, bindings, kwargs, calls):
    builder = make_builder(
        algorithm, "Env.agent_id = True", *bindings, env=f"{GAMES}:Roles", **kwargs
    )
    policy = Exporter(builder.make_actor(), builder.config).policy(
        weights_of(trained(builder, calls)), greedy=True
    )
    assert {episode.reward for episode in played(builder, policy, 12)} == {3}

    # The export takes one agent's own observation, and no state.
    policy.reset()
    assert games.Roles(**kwargs).done.contains(policy(1, agent="b"))
    with pytest.raises(SettingsError, match="agent= one of"):
        policy(1)


@pytest.mark.parametrize("source", ["state", "observations"])
def test_the_critic_alone_sees_the_global_state(source):
    builder = make_builder("ppo", f"Env.global_state = '{source}'", env=f"{GAMES}:TurnCrowd")
    agent = make_agent(builder)
    seen = Collector(builder).experience(weights_of(agent)).observation
    for own, state in zip(seen["observation"], seen[GLOBAL_STATE], strict=True):
        part = state.reshape(3, 4)[int(own[1])] if source == "observations" else state
        assert part.tolist() == (np.float32(own).tolist() if len(part) == 4 else [own[2], 3])

    zeros = seen | {GLOBAL_STATE: np.zeros_like(seen[GLOBAL_STATE])}
    (policy, _, value, _), (same, _, other, _) = map(agent.actor_critic.evaluate, (seen, zeros))
    np.testing.assert_array_equal(policy.entropy(), same.entropy())
    assert not np.allclose(value, other)


@pytest.mark.parametrize(("cut_at", "limit"), [(19, None), (None, 19)])
def test_agents_that_are_cut_together_keep_their_own_view_and_one_state(cut_at, limit):
    settings = {"max_episode_steps": limit, "global_state": "observations"}
    batch = open_local(Env(id=f"{GAMES}:OneBuffer", kwargs={"cut_at": cut_at}, **settings), 1)
    seen = batch.reset([0])
    for _ in range(19):
        batch.send(seen["action_mask"].argmax(1))
        step = batch.receive()
    assert len(step.endings) == 3
    for ending in step.endings:
        assert ending.last_observation["observation"][1:3].tolist() == [ending.env, 19]
        state = ending.last_observation[GLOBAL_STATE].reshape(3, 4)
        assert state[:, 1:3].tolist() == [[0, 19], [1, 19], [2, 19]]


def test_a_reward_alone_does_not_make_an_agent_take_part():
    batch = open_local(Env(id=f"{GAMES}:Rewarded"), 1)
    batch.reset([0])
    batch.send(np.zeros(3))
    (game,) = batch.receive().games
    assert (game.returns, game.absent) == ([-1, -5, 0], [2])


@pytest.mark.parametrize(
    ("env", "flags", "bindings", "message"),
    [
        ("Faulty", {"fault": "no agents"}, [], "possible_agents"),
        ("Faulty", {"fault": "stranger"}, [], "'z' is not in `possible_agents`"),
        ("Faulty", {"fault": "unseen"}, [], "'b' has not terminated, but has no observation"),
        ("Faulty", {"fault": "old api"}, [], "terminations, truncations"),
        ("Faulty", {"fault": "nan"}, [], "the reward nan"),
        ("Faulty", {"fault": None}, ["Env.global_state = 'state'"], r"needs a state\(\)"),
        ("Roles", {}, ["Run.algorithm = 'dqn'", "Env.global_state = 'state'"], "ppo or sac"),
        ("ParallelCrowd", {"agents": 1}, ["SelfPlay.enabled = True"], "with several agents"),
        (None, {}, ["SelfPlay.enabled = True"], "--self_play needs a PettingZoo"),
        (None, {}, ["SelfPlay.opponent = 'random'"], "--opponent needs a PettingZoo"),
        (None, {}, ["Env.agent_id = True"], "Env.agent_id needs a PettingZoo"),
        ("Nim", {}, ["SelfPlay.opponent = 'no/such/run'"], "There is no opponent"),
        ("Nim", {}, [f"SelfPlay.opponent = '{GAMES}:greedy_nim'"], "returned 4: .* outside"),
        ("Nim", {}, [f"SelfPlay.opponent = '{GAMES}:needs_no_arguments'"], "must take"),
        ("Nim", {}, [f"SelfPlay.opponent = '{games.__file__}'"], "is no Rollcast policy"),
    ],
)
def test_what_cannot_work_is_refused_before_launch(env, flags, bindings, message):
    shorthands = {"env": f"{GAMES}:{env}" if env else "CartPole-v1", "env_kwargs": flags}
    with pytest.raises(SettingsError, match=message):
        config = load_config(Sources([], bindings, shorthands))
        fit(config, check_envs(config).spec)
