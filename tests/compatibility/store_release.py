"""Stores small runs of a release, for test_releases.py to open.

    .venv/bin/python -m tests.compatibility.store_release COMMIT

The runs are made by that commit's code. What they store is never changed afterwards, so list here
what the release can store and the earlier ones could not.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.commands import NO_VIDEO, ROLLCAST, ROOT, wait_until

HERE = Path(__file__).parent
_SMALL = ["--policy_kwargs={'net_arch': [8]}", "--eval_episodes=2", NO_VIDEO]
_COMMON = [*_SMALL, "--collectors=1", "--eval_freq=512", "--learning_rate=0.01"]
_COMMON += ["--gin_bindings=Run.keep_checkpoints = 1", "--gin_bindings=Run.log_freq = 256"]
_PPO = [*_COMMON, "--n_steps=128", "--batch_size=64", "--total_timesteps=1024"]
_SIGNS = "--env=stored_envs:Signs"
RUNS = {
    "ppo_memory": [
        *_PPO,
        _SIGNS,
        "--gin_bindings=Policy.memory = 'gru'",
        "--gin_bindings=Policy.memory_size = 8",
        "--gin_bindings=Policy.memory_inputs = ['action']",
        "--gin_bindings=PPO.sequence_length = 8",
    ],
    "ppo_composite": [*_PPO, "--env=stored_envs:Composite"],
    "ppo_self_play": [
        *_PPO,
        "--env=stored_envs:Duel",
        "--self_play",
        "--gin_bindings=SelfPlay.snapshot_freq = 256",
    ],
    "dqn_prioritized_interrupted": [
        *_COMMON,
        _SIGNS,
        "--algorithm=dqn",
        "--batch_size=32",
        "--gin_bindings=DQN.learning_starts = 128",
        "--gin_bindings=DQN.priority_exponent = 0.6",
        "--gin_bindings=DQN.save_replay = True",
        "--gin_bindings=DQN.buffer_size = 2048",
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
        variables = {"PYTHONPATH": source, "ORT_DISABLE_TELEMETRY": "1"}
        options = {"cwd": target, "env": os.environ | variables | {"PYTHONDONTWRITEBYTECODE": "1"}}
        for name, flags in RUNS.items():
            _train(target / "runs" / name, flags, options)
        _clone_and_sweep(options)
        for run in ("clone", *(f"runs/{name}" for name in RUNS)):
            record = [sys.executable, "-P", HERE / "greedy_actions.py", run]
            actions = subprocess.run(record, stdout=subprocess.PIPE, check=True, **options).stdout
            (target / f"{run}.json").write_bytes(actions)
    _forget_the_machine(target)


def _train(run, flags, options):
    with subprocess.Popen([*ROLLCAST, "train", f"--root_dir={run}", *flags], **options) as train:
        if run.name.endswith("interrupted"):
            wait_until((run / "best_model/policy.json").exists, "a score")
            train.terminate()


def _clone_and_sweep(options):
    recording = ["--record=demonstrations.npz", "--episodes=20"]
    cloning = ["--demonstrations=demonstrations.npz", _SIGNS, *_SMALL]
    with tempfile.TemporaryDirectory() as reports:
        commands = [
            ["play", "--root_dir=runs/ppo_memory", *recording, f"--output={reports}"],
            ["pretrain", "--root_dir=clone", *cloning],
            ["sweep", "--root_dir=sweep", '--search={"PPO.gamma": [0.1, 0.9]}', _SIGNS, *_PPO],
        ]
        for command in commands:
            subprocess.run([*ROLLCAST, *command], check=True, **options)


def _forget_the_machine(target):
    """Removes the logs, the host's name and the checkout's path, which are no part of a run."""
    for logs in list(target.rglob("logs")):
        shutil.rmtree(logs)
    for path in target.rglob("*.json"):
        text = path.read_text().replace(f"{target}/", "")
        path.write_text(text.replace(f'"{socket.gethostname()}"', '"host"'))


if __name__ == "__main__":
    store(sys.argv[1])
