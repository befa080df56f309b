"""DQN through the same commands as PPO and SAC."""

import re

import pytest

from tests.support.commands import NO_VIDEO, read_table

WARM_UP = 512
SMALL = (
    "--algorithm=dqn",
    "--batch_size=32",
    "--eval_episodes=2",
    "--eval_freq=0",
    NO_VIDEO,
    f"--gin_bindings=DQN.learning_starts = {WARM_UP}",
    "--gin_bindings=DQN.pool_size = 1024",
    "--gin_bindings=DQN.priority_exponent = 0.6",
)


def assert_resumes_from_its_replay(desk, slack):
    stopped = desk.summary()["env_steps"]
    desk.train("--resume", f"--total_timesteps={stopped + 2048}")
    log = (desk.run / "logs/learner.log").read_text()
    assert stopped - slack <= int(re.search(r"Restored (\d+) transitions", log)[1]) <= stopped
    assert "damaged" not in log
    summary = desk.summary()
    assert summary["updates"] == pytest.approx((summary["env_steps"] - WARM_UP) / 2, rel=0.1)


def test_a_ladder_of_collectors_on_shards_keeps_the_ratio_and_saves_its_priorities(desk):
    flags = ["--env=CartPole-v1", "--collectors=2", "--gin_bindings=DQN.exploration = 'ladder'"]
    # An unroll is more blocks than Reverb takes at once without warnings.
    flags += ["--envs_per_collector=4", "--gin_bindings=DQN.block_length = 4"]
    flags += ["--replay_shards=2", "--weights_relays=1"]
    desk.train(*SMALL, *flags, "--total_timesteps=4096")
    summary = desk.summary()
    assert summary["updates"] == pytest.approx((summary["env_steps"] - WARM_UP) / 2, rel=0.05)
    # An unroll's report may come after its blocks were trained on, and be all of the last row.
    assert set().union(*read_table(desk.run / "metrics.csv")) >= {"loss/q", "dqn/q", "dqn/td_error"}
    assert list((desk.run / "checkpoints/replay").glob("*.priorities"))
    assert "alarmingly" not in (desk.run / "logs/collector-0.log").read_text()
    assert "one of 2 shard(s)" in (desk.run / "logs/replay_server-1.log").read_text()
    assert "serving on a private socket" in (desk.run / "logs/weights_relay-0.log").read_text()


def test_it_resumes_with_its_replay_its_schedules_and_its_finished_checkpoint(desk):
    bindings = "learning_rate_schedule = 'linear'", "exploration_fraction = 1"
    flags = [f"--gin_bindings=DQN.{binding}" for binding in bindings]
    flags += ["--learning_rate=0.001", "--gin_bindings=Run.keep_checkpoints = 1"]
    desk.train(*SMALL, *flags, "--env=CartPole-v1", "--total_timesteps=1024")
    (finished,) = desk.run.glob("checkpoints/step-*")
    stopped = desk.summary()["env_steps"]
    assert_resumes_from_its_replay(desk, slack=0)
    assert (finished / "checkpoint.json").exists()
    rows = read_table(desk.run / "metrics.csv")
    added = [row for row in rows if row["env_steps"] > stopped and "dqn/epsilon" in row]
    assert max(row["dqn/epsilon"] for row in added) == pytest.approx(0.01)
    assert 0.0003 < max(row["dqn/learning_rate"] for row in added) <= 0.0005


@pytest.mark.slow
def test_r2d2_learns_from_workers_masks_and_images_and_resumes(desk):
    flags = [
        "--env=tests.support.episodic_envs:Recall",
        "--env_kwargs={'mask': True, 'image': True}",
        "--policy_kwargs={'memory': 'gru', 'memory_size': 16, 'cnn': 'light', 'features_dim': 16}",
        "--learning_rate=0.003",
        "--envs_per_collector=2",
        "--eval_episodes=20",
        "--gin_bindings=Env.workers = 2",
        "--gin_bindings=DQN.block_length = 8",
    ]
    desk.train(*SMALL, *flags, "--total_timesteps=2048")
    assert_resumes_from_its_replay(desk, slack=16)
    assert desk.summary()["eval_return"] == 1
