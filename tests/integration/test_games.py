"""PettingZoo environments through the commands."""

import pytest

from distributed.storage.checkpoints import newest_checkpoint
from tests.support.commands import NO_VIDEO, read_json, read_table, read_video
from tests.support.pools import saved_pool, survive_a_killed_learner

GAMES = "tests.support.games"
NIM = (
    f"--env={GAMES}:Nim",
    "--self_play",
    "--n_steps=256",
    "--batch_size=64",
    "--learning_rate=0.003",
)


def test_self_play_survives_a_killed_learner_with_its_pool_and_ratings(desk):
    # At NIM's high rate, one update in a few hundred forgets the game.
    flags = [flag for flag in NIM if not flag.startswith("--learning_rate")]
    flags += [f"--opponent={GAMES}:perfect_nim", "--collectors=1", "--total_timesteps=1e8"]
    flags += ["--eval_freq=2048", "--eval_episodes=5", "--save_freq=2048"]
    flags += [
        "--gin_bindings=SelfPlay.snapshot_freq = 8192",
        "--gin_bindings=SelfPlay.pool_size = 1000",
    ]
    flags += ["--gin_bindings=Run.keep_checkpoints = 1000"]

    survive_a_killed_learner(desk, flags, least_ratings=4)

    ratings = read_json(desk.run / "ratings.json")
    assert ratings["elo"] == desk.summary()["eval_return"]
    scores = [row for row in read_table(desk.run / "metrics.csv") if row.get("eval/elo")]
    assert scores[-1].keys() >= {"eval/win_vs_pool", "eval/loss_vs_opponent", "eval/win_as_second"}
    assert float(scores[-1]["eval/win_vs_random"]) > 0.5
    best = read_json(desk.run / "best_model/policy.json")["eval_return"]
    assert best == desk.summary()["best_eval_return"] > 0
    assert ratings["elo"] > 0

    video = desk.folder / "match.mp4"
    stones = "--env_kwargs={'stones': 1}"
    report = desk.play(f"--opponent={desk.run}/policy", "--episodes=2", f"--video={video}", stones)
    assert sorted(report["returns"]) == [-1, 1]
    assert report["elo"] == 0
    assert len(read_video(video)[1]) == 4  # Each game's start, and its end.


@pytest.mark.slow
def test_self_play_stops_at_a_rating(desk):
    flags = ["--total_timesteps=1e7", "--eval_freq=2048", "--eval_episodes=20", NO_VIDEO]
    desk.train(*NIM, *flags, "--gin_bindings=Evaluation.stop_at_return = 50")
    assert desk.summary()["env_steps"] < 1e6  # No return in Nim is above 1.
    assert read_json(desk.run / "best_model/policy.json")["eval_return"] >= 50


@pytest.mark.slow
def test_deterministic_self_play_with_workers_repeats(desk):
    flags = [*NIM, "--deterministic", "--total_timesteps=2048", "--eval_freq=0", NO_VIDEO]
    flags += ["--gin_bindings=Env.workers = 2", "--policy_kwargs={'memory': 'gru'}", "--force"]
    pools = []
    for _ in range(2):
        desk.train(*flags)
        pools.append(saved_pool(newest_checkpoint(desk.run / "checkpoints")))
    assert pools[0] == pools[1]


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "dqn", "sac"])
def test_pettingzoos_own_game_trains_in_workers_and_reports_each_agent(desk, algorithm):
    flags = ["--env=pettingzoo.classic.tictactoe_v3:env", f"--algorithm={algorithm}", NO_VIDEO]
    flags += ["--total_timesteps=6144", "--batch_size=32", "--envs_per_collector=2"]
    desk.train(*flags, "--gin_bindings=Env.workers = 2")
    trained = read_table(desk.run / "metrics.csv")
    (last, *_) = (row for row in reversed(trained) if "train/return" in row)
    assert last["train/return_player_1"] == -last["train/return_player_2"]
    assert last["train/return"] == 0
    assert "win" in desk.play()["gauges"]


def test_a_constant_sum_game_is_scored_against_a_random_player_without_self_play(desk):
    flags = [flag for flag in NIM if flag != "--self_play"]
    flags += ["--collectors=1", "--eval_freq=1024", "--eval_episodes=40", NO_VIDEO]
    assert "constant sum" in desk.train(*flags, "--total_timesteps=6144")
    summary = desk.summary()
    assert summary["train_return"] == 0
    assert desk.play()["elo"] == pytest.approx(summary["best_eval_return"])
    assert summary["best_eval_return"] > 100
