"""Whole runs with memory, composite actions, workers and whole episodes."""

import json

import numpy as np
import pytest

import distributed
from tests.support.commands import NO_VIDEO, read_json
from tests.support.episodic_envs import COMPOSITE, LateReward, Recall

ENVS = "tests.support.episodic_envs"
SMALL = ("--n_steps=256", "--batch_size=64", "--n_epochs=4", "--learning_rate=0.005", NO_VIDEO)
EVERYTHING = """
Policy.memory = 'gru'
Policy.memory_size = 24
Policy.memory_inputs = ['action', 'reward']
PPO.sequence_length = 4
Collection.whole_episodes = True
Env.workers = 2
"""


def recall(*flags):
    kwargs = json.dumps({"composite": True, "mask": True})
    env = (f"--env={ENVS}:Recall", f"--env_kwargs={kwargs}", "--collectors=1", "--eval_freq=0")
    return (*SMALL, *env, f"--gin_bindings={EVERYTHING}", *flags)


def test_a_policy_with_every_feature_trains_resumes_and_plays_what_was_scored(desk):
    desk.train(*recall("--total_timesteps=2048"))
    desk.train("--resume", "--total_timesteps=10240")
    scores = desk.scores()[desk.summary()["env_steps"]]
    assert np.mean(scores) > 0.9
    assert desk.summary()["steps"]["stale"] == 0
    # The score's episodes were played side by side, and these are played in turn.
    assert desk.play("--which=final")["returns"] == pytest.approx(scores, abs=1e-6)
    seen, info = Recall(composite=True, mask=True).reset(seed=0)
    assert COMPOSITE.contains(distributed.load_policy(desk.run)(seen, info["action_mask"]))


@pytest.mark.slow
def test_such_a_run_repeats_exactly_and_reports_nothing_of_tasks(desk):
    policies = []
    for _ in range(2):
        desk.train(
            *recall("--total_timesteps=1024", "--deterministic", "--force", "--collectors=2")
        )
        policy = distributed.load_policy(desk.run, "final")
        seen, info = Recall(composite=True, mask=True).reset(seed=0)
        policies.append(policy(seen, info["action_mask"])["aim"].tobytes())
    assert policies[0] == policies[1]
    assert not (desk.run / "tasks.json").exists()


def test_a_late_reward_is_learnt_and_reported_by_task(desk):
    bindings = "Collection.whole_episodes = True\nPPO.baseline = 'task_mean'\nEnv.task_key = 'task'"
    bindings += "\nEnv.info_metrics = ['right']\nEnv.workers = 2"
    flags = (f"--env={ENVS}:LateReward", f"--gin_bindings={bindings}", "--eval_episodes=30")
    desk.train(*SMALL, *flags, "--gamma=1", "--total_timesteps=8192", "--eval_freq=0")
    report, summary = read_json(desk.run / "tasks.json"), desk.summary()
    assert set(report["train"]) == set(report["eval"]) == set(LateReward.OFFSETS) - {"empty"}
    for task, means in report["eval"].items():
        assert (means["return"], means["right"]) == (LateReward.OFFSETS[task] + 1, 1)
    assert sum(means["episodes"] for means in report["train"].values()) == summary["episodes"]
    assert summary["gauges"]["skipped_episodes"] / summary["episodes"] == pytest.approx(
        1 / 3, abs=0.1
    )
    assert summary["steps"]["stale"] == 0
    saved = read_json(max(desk.run.glob("checkpoints/step-*")) / "checkpoint.json")
    assert "large, 'odd'" in json.dumps(saved)
