"""A policy for each side: the groups, their settings, transitions and pools, and the refusals."""

import collections

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distributed.algorithms.fitting import by_policy, fit
from distributed.collection.buffered import BufferedUnroller
from distributed.collection.closing import AfterSteps
from distributed.collection.seated import Side
from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.shared import Env
from distributed.envs.batches.factory import open_local
from distributed.envs.batches.multiplexer import InOrder
from distributed.envs.spec.seats import SeatView
from distributed.experience.episodes import Meeting
from distributed.reporting.records.counters import Counters, Timers
from distributed.roles.learner.checks.env import check_envs, fit_to_report
from distributed.roles.learner.opponent_pool import OpponentPool
from tests.support import games
from tests.support.plain_loop import PlainLoop, TransitionLog
from tests.support.unrolls import RandomOrder, scripted_policy

GAMES = "tests.support.games"
BY_SEAT = "Agents.policies = {'one': ['first'], 'two': ['second']}"


def fitted(*bindings, env="Duet", **flags):
    env_id = f"{GAMES}:{env}" if hasattr(games, env) else env
    config = load_config(Sources([], bindings, {"env": env_id, **flags}))
    return fit_to_report(config, check_envs(config))


def scripted_sides(spec, seats, length, envs):
    return {
        name: Side(
            scripted_policy(SeatView.of(spec, own[0]).spec, AfterSteps(length, envs)), spec, own
        )
        for name, own in seats.items()
    }


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    kind=st.sampled_from(["MixedParallelCrowd", "MixedTurnCrowd", "ParallelCrowd", "TurnCrowd"]),
    agents=st.integers(2, 5),
    policies=st.sampled_from([2, 4]),
    churn=st.sampled_from([0.2, 0.6]),
    limit=st.sampled_from([None, 1, 5]),
    sizes=st.lists(st.integers(1, 2), min_size=1, max_size=3),
    length=st.integers(1, 9),
    order=st.none() | st.integers(0, 99),
)
def test_each_policys_transitions_equal_a_plain_loops(
    kind, agents, policies, churn, limit, sizes, length, order
):
    kwargs, envs = {"agents": agents, "churn": churn}, sum(sizes)
    env = Env(id=f"{GAMES}:{kind}", kwargs=kwargs, max_episode_steps=limit)
    batches = [open_local(env, size) for size in sizes]
    multiplexer = InOrder(batches) if order is None else RandomOrder(batches, order)
    seats = {f"p{first}": range(first, agents, policies) for first in range(min(policies, agents))}
    sides = scripted_sides(batches[0].spec, seats, length, envs)
    unroller = BufferedUnroller(multiplexer, sides, Timers())
    unroller.reset(range(envs), np.random.default_rng(0))

    logs, episodes, unrolls = collections.defaultdict(TransitionLog), [], 16
    for _ in range(unrolls):
        collected = unroller.unroll(lambda _: None)
        assert collected.unroll.reward.shape == (length, envs)
        logs[collected.policy].add(collected.unroll)
        episodes += collected.episodes

    count = unrolls * length * envs + 30
    loops = [PlainLoop(getattr(games, kind)(**kwargs), seed, limit, count) for seed in range(envs)]
    for name, log in logs.items():
        assert {stream % agents for stream in log.by_stream} <= set(seats[name])
        log.assert_starts_like(loops, agents)
    alone = {name: own[0] for name, own in seats.items() if len(own) == 1}
    for episode in episodes:
        found = {
            seat: episode.metrics[key]
            for name, seat in alone.items()
            if (key := f"return_{name}") in episode.metrics
        }
        assert any(
            game_length == episode.length and all(returns[seat] == x for seat, x in found.items())
            for loop in loops
            for game_length, *returns in loop.games
        )


def test_a_side_that_acts_rarely_holds_up_nobody():
    batch = open_local(Env(id=f"{GAMES}:Duet", kwargs={"singer_in": 10, "continuous": False}), 4)
    sides = scripted_sides(batch.spec, {"singer": [0], "dancer": [1, 2]}, 4, 4)
    # The script takes the last choice, which the dancers count from 5.
    act = sides["dancer"].policy._act_for(0)
    sides["dancer"].policy._act_for = lambda _: (
        lambda *inputs: (step := act(*inputs))._replace(action=step.action + 5)
    )
    unroller = BufferedUnroller(InOrder([batch]), sides, Timers())
    unroller.reset(range(4), np.random.default_rng(0))
    counts = collections.Counter(unroller.unroll(lambda _: None).policy for _ in range(210))
    assert counts["singer"] == pytest.approx(10, abs=3)


def test_each_kind_gets_a_policy_that_takes_the_settings_in_its_scope():
    bindings = "PPO.gamma = 0.5", "singer/PPO.gamma = 0.25", "dancer/Policy.net_arch = [7]"
    config, spec = fitted(*bindings, env_kwargs={"continuous": True})
    assert config.agents.policies == {"singer": ("singer",), "dancer": ("dancer_0", "dancer_1")}
    (singer, notes), (dancer, steps) = by_policy(config, spec).values()
    assert (singer.algorithm.gamma, dancer.algorithm.gamma) == (0.25, 0.5)
    assert dancer.policy.layers("pi") == (7,) != singer.policy.layers("pi")
    assert (notes.action.has_choices, steps.action.has_choices) == (True, False)

    stored = load_config(Sources([], [config.to_gin()], {}))
    assert fit(stored, open_local(stored.env, 1).spec)[0].by_policy() == config.by_policy()


def test_agents_that_are_alike_share_a_policy_unless_they_are_grouped():
    assert fitted(env="Nim")[0].agents.trained == ["policy"]
    assert fitted(BY_SEAT, env="Nim")[0].agents.trained == ["one", "two"]


def test_only_opposed_sides_are_scored_apart():
    assert fitted(BY_SEAT, env="Nim")[0].self_play.is_competitive
    assert not fitted()[0].self_play.is_competitive


def test_each_side_meets_most_the_past_selves_that_it_loses_to():
    config, _ = fitted(BY_SEAT, "SelfPlay.snapshot_freq = 100", env="Nim", self_play=True)
    counters = Counters()
    pool = OpponentPool(config, counters, None)

    def published():
        steps = counters.trained
        return pool.to_publish({"one": np.full(2, steps), "two": np.full(3, -steps)})

    for counters.trained in (0, 100, 200):
        published()
    hardest = {"one": 0, "two": 100}
    pool.record(
        Meeting(trained, met, member, -1.0 if member == hardest[met] else 1.0)
        for trained, met in (("one", "two"), ("two", "one"))
        for member in (0, 100, 200)
    )
    met = collections.Counter()
    for counters.version in range(200):
        vectors = published()
        met.update((name, *vectors[f"{name}/opponent"].tolist()) for name in hardest)
    assert len(met) == 6
    assert min(met["one", 0, 0], met["two", -100, -100, -100]) > 120


@pytest.mark.parametrize(
    ("env", "bindings", "message"),
    [
        ("Duet", ["Agents.policies = {'a': ['singer'], 'b': ['dancer_0']}"], "'dancer_1' none"),
        ("Duet", ["Agents.policies = {'a': ['*'], 'b': ['dancer_*']}"], "'dancer_0' 'a' and 'b'"),
        ("Duet", ["Agents.policies = {'all': ['*']}"], "their spaces differ"),
        ("Duet", ["Agents.policies = {'a': ['signer'], 'b': ['d*']}"], "there are none.*singer"),
        ("Duet", ["Agents.policies = {'a/b': ['*']}"], "also a gin scope"),
        ("Duet", ["Agents.fixed = {'singer': 'random', 'dancer': 'random'}"], "nothing to train"),
        ("Duet", ["Agents.fixed = {'dancers': 'random'}"], "'dancers'.*singer, dancer"),
        ("Duet", ["Agents.fixed = {'singer': 'no/such/run'}"], "for the policy singer"),
        ("Duet", [f"Agents.fixed = {{'singer': '{GAMES}:greedy_nim'}}"], "returned 4"),
        ("Duet", ["signer/PPO.gamma = 0.5"], "scope names the policy 'signer'"),
        ("Duet", ["singer/Env.workers = 2"], "Env.workers"),
        ("Duet", ["Run.deterministic = True"], "several policies"),
        ("Nim", ["first/PPO.gamma = 0.5"], "has one policy"),
        ("Nim", [BY_SEAT, "Agents.fixed = {'one': 'random'}", "SelfPlay.enabled = True"], "Only"),
        ("CartPole-v1", [BY_SEAT], "PettingZoo"),
    ],
)
def test_what_cannot_work_is_refused_before_launch(env, bindings, message):
    with pytest.raises(SettingsError, match=message):
        fitted(*bindings, env=env)


def test_a_side_whose_actions_the_algorithm_cannot_take_is_named():
    with pytest.raises(SettingsError, match="For the policy dancer"):
        fitted(algorithm="dqn", env_kwargs={"continuous": True})
