"""--help, --version, and what is said of a flag that does not exist."""

import importlib.metadata
import re
import subprocess
import sys

import pytest

from distributed.config.gin.parser import presets
from distributed.config.settings.shared import Run


def rollcast(*words):
    program = [sys.executable, "-c", "from distributed.binaries.command import main; main()"]
    return subprocess.run([*program, *words], capture_output=True, text=True, timeout=120)


def entries(text):
    found = re.findall(r"^  --(?:\[no\])?(\w+)(.*(?:\n {4}.*)*)", text, re.MULTILINE)
    return {name: " ".join(rest.split()) for name, rest in found}


def test_train_opens_with_examples_and_presets_and_gives_the_true_defaults(load):
    shown = rollcast("train", "--help")
    assert shown.returncode == 0
    opening = shown.stdout.partition("\n  --")[0]
    assert "  rollcast train --gin_files=" in opening
    assert all(name.removesuffix(".gin") in opening for name in presets())
    assert {"Environment:", "Learning:", "Vertex AI:"} <= set(shown.stdout.splitlines())
    flags, ppo = entries(shown.stdout), load()
    assert flags["total_timesteps"].endswith(f"Default: {Run.total_timesteps:_}.")
    assert flags["gamma"].endswith(
        "by horizon, or 0.99; with hindsight 0.95; "
        "for DQN 0.995, or 0.99 for images, memory or hindsight."
    )
    assert "SAC 0.001 for dense networks, or 0.0003; for DQN 0.001" in flags["learning_rate"]
    assert f"for PPO {ppo.algorithm.batch_size}; for SAC and DQN 128" in flags["batch_size"]
    assert f"for PPO {ppo.collectors};" in flags["collectors"]


def test_play_lists_only_what_applies():
    flags = entries(rollcast("help", "play").stdout).keys()
    assert {"episodes", "run_id", "env_kwargs", "seed"} <= flags
    assert flags.isdisjoint({"learning_rate", "total_timesteps", "mlflow_uri", "n_steps"})


@pytest.mark.parametrize("words", [["--version"], ["play", "--learning_rate=0.1", "--version"]])
def test_the_version(words):
    assert rollcast(*words).stdout == f"rollcast {importlib.metadata.version('rollcast')}\n"


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["settings", "--run_id=a"], ""),
        (["train", "--total-timesteps=5"], " Did you mean --total_timesteps?"),
        (["train", "--tau=1", "--algorithm=dqn"], ' It is a gin setting: give --gin_bindings="DQN'),
        (["train", "--use_sde"], " For Stable-Baselines3's use_sde, use Collection.noise"),
    ],
)
def test_an_unknown_flag_gets_a_suggestion_only_if_one_fits(words, hint):
    refused = rollcast(*words)
    flag = words[1].partition("=")[0]
    assert refused.returncode == 2
    assert refused.stderr.startswith(f"Error: There is no flag {flag}.{hint or chr(10)}")
