"""Runs examples/ briefly, as it is and as it was released. test_simulators.py has the one in C."""

import runpy
import shutil

import pytest

from tests.support.commands import NO_VIDEO, ROOT, each_version_of, read_json, read_table


@each_version_of("custom_env.py", "onnx_inference.py")
def test_a_custom_env_and_network_learn_and_their_export_runs_alone(desk, examples):
    output = desk.python(examples / "custom_env.py", "--root_dir=run", "--steps=20480")
    assert output.endswith("With the goal above, its action is 2.\n")
    assert read_table(desk.run / "metrics.csv")[-1]["eval/arrived"] >= 0.8
    observation = '{"position": [0.5, 0], "goal": [-0.5, 0]}'
    output = desk.python(examples / "onnx_inference.py", "run/policy/policy.onnx", observation)
    assert output == "Trained on custom_env:Homing for 20,480 steps.\nAction: 1\n"


@each_version_of("a2c/a2c.py", "a2c/cartpole_a2c.gin")
def test_a_third_algorithm_learns(desk, examples):
    shutil.copytree(examples / "a2c", desk.folder, dirs_exist_ok=True)
    desk.train("--gin_files=cartpole_a2c.gin", "--total_timesteps=76800", NO_VIDEO)
    assert desk.summary()["updates"] >= 300
    assert desk.summary()["best_eval_return"] > 60  # Random play scores about 22.
    assert "A2C.gamma = 0.98" in (desk.run / "config.gin").read_text()
    assert desk.play()["gauges"]["return"]["mean"] == desk.summary()["best_eval_return"]


@pytest.mark.slow
def test_an_off_policy_algorithm_learns_pendulum(desk):
    shutil.copytree(ROOT / "examples/td3", desk.folder, dirs_exist_ok=True)
    desk.train("--gin_files=pendulum_td3.gin", "--eval_freq=0", "--eval_episodes=20", NO_VIDEO)
    assert desk.summary()["eval_return"] > -300  # Random play scores about -1,200.
    assert desk.summary()["updates"] == pytest.approx(7040 - 1024, abs=32)


@pytest.mark.slow
@each_version_of("optuna_sweep.py")
def test_the_sweep_runs_trials_side_by_side(desk, examples):
    pytest.importorskip("optuna")
    output = desk.python(examples / "optuna_sweep.py", "--trials=2", "--steps=10240")
    runs = sorted((desk.folder / "results/sweep").iterdir())
    scores = [read_json(run / "summary.json")["eval_return"] for run in runs]
    assert len(scores) == 2
    assert f"which scores {max(scores):g} " in output


@each_version_of("optuna_sweep.py")
@pytest.mark.slow
def test_the_sweep_prunes_a_trial_when_its_pruner_says_so(tmp_path, examples):
    optuna = pytest.importorskip("optuna")
    objective = runpy.run_path(str(examples / "optuna_sweep.py"))["objective"]
    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.ThresholdPruner(501))
    study.optimize(lambda trial: objective(trial, tmp_path, 102_400), n_trials=1)
    (trial,) = study.trials
    assert trial.state == optuna.trial.TrialState.PRUNED
    assert trial.intermediate_values
    assert (tmp_path / "trial-0/pruned").exists()
