"""SAC through the same commands as PPO."""

import re
import signal
import statistics

import pytest

import distributed
from tests.support.commands import NO_VIDEO, ROLLCAST, read_json, read_table, wait_until

WARM_UP = 512
SMALL = (
    "--algorithm=sac",
    "--env=Pendulum-v1",
    "--policy_kwargs={'net_arch': [16]}",
    "--batch_size=32",
    "--eval_episodes=2",
    f"--gin_bindings=SAC.learning_starts = {WARM_UP}",
    "--gin_bindings=SAC.buffer_size = 100_000",
    "--gin_bindings=SAC.pool_size = 1024",
)


def test_a_saved_replay_outlives_sigterm_and_the_run_then_has_all_that_ppo_has(desk):
    flags = [*SMALL, "--root_dir=run", "--total_timesteps=1e9", "--eval_freq=0"]
    flags += ["--gin_bindings=Evaluation.video_frames = 9"]
    with desk.started(*ROLLCAST, "train", *flags) as train:
        wait_until(lambda: desk.summary().get("env_steps", 0) > 1000 or train.poll(), "updates")
        train.terminate()
        desk.finish(train, 128 + signal.SIGTERM)
    stopped = desk.summary()
    assert (stopped["state"], desk.markers()) == ("interrupted", [])

    desk.train("--resume", f"--total_timesteps={stopped['env_steps'] + 2000}", "--eval_freq=1500")
    restored = re.search(r"Restored (\d+) transitions", (desk.run / "logs/learner.log").read_text())
    assert int(restored[1]) == stopped["env_steps"]
    summary = desk.summary()
    assert summary["updates"] == pytest.approx(summary["env_steps"] - WARM_UP, rel=0.05)
    assert desk.missing_files() == []
    assert set().union(*read_table(desk.run / "metrics.csv")) >= {"loss/critic", "loss/actor"}
    best = read_json(desk.run / "best_model/policy.json")
    assert desk.play()["gauges"]["return"]["mean"] == best["eval_return"]
    assert statistics.fmean(desk.scores()[best["env_steps"]]) == pytest.approx(best["eval_return"])
    action = distributed.load_policy(desk.run, "final", greedy=False)([1, 0, 0])
    assert action.shape == (1,)
    assert abs(action[0]) <= 2


@pytest.mark.slow
def test_several_collectors_keep_the_ratio_and_a_resume_refills_first(desk):
    flags = ["--collectors=3", "--eval_freq=0", "--gin_bindings=SAC.updates_per_step = 0.5"]
    flags.append("--gin_bindings=SAC.save_replay = False")
    desk.train(*SMALL, *flags, "--total_timesteps=3000", NO_VIDEO)
    first = desk.summary()
    assert first["updates"] == pytest.approx((first["env_steps"] - WARM_UP) / 2, rel=0.05)
    assert not (desk.run / "checkpoints/replay").exists()

    desk.train("--resume", "--total_timesteps=5500", "--gin_bindings=Run.log_freq = 1")
    steps, updates = (desk.summary()[name] - first[name] for name in ("env_steps", "updates"))
    assert updates == pytest.approx((steps - WARM_UP) / 2, rel=0.05)
    learnt_at = [row["env_steps"] for row in read_table(desk.run / "metrics.csv")]
    refill = min(at for at in learnt_at if at > first["env_steps"]) - first["env_steps"]
    assert refill >= WARM_UP - 3 * 64  # Each collector's last report may still be on its way.


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--gin_bindings=SAC.target_entropy_share = 0.2", "no effect with a Box action space"),
        ("--n_epochs=3", "n_epochs is a PPO-only setting"),
        ("--gin_bindings=SAC.buffer_size = 100", f"at least {WARM_UP}"),
        ("--gin_bindings=SAC.buffer_size = 1e14", "GB"),
        ("--tls_dir=nowhere", "ca.crt: No such file"),
    ],
)
def test_what_cannot_work_is_refused_before_launch(desk, flag, message):
    assert message in desk.train(*SMALL, flag, status=2)
    assert desk.contents() == {}


@pytest.mark.slow
def test_prioritised_replay_trains_and_resumes_from_its_saved_blocks(desk):
    flags = ["--gin_bindings=SAC.priority_exponent = 0.6", "--gin_bindings=SAC.save_replay = True"]
    desk.train(*SMALL, *flags, "--total_timesteps=1536", "--eval_freq=0", NO_VIDEO)
    desk.train("--resume", "--total_timesteps=2560", "--replay_shards=3")
    assert "Restored 1536 transitions" in (desk.run / "logs/learner.log").read_text()
    assert desk.summary()["updates"] == pytest.approx(2560 - WARM_UP, rel=0.05)


def test_memory_fields_for_critics_and_whole_episodes_work_together_and_resume(desk):
    bindings = (
        "Policy:\n memory = 'gru'\n memory_size = 8\n critic_fields = ['secret']",
        "SAC:\n block_length = 4\n temperature = 0.1\n learning_rate = 0.005",
        "Collection.whole_episodes = True",
    )
    flags = [f"--gin_bindings={each}" for each in bindings]
    env = "--env=tests.support.known_answers:Privileged"
    desk.train(*SMALL, env, *flags, "--total_timesteps=1000", "--eval_freq=0", NO_VIDEO)
    desk.train("--resume", "--total_timesteps=1500")
    assert 1500 <= desk.summary()["env_steps"] < 1700
    policy = distributed.load_policy(desk.run, "final", greedy=True)
    assert [policy.reset() or policy({"cue": cue}) for cue in (0, 1)] == [0, 1]
    assert desk.play()["episodes"] == 2
