"""A policy for each side: the groups, their settings, transitions and pools, and the refusals."""

import collections
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distributed.algorithms.fitting import by_policy, fit
from distributed.collection.buffered import BufferedUnroller
from distributed.collection.closing import AfterSteps
from distributed.collection.players import Lineup
from distributed.collection.seated import Side
from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.shared import Env
from distributed.coordination.messages import Snapshot
from distributed.envs.batches.factory import open_local
from distributed.envs.batches.multiplexer import InOrder
from distributed.envs.spec.seats import SeatView
from distributed.experience.episodes import Meeting
from distributed.reporting.records.counters import Counters, Timers
from distributed.reporting.records.monitor import Episode
from distributed.roles.evaluator.tournament import Tournament
from distributed.roles.learner.checks.env import check_envs, fit_to_report
from distributed.roles.learner.opponent_pool import OpponentPool
from distributed.storage.changes import Change, in_force, read_changes, release, write_changes
from distributed.storage.checkpoints import Checkpoint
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


def test_a_policy_with_memory_is_planned_as_if_it_were_alone():
    def planned(*bindings):
        config, _ = fitted("DQN.block_length = 16", *bindings, algorithm="dqn")
        return [each.algorithm for each in config.by_policy().values()]

    (plain, _), (_, recurrent) = planned(), planned("Policy.memory = 'gru'")
    assert plain.gradient_steps != recurrent.gradient_steps
    assert planned("dancer/Policy.memory = 'gru'") == [plain, recurrent]
    assert planned("Policy.memory = 'gru'", "singer/Policy.memory = None") == [plain, recurrent]


def test_a_resume_that_sets_a_value_for_all_overrules_the_stored_scopes(tmp_path):
    stored = tmp_path / "config.gin"
    stored.write_text(fitted("dancer/Policy.memory = 'gru'", algorithm="dqn")[0].to_gin())
    config = load_config(Sources(shorthands={"learning_rate": 1e-5}).over(stored))
    assert [x.algorithm.learning_rate for x in config.by_policy().values()] == [1e-5, 1e-5]
    assert config.of_policy("dancer").policy.memory == "gru"


def test_a_resume_for_one_policy_leaves_a_live_change_to_the_others(tmp_path):
    path = tmp_path / "changes.json"
    write_changes(path, [Change(0, "PPO.ent_coef", "0.5"), Change(1, "c/PPO.ent_coef", "0.7")])
    release(path, ["a/PPO.ent_coef"], 2, ["a", "b", "c"])
    assert in_force(read_changes(path)) == {"b/PPO.ent_coef": "0.5", "c/PPO.ent_coef": "0.7"}


def test_a_side_that_cannot_win_is_rated_by_how_it_does_in_the_opponents_place():
    def lineup(skill):
        return Lineup.of({"hunter": [0], "prey": [1]}, {"hunter": skill, "prey": skill})

    def play(game, seeds):
        return [Episode(game.players["prey"] - 10 - seed, 1, {"loss": 1}) for seed in seeds]

    config, exporter = fitted()[0], SimpleNamespace(random_player=lambda: lineup(0))
    tournament = Tournament(config, exporter, play, "prey")
    snapshot = Snapshot("1", 0, 0, False, np.zeros(1), {})
    worse, same, better = (
        tournament.results(snapshot, lineup(skill), range(10), None).means["elo"]
        for skill in (-1, 0, 1)
    )
    assert (worse, same, better) == pytest.approx((-529, 0, 529), abs=1)


def test_agents_that_are_alike_share_a_policy_unless_they_are_grouped():
    assert fitted(env="Nim")[0].agents.trained == ["policy"]
    assert fitted(BY_SEAT, env="Nim")[0].agents.trained == ["one", "two"]


def test_only_opposed_sides_are_scored_apart():
    assert fitted(BY_SEAT, env="Nim")[0].self_play.is_competitive
    assert not fitted()[0].self_play.is_competitive


def test_each_side_meets_most_the_past_selves_that_it_loses_to_also_after_a_resume(tmp_path):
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
    saved = Checkpoint(tmp_path, {})
    pool.save(saved.prefix)
    pool, met = OpponentPool(config, counters, saved), collections.Counter()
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
        ("Duet", ["Evaluation.metric = 'return_dancer_0'"], "'return_dancer_0'"),
        ("Nim", [BY_SEAT, "Evaluation.metric = 'return_one'"], "'return_one'"),
        ("Nim", [BY_SEAT, "Curriculum.levels = [{'stones': 3}]"], "cannot judge a level"),
        ("CartPole-v1", [BY_SEAT], "PettingZoo"),
    ],
)
def test_what_cannot_work_is_refused_before_launch(env, bindings, message):
    with pytest.raises(SettingsError, match=message):
        fitted(*bindings, env=env)


def test_a_side_whose_actions_the_algorithm_cannot_take_is_named():
    with pytest.raises(SettingsError, match="For the policy dancer"):
        fitted(algorithm="dqn", env_kwargs={"continuous": True})
