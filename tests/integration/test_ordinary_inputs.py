"""Environments and gin files as people write them, through whole runs."""

import numpy as np
import onnx
import pytest

import distributed
from tests.support.commands import NO_VIDEO, read_table, read_video
from tests.support.ordinary_envs import OddKeys

OWN = "tests.support.ordinary_envs"
SHORT = ("--n_steps=64", "--total_timesteps=256", "--collectors=1", "--envs_per_collector=2")
SHORT += ("--eval_freq=0", "--eval_episodes=2")


def test_any_text_is_a_key_and_the_mask_may_be_one(desk):
    desk.train(*SHORT, f"--env={OWN}:OddKeys", NO_VIDEO)
    inputs = {each.name for each in onnx.load(desk.run / "policy/policy.onnx").graph.input}
    renamed = {"action", "_noise", ""}
    assert inputs == {*OddKeys.KEYS, "action_mask"} - renamed | {
        f"observation/{n}" for n in renamed
    }
    policy, (observation, _) = distributed.load_policy(desk.run), OddKeys().reset(seed=0)
    for answer in range(3):
        assert policy(observation | {"action_mask": np.arange(3) == answer}) == answer


@pytest.mark.parametrize("workers", [0, 1])
def test_an_environment_that_behaves_like_a_script_among_unrelated_files(desk, workers):
    for name in ("tree", "yaml", "pandas", "cloudpickle"):
        (desk.folder / f"{name}.py").write_text(
            "raise SystemExit('an unrelated file was imported')"
        )
    kwargs = "--env_kwargs={'walls': {(0, 1): {2, 3}}, 'far': 1e999}"
    flags = [f"--env={OWN}:script_like", kwargs, f"--gin_bindings=Env.workers = {workers}"]
    desk.train(*SHORT, *flags, "--seed=5")
    assert {row["l"] for row in read_table(desk.run / "monitor.csv")} == {7}
    desk.play("--video=played.mp4", "--episodes=1")
    assert (desk.folder / "played.mp4").exists()
    assert list((desk.folder / "assets").iterdir()) == []


def test_an_environment_that_allows_one_instance_per_process_trains_and_is_filmed(desk):
    output = desk.train(*SHORT, f"--env={OWN}:Emulator")
    assert "only one emulator per process), so each gets a worker" in output
    assert "Traceback" not in output
    (video,) = (desk.run / "videos").iterdir()
    assert len(read_video(video)[1]) == 10


@pytest.mark.slow
def test_scopes_constants_and_hooks_with_their_bindings_from_a_script(desk):
    (desk.folder / "tree.py").write_text("raise SystemExit('an unrelated file was imported')")
    (desk.folder / "own.gin").write_text("""
from tests.support import ordinary_envs
import gin.tf.external_configurables
Policy.activation_fn = @tf.nn.leaky_relu
Env.id = @train/scoped_quiz
Evaluation.env_id = @eval/scoped_quiz
Env.kwargs = {'extra': @bonus/questions()}
Env.workers = 1
scoped_quiz.pace = %Pace.SLOW
train/questions.count = 4
eval/questions.count = 7
unused/questions.count = 9
Hooks.fitness_fn = @weighted()
weighted.weight = 10
Evaluation.video = False
""")
    # The launcher imports the gin file's modules itself, so the folder is only its second choice.
    (desk.folder / "script.py").write_text("""
import sys
sys.path.append(sys.path.pop(0))
import distributed
print(distributed.train("run", "own.gin", total_timesteps=128, n_steps=64, collectors=1,
                        eval_freq=0, quiet=True).fitness)
""")
    output = desk.python("script.py")
    assert (desk.summary()["train_return"], desk.summary()["eval_return"]) == (10, 14)
    assert "140.0" in output.splitlines()
    assert output.count("had no effect") == 1
    assert "The binding unused/questions.count had no effect" in output
    operative = (desk.run / "operative.gin").read_text()
    assert f"train/{OWN}.questions.count = 4\n" in operative
    assert f"{OWN}.weighted.weight = 10\n" in operative
    assert f"train/{OWN}.scoped_quiz.never_read = None\n" in operative


def test_cleanrls_wrappers_around_shared_state_give_true_scores_and_a_raw_export(desk):
    flags = ["--env=tests.support.hazardous_envs:cleanrl", "--env_kwargs={'shared': True}"]
    flags += ["--total_timesteps=2048", "--learning_rate=0.01", "--gin_bindings=PPO.gamma = 0"]
    desk.train(*SHORT, *flags, NO_VIDEO)
    assert desk.summary()["eval_return"] == 50
    assert {row["r"] for row in read_table(desk.run / "monitor.csv")} == {0, 50}
    assert "Env.workers = 2\n" in (desk.run / "config.gin").read_text()
    policy = distributed.load_policy(desk.run)
    assert [policy(np.float32([100 + k])) for k in range(2)] == [0, 1]


def test_an_environment_may_run_tensorflow(desk):
    desk.train(*SHORT, "--env=tests.support.tensorflow_env:make", "--eval_freq=128", NO_VIDEO)
    assert desk.summary()["eval_return"] == 20
    assert "Error" not in (desk.run / "logs/evaluator.log").read_text()


def test_a_fault_in_the_evaluation_environment_is_blamed_on_nothing_else(desk):
    output = desk.train(
        "--env=tests.support.faulty_envs:BrokenOnceRunning",
        "--gin_bindings=Evaluation.env_kwargs = {'marker': 'run/summary.json'}",
        "--eval_freq=0",
        status=1,
    )
    assert output.count("ValueError: The test track is closed.") == 1
    assert "Error: In the evaluation environment: " in output
    assert "collector-" not in output
