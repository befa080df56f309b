"""Whole sweeps. test_notebook.py runs one from Python."""

import csv
import json
import os
import signal

import psutil
import pytest

import distributed
from distributed.api.sweeps.samplers import OptunaSearch
from tests.support.commands import NO_VIDEO, ROLLCAST, read_json, wait_until

TINY = (
    "--env=tests.support.faulty_envs:Faulty",
    "--env_kwargs={'length': 5, 'at': 40}",
    "--policy_kwargs={'net_arch': [8]}",
    "--n_steps=64",
    "--batch_size=64",
    "--total_timesteps=512",
    "--n_envs=1",
    "--eval_freq=0",
    "--eval_episodes=1",
    "--max_restarts=0",
    NO_VIDEO,
)


def rows_of(desk):
    with (desk.run / "trials.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def states_of(desk):
    return [row["state"] for row in rows_of(desk)] if (desk.run / "trials.csv").exists() else []


def test_a_killed_sweep_goes_on_repeats_no_finished_run_and_records_a_failure(desk):
    search = json.dumps({"env_kwargs.fault": [None, "raise"], "env_kwargs.once": [""]})
    command = [*ROLLCAST, "sweep", "--root_dir=run", *TINY, f"--search={search}", "--jobs=1"]
    command.append("--gin_bindings=Evaluation.env_kwargs = {'fault': None}")
    with desk.started(*command) as process:
        second = desk.run / "trial-001/seed-0/run.json"
        wait_until(lambda: process.poll() is not None or second.exists(), "the second trial")
        assert process.poll() is None, process.stdout.read()
        children = psutil.Process(process.pid).children()
        assert sum("fork_server" in " ".join(child.cmdline()) for child in children) == 2
        process.kill()
    first = desk.run / "trial-000/seed-0"
    written_at = os.stat(first / "logs/learner.log").st_mtime_ns

    output = desk.rollcast("sweep", "--root_dir=run", "--resume", "--max_restarts=0")
    assert "The best is trial 0" in output
    assert os.stat(first / "logs/learner.log").st_mtime_ns == written_at
    finished, failed = rows_of(desk)
    assert float(finished["fitness"]) == read_json(first / "summary.json")["eval_return"]
    assert (failed["state"], failed["env_kwargs.fault"]) == ("failed", "raise")
    assert "faulty_envs" in failed["cause"]
    assert (desk.run / "best.gin").read_text() == (first / "config.gin").read_text()
    assert (desk.run / "sweep.png").read_bytes().startswith(b"\x89PNG")
    groups = distributed.compare(desk.run).groups
    assert [(group.rank, group.left_out) for group in groups] == [(1, {}), (None, {"failed": 1})]


@pytest.mark.slow
def test_a_stopped_sweep_saves_its_runs_and_a_resume_adds_seeds(desk):
    flags = "--root_dir=run", *TINY, "--total_timesteps=20480", "--jobs=2"
    with desk.started(*ROLLCAST, "sweep", *flags, "--seeds=0,1") as process:
        run = desk.run / "trial-000/seed-1"
        wait_until(
            lambda: (run / "summary.json").exists() and read_json(run / "summary.json")["updates"],
            "an update",
        )
        process.send_signal(signal.SIGTERM)
        assert "--resume goes on" in desk.finish(process, 128 + signal.SIGTERM)
    assert states_of(desk) == ["waiting", "waiting"]
    desk.rollcast("sweep", "--root_dir=run", "--resume", "--seeds=2")
    assert states_of(desk) == ["finished"] * 3
    assert "Restored" in (run / "logs/learner.log").read_text()


@pytest.mark.slow
def test_a_pruned_trial_is_ended_and_its_other_seeds_never_start(tmp_path, monkeypatch):
    """tests/api/test_sweep_plans.py tests the decision, which needs scores at set steps."""
    monkeypatch.setattr(OptunaSearch, "should_prune", lambda *_: True)
    result = distributed.sweep(
        tmp_path,
        gin_files="cartpole_ppo.gin",
        gin_bindings="Evaluation.video = False",
        search={"learning_rate": {"low": 1e-5, "high": 1e-2, "log": True}},
        trials=1,
        seeds=[0, 1],
        jobs=1,
        total_timesteps=10**9,
        eval_freq=8_192,
    )
    (trial,) = result.trials
    assert ([run.state for run in trial.runs], result.best) == (["pruned", "pruned"], None)
    assert trial.scores
    assert (result.run_dir(trial) / "pruned").exists()
    assert not result.run_dir(trial, seed=1).exists()
