"""Runs that end before their budget, well or badly."""

import os
import re
import subprocess

import pytest

import distributed
from benchmarks.memory import measure
from tests.support.commands import NO_VIDEO, ROLLCAST, read_json, read_table, read_video
from tests.support.mlflow_server import mlflow_server

ENDLESS = ("--total_timesteps=1e9", "--n_steps=64", "--batch_size=64", "--n_epochs=1")
# A slow environment leaves the cores to the evaluator.
SLEEPY = ("--env=tests.support.known_answers:Sleepy", "--collectors=1", "--eval_episodes=2")


def test_a_threshold_on_a_separate_env_that_cannot_render_stops_the_run(desk):
    output = desk.train(
        *ENDLESS,
        *SLEEPY,
        "--eval_freq=64",
        "--gin_bindings=Evaluation.env_id = 'tests.support.known_answers:Constant'",
        "--gin_bindings=Evaluation.env_kwargs = {'length': 25}",
        "--gin_bindings=Evaluation.stop_at_return = 25",
    )
    assert desk.markers() == ["finished"]
    assert (desk.summary()["train_return"], desk.summary()["eval_return"]) == (10, 25)
    assert all(returns == [25, 25] for returns in desk.scores().values())
    assert output.count("No videos are recorded") == 1
    assert not list(desk.run.glob("videos/*"))
    assert desk.play()["returns"] == [25, 25]
    assert desk.play(SLEEPY[0], "--episodes=1")["returns"] == [10]
    assert "cannot render" in desk.rollcast("play", "--root_dir=run", "--video=a.mp4", status=2)
    assert [path.name for path in desk.folder.iterdir()] == ["run"]


def test_a_video_ends_when_its_time_is_spent(desk):
    flags = ["--env=tests.support.known_answers:Cue", "--total_timesteps=64", "--eval_freq=0"]
    desk.train(*ENDLESS, *flags, "--gin_bindings=Evaluation.video_budget_s = 1e-9")
    (video,) = (desk.run / "videos").iterdir()
    assert len(read_video(video)[1]) == 1


def test_patience_stops_a_run_with_endless_episodes_and_a_tracker_that_is_down(desk):
    with mlflow_server(desk.folder, started=False) as server:
        output = desk.train(
            *ENDLESS,
            *SLEEPY,
            NO_VIDEO,
            "--env_kwargs={'length': 1e18}",
            "--eval_freq=64",
            "--gin_bindings=Evaluation.episode_cap = 12",
            "--gin_bindings=Evaluation.patience = 2",
            "--gin_bindings=Evaluation.env_kwargs = {'delay_s': 0.08}",
            f"--mlflow_uri={server.uri}",
        )
    assert output.count("Cannot report to MLflow") == 1
    summary, scores = desk.summary(), desk.scores()
    assert (summary["state"], summary["train_return"]) == ("finished", None)
    assert len(scores) >= 3
    assert all(returns == [12, 12] for returns in scores.values())
    assert read_json(desk.run / "best_model/policy.json")["env_steps"] == max(scores)
    # The evaluator is slower than the learner here, which did not wait for it.
    assert summary["gauges"]["skipped_snapshots"] > 0
    assert read_table(desk.run / "monitor.csv") == []


def test_a_callback_that_raises_stops_the_run_and_keeps_the_policy(desk):
    hook = "--gin_bindings=Hooks.callbacks = ['tests.support.user_code:raise_on_update']"
    flags = [*ENDLESS, *SLEEPY, "--eval_freq=0", NO_VIDEO, "--gin_bindings=Run.log_freq = 64"]
    output = desk.train(*flags, hook, status=1)
    assert "The callback raise_on_update raised KeyError('no such dashboard') at " in output
    assert "Traceback" not in output
    assert desk.summary()["updates"] > 0
    assert distributed.load_policy(desk.run)([1.0]) in range(-1, 3)
    assert not (desk.run / "train_fitness.txt").exists()


@pytest.mark.parametrize(
    ("flags", "causes"),
    [
        (["--env=tests.support.user_code:Spoilt"], ["reward", "nan"]),
        (
            [
                "--env=tests.support.faulty_envs:Faulty",
                "--env_kwargs={'fault': 'raise', 'at': 50}",
                "--gin_bindings=Env.workers = 1",
                "--gin_bindings=Env.max_restarts = 1",
            ],
            ["keeps failing", "faulty_envs.py", "runtimeerror: the gearbox fell out"],
        ),
    ],
    ids=["nan_reward", "repeated_failure"],
)
def test_a_broken_env_fails_the_run_with_its_cause(desk, flags, causes):
    output = desk.train(*ENDLESS, *flags, "--collectors=1", "--eval_freq=0", status=1)
    assert (desk.markers(), desk.summary()["state"]) == (["failed"], "failed")
    for text in (output.rpartition("\nError: ")[2], (desk.run / "failed").read_text()):
        assert all(cause in text.lower() for cause in causes), text
    assert list(desk.run.glob("checkpoints/step-*/checkpoint.json"))
    assert not (desk.run / "policy").exists()


def test_an_export_that_would_disagree_fails_an_endless_run_after_one_update(desk):
    encoder = "--gin_bindings=Policy.encoder = 'tests.support.user_code:batch_dependent_encoder'"
    flags = ["--env=Pendulum-v1", "--collectors=1", "--eval_freq=0"]
    output = desk.train(*ENDLESS, *flags, encoder, status=1)
    assert "disagrees with the live policy at batch 1" in output
    assert desk.summary()["updates"] == 1
    assert desk.markers() == ["failed"]
    assert list(desk.run.glob("checkpoints/step-*/checkpoint.json"))
    assert not (desk.run / "policy").exists()


def test_a_score_that_would_fail_fails_an_endless_run_after_one_update(desk):
    flags = ["--env=tests.support.faulty_envs:Faulty", "--collectors=1", "--eval_freq=0"]
    broken = "--gin_bindings=Evaluation.env_kwargs = {'fault': 'raise', 'at': 20}"
    assert "the gearbox fell out" in desk.train(*ENDLESS, *flags, broken, status=1)
    assert (desk.markers(), desk.summary()["updates"]) == (["failed"], 1)


def test_a_closed_pipe_is_no_fault(desk):
    def without_a_reader(*arguments):
        reading, writing = os.pipe()
        os.close(reading)
        with open(writing, "wb") as pipe:
            command = [*ROLLCAST, *arguments, "--root_dir=run"]
            return subprocess.run(command, cwd=desk.folder, stdout=pipe, stderr=pipe).returncode

    flags = ["--env=CartPole-v1", "--total_timesteps=64", "--eval_freq=0", NO_VIDEO]
    assert without_a_reader("train", *ENDLESS, *flags) == 0
    assert without_a_reader("play") == without_a_reader("status") == 0
    assert read_json(desk.run / "play.json")["episodes"] == 10


@pytest.mark.slow
def test_a_run_takes_about_the_memory_that_its_check_reckons():
    bindings = (
        "PPO.n_steps = 512; PPO.batch_size = 64; PPO.n_epochs = 1; Run.total_timesteps = 1536"
    )
    assert 1 / 1.5 < measure({"shape": [30_000]}, bindings)["ratio"] < 1.5


def test_a_run_that_is_told_no_shape_gets_one_and_keeps_it(desk):
    flags = ["--env=CartPole-v1", "--n_steps=256", "--eval_freq=0", "--eval_episodes=1", NO_VIDEO]
    output = desk.train(*flags, "--total_timesteps=512")
    assert "rehearsed" not in (desk.run / "logs" / "learner.log").read_text()  # It was too short.
    stored = (desk.run / "config.gin").read_text()
    collectors, envs = map(int, re.findall(r"Collection\.\w*collectors? = (\d+)", stored))
    assert collectors * envs == 16
    assert f"{collectors} collector(s) with {envs} environment(s)" in output
    assert len(list(desk.run.glob("logs/collector-*"))) == collectors
    output = desk.train("--resume", "--total_timesteps=768")
    assert f"{collectors} collector(s) with {envs} environment(s)" in output
    assert "are chosen" not in output
