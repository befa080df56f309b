"""Stores small runs and the examples of a release, for test_releases.py to open.

    .venv/bin/python -m tests.compatibility.store_release COMMIT

The runs are made by that commit's code. What they store is never changed afterwards.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.commands import ROLLCAST, ROOT, read_json, wait_until

HERE = Path(__file__).parent
_COMMON = ["--collectors=1", "--eval_episodes=2", "--gin_bindings=Evaluation.video = False"]
_COMMON += ["--gin_bindings=Run.keep_checkpoints = 1", "--gin_bindings=Run.log_freq = 256"]
_PPO = [*_COMMON, "--n_steps=128", "--batch_size=64", "--total_timesteps=512", "--eval_freq=256"]
RUNS = {
    "ppo_vector": [*_PPO, "--env=CartPole-v1", "--policy_kwargs={'net_arch': [16]}"],
    "ppo_image": [*_PPO, "--env=stored_envs:Image", "--policy_kwargs={'features_dim': 8}"],
    "ppo_image_and_vector": [
        *_PPO,
        "--env=stored_envs:ImageAndVector",
        "--policy_kwargs={'cnn': 'light', 'features_dim': 8}",
        "--learning_rate=0.003",
    ],
    "ppo_board": [
        *_PPO,
        "--env=stored_envs:BoardAndWideActions",
        "--env_kwargs={'source': 'abfss://corpus@account/boards'}",
        "--policy_kwargs={'net_arch': [8]}",
    ],
    "sac_interrupted": [
        *_COMMON,
        "--algorithm=sac",
        "--env=Pendulum-v1",
        "--policy_kwargs={'net_arch': [16]}",
        "--batch_size=32",
        "--eval_freq=256",
        "--gin_bindings=SAC.save_replay = True",
        "--gin_bindings=SAC.pool_size = 1024",
    ],
}


def store(commit):
    target = HERE / "releases" / commit
    target.mkdir(parents=True)
    shutil.copy(HERE / "stored_envs.py", target)
    (target / "flags.json").write_text(json.dumps(RUNS, indent=2) + "\n")
    with tempfile.TemporaryDirectory() as source:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
        subprocess.run(["tar", "-xC", source], input=archive.stdout, check=True)
        shutil.copytree(Path(source, "examples"), target / "examples")
        variables = {"PYTHONPATH": source, "ORT_DISABLE_TELEMETRY": "1"}
        options = {"cwd": target, "env": os.environ | variables | {"PYTHONDONTWRITEBYTECODE": "1"}}
        for name, flags in RUNS.items():
            _train(target / "runs" / name, flags, options)
            record = [sys.executable, "-P", HERE / "greedy_actions.py", f"runs/{name}"]
            actions = subprocess.run(record, stdout=subprocess.PIPE, check=True, **options).stdout
            (target / "runs" / f"{name}.json").write_bytes(actions)


def _train(run, flags, options):
    summary = run / "summary.json"
    with subprocess.Popen([*ROLLCAST, "train", f"--root_dir={run}", *flags], **options) as train:
        if run.name.endswith("interrupted"):
            wait_until((run / "best_model/policy.json").exists, "a score")
            train.terminate()
    # The logs and the host's name describe the machine, not the run.
    shutil.rmtree(run / "logs")
    stored = read_json(summary)
    stored["learner"]["host"] = "host"
    summary.write_text(json.dumps(stored, indent=2) + "\n")


if __name__ == "__main__":
    store(sys.argv[1])
