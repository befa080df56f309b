"""Self-play: who plays which seat, the pool, the ratings, and a solved game."""

import collections
import contextlib
import json

import numpy as np
import pytest

from distributed.algorithms.in_process import Collector
from distributed.collection.players import Match, load_opponent
from distributed.config import formats
from distributed.config.errors import SettingsError
from distributed.config.settings.shared import RANDOM
from distributed.coordination.messages import Snapshot
from distributed.envs.batches.batch import Game
from distributed.envs.opening import open_batches
from distributed.envs.spec.actions import checked_action, random_action
from distributed.envs.spec.spaces import spec_of
from distributed.experience.episodes import Record, seat_episode
from distributed.policy.export.exporter import Exporter
from distributed.reporting.records.counters import Counters
from distributed.roles.evaluator.tournament import Tournament, rated
from distributed.roles.learner.checks.env import check_envs, fit_to_report
from distributed.roles.learner.opponent_pool import OpponentPool, ratings_until
from distributed.storage.checkpoints import Checkpoint
from tests.support import games
from tests.support.in_process import make_agent, make_builder, played, weights_of

GAMES = "tests.support.games"
ENABLED = "SelfPlay.enabled = True"


def nim(algorithm="ppo", *bindings, **kwargs):
    return make_builder(algorithm, ENABLED, *bindings, env=f"{GAMES}:Nim", **kwargs)


def always_taking(stones, actor):
    """Returns weights that take so many stones wherever that is legal."""
    weights = np.zeros_like(actor.flat_weights())
    (bias,) = [part for part in actor.weight_layout.split(weights) if part.shape == (3,)]
    bias[stones - 1] = 50
    return weights


@pytest.mark.parametrize(
    "algorithm", ["ppo", *(pytest.param(name, marks=pytest.mark.slow) for name in ("dqn", "sac"))]
)
def test_it_finds_the_perfect_strategy_of_nim(algorithm):
    calls = 80
    builder = nim(
        algorithm,
        f"Run.total_timesteps = {calls * 128}",
        "PPO.ent_coef = 0.03" * (algorithm == "ppo"),
    )
    agent, collector, counters = make_agent(builder), Collector(builder), Counters()
    pool, weights = OpponentPool(builder.config, counters, None), weights_of(agent)
    for call in range(calls):
        member = pool.to_publish({"policy": weights})["policy/opponent"]
        experience = collector.experience(weights, member)
        weights, _ = agent.update(experience, call / calls)
        counters.trained, counters.version = 128 * (call + 1), call + 1

    policy = Exporter(builder.make_actor(), builder.config).policy(weights, greedy=True)
    piles = [pile for pile in range(1, games.Nim.MOST + 1) if pile % 4]
    masks = [np.arange(1, 4) <= pile for pile in piles]
    assert list(map(policy, piles, masks)) == [pile % 4 for pile in piles]

    # From 9 stones, the first seat wins against perfect play and the second cannot.
    perfect = load_opponent(f"{GAMES}:perfect_nim", builder.spec, greedy=True)
    first, second = played(nim(stones=9), Match(policy, perfect), 2)
    assert (first.reward, first.metrics["win_as_first"]) == (1, 1)
    assert (second.reward, second.metrics["loss_as_second"]) == (-1, 1)
    assert (first.metrics["return_first"], second.metrics["return_second"]) == (1, -1)


def test_one_random_seat_is_trained_against_the_stated_mix():
    shares = "SelfPlay:\n latest_share = 0.3\n random_share = 0.2"
    builder = nim("ppo", shares, "PPO.n_steps = 4096", stones=11)
    collector, actor = Collector(builder), builder.make_actor()
    collected = collector.collected(always_taking(1, actor), always_taking(3, actor))
    unroll = collected.unroll
    assert (unroll.choice == 0).all()  # No step of the pool or the random player is among them.

    piles, before, after = unroll.observation["observation"], unroll.before, unroll.after
    # A game's opening shows the opponent's move, and is as common for every opponent.
    is_opening = piles[before] == 11
    replies = collections.Counter((10 - piles[after][is_opening]).tolist())
    found = [replies[stones] / is_opening.sum() for stones in (1, 2, 3)]
    np.testing.assert_allclose(found, np.array([0.3, 0, 0.5]) + 0.2 / 3, atol=0.06)
    as_first = ["win_as_first" in episode.metrics for episode in collected.episodes]
    assert np.mean(as_first) == pytest.approx(0.5, abs=0.05)


def test_a_game_keeps_its_opponent_while_others_are_published():
    builder = nim(
        "ppo", "SelfPlay.latest_share = 0", "PPO:\n n_steps = 8\n batch_size = 8", stones=11
    )
    collector, actor = Collector(builder), builder.make_actor()
    replies, finished = collections.defaultdict(set), []
    for turn in range(60):
        unroll = collector.collected(
            always_taking(1, actor), always_taking(turn % 3 + 1, actor)
        ).unroll
        piles, before, after = unroll.observation["observation"], unroll.before, unroll.after
        for at in np.ndindex(unroll.reward.shape):
            if unroll.terminated[at]:
                finished.append(replies.pop(unroll.env[at], set()))
            elif piles[before[at]] > 3:
                replies[unroll.env[at]].add(piles[before[at]] - 1 - piles[after[at]])
    assert {len(each) for each in finished} == {1}
    assert set().union(*finished) == {1, 2, 3}


def test_the_games_of_a_lost_worker_are_dropped_and_the_others_go_on(tmp_path):
    builder = nim("ppo", "Env.workers = 2", stones=11, crash_file=str(tmp_path / "crash"))
    weights = always_taking(1, builder.make_actor())
    with contextlib.ExitStack() as stack:
        batches = [
            stack.enter_context(contextlib.closing(each))
            for each in open_batches(builder.config.env, 8)
        ]
        collector, restarts = Collector(builder, batches), 0
        (tmp_path / "crash").touch()
        for _ in range(500):
            unroll, _, lost, *_ = collector.collected(weights, weights)
            piles, before, after = unroll.observation["observation"], unroll.before, unroll.after
            assert (piles[before] - piles[after] == 2)[~unroll.terminated].all()
            if restarts:
                break
            restarts += lost
    assert restarts


def test_the_pool_keeps_the_newest_members_and_returns_from_a_checkpoint(tmp_path):
    config = nim("ppo", "SelfPlay:\n pool_size = 3\n snapshot_freq = 100").config
    counters = Counters()
    pool, met = OpponentPool(config, counters, None), set()
    for version in range(60):
        counters.trained, counters.version = 10 * version, version
        met.add(pool.to_publish({"policy": np.full(2, version, np.float32)})["policy/opponent"][0])
    assert met == {0, 10, 20, 30, 40, 50}

    saved = Checkpoint(tmp_path, {})
    pool.save(saved.prefix)
    members = OpponentPool(config, counters, saved).members
    assert [(name, *weights) for name, weights in members.items()] == [
        (f"step-{10 * version}", version, version) for version in (30, 40, 50)
    ]


def test_ratings_recover_known_strengths_and_never_move():
    def record(lead, games=10_000):
        return Record(games / (1 + 10 ** (-lead / 400)), games)

    rating, known = rated({RANDOM: record(300), "old": record(100)}, {})
    assert (rating, known) == (
        pytest.approx(300, abs=1),
        pytest.approx({RANDOM: 0, "old": 200}, abs=1),
    )
    rating, later = rated({RANDOM: record(700), "old": record(500), "new": record(-50)}, known)
    assert (rating, later["new"]) == pytest.approx((700, 750), abs=2)
    assert later["old"] == known["old"]
    assert 400 < rated({RANDOM: Record(10, 10)}, {})[0] == pytest.approx(Record(10, 10).lead)


def test_a_score_keeps_the_scale_when_the_whole_pool_is_new_and_no_rating_has_returned():
    builder = nim("ppo", "Evaluation.episodes = 6")
    actor = builder.make_actor()
    exporter = Exporter(builder.make_actor(), builder.config)
    tournament = Tournament(
        builder.config, exporter, lambda match, seeds: played(builder, match, len(seeds))
    )

    def ratings(generation, member, stones):
        pool = {member: always_taking(stones, actor)}
        snapshot = Snapshot(generation, 0, 0, False, always_taking(1, actor), pool)
        policy = exporter.policy(snapshot.weights, greedy=True)
        found = tournament.results(snapshot, policy, range(6), None).ratings
        tournament.remember(snapshot, found)
        return found

    first, second = ratings("a", "step-0", 2), ratings("a", "step-9", 3)
    assert second.keys() == {RANDOM, "step-0", "step-9"}
    assert second["step-0"] == first["step-0"]
    # A restarted learner may give an earlier name to other weights.
    assert ratings("b", "step-9", 1).keys() == {RANDOM, "step-9"}


def test_a_resume_forgets_the_ratings_of_members_newer_than_its_checkpoint(tmp_path):
    path, kept = tmp_path / "ratings.json", {RANDOM: 0, "step-90": 1, "opponent x:step-999": 2}
    assert ratings_until(path, 90) == {}
    path.write_text(json.dumps(formats.RATINGS.stamped({"opponents": kept | {"step-100": 3}})))
    assert ratings_until(path, 90) == kept


@pytest.mark.parametrize(
    ("seat", "absent", "outcome"), [(0, [], "loss"), (0, [2], "win"), (2, [2], ""), (0, [1, 2], "")]
)
def test_a_seat_that_took_no_part_neither_wins_nor_loses(seat, absent, outcome):
    game = Game(0, [-1.0, -2.0, 0.0], 3, {}, None, absent)
    metrics = seat_episode(game, "abc", seat).metrics
    assert "".join(name for name in ("win", "draw", "loss") if metrics.get(name)) == outcome


@pytest.mark.parametrize(
    ("returns", "outcomes"),
    [
        ([1, 1, -1, -1], ["win", "win", "loss", "loss"]),
        ([0, 0, 0, 0], ["draw"] * 4),
        ([3, 2, 1, 1], ["win", "loss", "loss", "loss"]),
    ],
)
def test_every_member_of_a_winning_team_wins(returns, outcomes):
    game = Game(0, returns, 3, {})
    for seat, outcome in enumerate(outcomes):
        assert seat_episode(game, "abcd", seat).metrics[outcome] == 1


def test_an_export_is_an_opponent_only_for_its_own_spaces(tmp_path):
    builder = nim()
    weights = always_taking(2, builder.make_actor())
    seen = {"observation": np.array([9]), "action_mask": np.ones((1, 3), bool)}
    Exporter(builder.make_actor(), builder.config).export(tmp_path / "policy", weights, {}, seen)
    for path in (tmp_path, tmp_path / "policy", tmp_path / "policy/policy.onnx"):
        assert load_opponent(str(path), builder.spec, greedy=True).act(seen) == [2]
    other = make_builder("ppo", env=f"{GAMES}:Roles").spec
    with pytest.raises(SettingsError, match="does not fit: the observation space"):
        load_opponent(str(tmp_path), other, greedy=True)


def test_an_opponents_composite_action_is_checked_against_its_space_and_mask():
    env = games.Roles(composite=True)
    field, mask = spec_of(env.seen, env.done).action, np.array([True, False, True])
    assert checked_action(field, {"name": 2, "volume": [0.5]}, mask).tolist() == [2, 0.5]
    for action, fault in [
        ({"name": 1, "volume": [0]}, "forbids"),
        ({"name": 0.5, "volume": [0]}, "outside"),
        ({"name": 0, "volume": [np.nan]}, "outside"),
        ({"name": 0}, "shape"),
        (None, "shape"),
    ]:
        with pytest.raises(ValueError, match=fault):
            checked_action(field, action, mask)
    random = np.random.default_rng(0)
    assert {random_action(field, mask, random)[0] for _ in range(30)} == {0, 2}


@pytest.mark.parametrize(
    ("env", "binding", "opponent"),
    [
        (f"{GAMES}:Nim", "", RANDOM),
        (f"{GAMES}:Nim", "Env.workers = 1", RANDOM),
        (f"{GAMES}:Nim", "Evaluation.env_kwargs = {'stones': 9}", RANDOM),
        ("pettingzoo.classic.tictactoe_v3:env", "", RANDOM),
        (f"{GAMES}:Shares", "", RANDOM),
        (f"{GAMES}:Nim", "SelfPlay.detect_constant_sum = False", None),
        (f"{GAMES}:Roles", "", None),
        (f"{GAMES}:Rewarded", "", None),
        (f"{GAMES}:ParallelCrowd", "", None),
    ],
)
def test_only_a_constant_sum_game_gets_an_opponent_unasked(load, env, binding, opponent):
    config = load(binding, env=env)
    fitted, _ = fit_to_report(config, check_envs(config))
    assert fitted.self_play.opponent == opponent
    assert not fitted.self_play.enabled
