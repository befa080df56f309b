"""Whole runs on two logical devices."""

import pytest

from tests.support.commands import NO_VIDEO

RUNS = {
    "PPO": ["--n_steps=256", "--batch_size=64", "--total_timesteps=10240"],
    "SAC": ["--batch_size=32", "--total_timesteps=2000"],
}


@pytest.mark.parametrize("algorithm", RUNS)
@pytest.mark.slow
def test_a_run_on_two_devices_learns(desk, algorithm):
    desk.train(
        f"--algorithm=tests.support.mirrored:Mirrored{algorithm}",
        "--env=tests.support.known_answers:Cue",
        "--env_kwargs={'action': 'box'}",
        "--policy_kwargs={'net_arch': [32]}",
        "--learning_rate=0.005",
        "--gamma=0",
        "--eval_freq=0",
        *RUNS[algorithm],
        NO_VIDEO,
    )
    assert "2 replica(s) under MirroredStrategy" in (desk.run / "logs/learner.log").read_text()
    assert desk.markers() == ["finished"]
    assert desk.summary()["eval_return"] > 9.3  # The middle of the bounds earns 8.3.
