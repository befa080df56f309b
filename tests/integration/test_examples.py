"""Runs examples/ briefly. test_simulators.py has the one in C."""

import shutil

import pytest

from tests.support.commands import NO_VIDEO, ROOT, read_table

EXAMPLES = ROOT / "examples"


def test_a_custom_env_and_network_learn_and_their_export_runs_alone(desk):
    output = desk.python(EXAMPLES / "custom_env.py", "--root_dir=run", "--steps=20480")
    assert output.endswith("With the goal above, its action is 2.\n")
    assert read_table(desk.run / "metrics.csv")[-1]["eval/arrived"] >= 0.8
    observation = '{"position": [0.5, 0], "goal": [-0.5, 0]}'
    output = desk.python(EXAMPLES / "onnx_inference.py", "run/policy/policy.onnx", observation)
    assert output == "Trained on custom_env:Homing for 20,480 steps.\nAction: 1\n"
    output = desk.python(EXAMPLES / "onnx_inference.py", "run/policy/sampling.onnx", observation)
    assert output[-2] in "0123"


def test_a_third_algorithm_learns(desk):
    shutil.copytree(EXAMPLES / "a2c", desk.folder, dirs_exist_ok=True)
    desk.train("--gin_files=cartpole_a2c.gin", "--total_timesteps=76800", NO_VIDEO)
    assert desk.summary()["updates"] >= 300
    assert desk.summary()["best_eval_return"] > 60  # Random play scores about 22.
    assert "A2C.gamma = 0.98" in (desk.run / "config.gin").read_text()
    assert desk.play()["gauges"]["return"]["mean"] == desk.summary()["best_eval_return"]


@pytest.mark.slow
def test_an_off_policy_algorithm_learns_pendulum(desk):
    shutil.copytree(EXAMPLES / "td3", desk.folder, dirs_exist_ok=True)
    desk.train("--gin_files=pendulum_td3.gin", "--eval_freq=0", "--eval_episodes=20", NO_VIDEO)
    assert desk.summary()["eval_return"] > -300  # Random play scores about -1,200.
    assert desk.summary()["updates"] == pytest.approx(7040 - 1024, abs=32)


def test_a_variant_of_ppo_takes_its_preset_and_logs_its_own_terms(desk):
    shutil.copytree(EXAMPLES / "ppo_variant", desk.folder, dirs_exist_ok=True)
    flags = "--gin_files=pendulum_ppo.gin", "--algorithm=smooth_ppo:SmoothPPO"
    desk.train(*flags, "--total_timesteps=8192", "--eval_freq=0", "--eval_episodes=1", NO_VIDEO)
    row = next(row for row in read_table(desk.run / "metrics.csv") if "loss/extra_bounds" in row)
    assert row["extra/clipped_share"] == pytest.approx(0.1, abs=0.04)  # The preset's spread is 0.6.


def test_a_set_of_jobs_is_scheduled_through_a_curriculum_and_scored_by_a_metric(desk):
    shutil.copytree(EXAMPLES / "scheduling", desk.folder, dirs_exist_ok=True)
    flags = ["--gin_files=scheduling.gin", "--total_timesteps=8192", NO_VIDEO]
    flags += ["--gin_bindings=Evaluation.metric = 'episode_length'"]
    # So short a run is far from the example's own bars. It passes the first of these, and no more.
    flags += ["--gin_bindings=Curriculum.promote_at = [-200, 0, 0]"]
    output = desk.train(*flags)
    assert "the curriculum is on level 2" in output
    assert (desk.run / "train_fitness.txt").read_text() == "24.0\n"
    assert "The run ended on level" in desk.summary()["findings"][0]
    lines = desk.python("against_atcs.py", "run").splitlines()
    policy, rule = (float(line.rpartition(" ")[2]) for line in lines)
    assert rule < 2 * policy < 4 * rule  # Random play has several times the rule's tardiness.
