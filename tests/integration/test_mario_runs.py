import pytest

from tests.support.commands import NO_VIDEO, read_json, read_table, read_video, shows_movement

pytest.importorskip("gym_super_mario_bros")

SHORT = (
    "--n_envs=2",
    "--n_steps=128",
    "--batch_size=64",
    "--n_epochs=1",
    "--max_episode_steps=40",
    "--eval_episodes=1",
    "--gin_bindings=Evaluation.greedy = False",
)


def test_the_fast_back_end_leaves_every_file_and_a_moving_video(desk):
    pytest.importorskip("stable_retro")
    flags = ["--total_timesteps=256", "--env_kwargs={'backend': 'retro'}"]
    desk.train("--gin_files=mario_stages_ppo.gin", *SHORT, *flags)
    assert desk.missing_files() == []
    assert read_table(desk.run / "monitor.csv")[0].keys() >= {"flag", "distance"}
    metrics = read_table(desk.run / "metrics.csv")[-1]
    assert metrics["train/distance"] > 40
    assert metrics["eval/flag"] == 0
    (video,) = (desk.run / "videos").iterdir()
    _, frames = read_video(video)
    assert frames[0].shape == (224, 240, 3)
    assert shows_movement(frames)
    assert desk.play()["returns"] == pytest.approx(desk.scores()[256], abs=1e-6)


@pytest.mark.slow
def test_the_reference_back_end_trains(desk):
    flags = ["--total_timesteps=128", "--env_kwargs={'backend': 'nes_py'}", "--eval_freq=0"]
    desk.train("--gin_files=mario_ppo.gin", *SHORT, *flags, NO_VIDEO)
    assert (desk.markers(), desk.summary()["updates"]) == (["finished"], 1)
    assert read_json(desk.run / "run.json")["env"]["kwargs"]["backend"] == "nes_py"
    assert read_table(desk.run / "monitor.csv")[0]["distance"] >= 40
