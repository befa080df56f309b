"""Several agents: their transitions, what they learn together, and what is refused."""

import collections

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
from tests.support.unrolls import RandomOrder, scripted_unroller

GAMES = "tests.support.games"
MEMORY = "Policy:\n memory = 'gru'\n memory_size = 24\n memory_inputs = ['action', 'reward']"
# No action is best for a seat or a cue alone, so a policy that settles early stays wrong.
EXPLORING = "PPO.ent_coef = 0.2\nPolicy.activation_fn = 'relu'"


def last_legal(info):
    return int(np.flatnonzero(info["action_mask"])[-1])


class PlainLoop:
    """The loops of PettingZoo's manual, which note each agent's transitions and each game."""

    def __init__(self, env, seed, limit, count):
        self.transitions, self.games = collections.defaultdict(list), []
        for game in range(count):
            self.open, self.returns = {}, dict.fromkeys(env.possible_agents, 0.0)
            play = self.in_turns if isinstance(env, games.TurnCrowd) else self.in_parallel
            length = play(env, None if game else seed, limit)
            self.games.append((length, *self.returns.values()))

    def tell(self, agent, seen, reward, terminated, truncated, info):
        self.returns[agent] += reward
        if agent in self.open:
            after = None if terminated else tuple(seen)
            self.transitions[agent].append((*self.open.pop(agent), reward, after))
        if not (terminated or truncated):
            self.open[agent] = tuple(seen), last_legal(info)

    def in_parallel(self, env, seed, limit):
        seen, infos = env.reset(seed=seed)
        for agent in env.agents:
            self.tell(agent, seen[agent], 0, False, False, infos[agent])
        while env.agents and env.tick != limit:
            seen, rewards, ended, cut, infos = env.step({a: self.open[a][1] for a in env.agents})
            for a in seen:
                self.tell(a, seen[a], rewards[a], ended[a], cut[a] or env.tick == limit, infos[a])
        return env.tick

    def in_turns(self, env, seed, limit):
        env.reset(seed=seed)
        for agent in env.agent_iter():
            self.tell(agent, *env.last())
            env.step(self.open[agent][1] if agent in self.open else None)
            if env.tick == limit:
                env.truncations = dict.fromkeys(env.agents, True)
        return env.tick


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

    found, episodes, steps_in = collections.defaultdict(list), [], collections.Counter()
    for _ in range(8):
        unroll, ended, *_ = unroller.unroll(lambda _: None)
        assert unroll.reward.shape == (length, sum(sizes))
        episodes += ended
        table, before, after = unroll.observation["observation"], unroll.before, unroll.after
        for column, t in np.ndindex(unroll.reward.T.shape):
            at, slot = (t, column), unroll.env[t, column]
            following = None if unroll.terminated[at] else tuple(table[after[at]])
            step = tuple(table[before[at]]), unroll.choice[at][0], unroll.reward[at], following
            found[slot].append(step)
            # The scripted policy's state counts the steps of the agent's own episode.
            assert unroll.extras["state"][at][0] * ~unroll.extras["first"][at] == steps_in[slot]
            is_over = unroll.terminated[at] or (unroll.truncated[at] and not unroll.cut[at])
            steps_in[slot] = 0 if is_over else steps_in[slot] + 1

    count = 8 * length * sum(sizes) + 30
    loops = [PlainLoop(getattr(games, kind)(**kwargs), s, limit, count) for s in range(sum(sizes))]
    for slot, steps in found.items():
        assert steps == loops[slot // agents].transitions[f"agent {slot % agents}"][: len(steps)]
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
        ("Faulty", {"fault": "observations"}, [], r"of 'c' is Discrete\(5\).*pad_observations_v0"),
        ("Faulty", {"fault": "actions"}, [], r"of 'b' is Discrete\(5\).*pad_action_space_v0"),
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
