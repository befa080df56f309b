"""Bad input gets one message that says where it is, what is wrong, and what would work."""

import re

import pytest

from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.sizes import Task
from distributed.config.user_code import import_object

OWN = "tests.support.configurables"
VECTORS = Task(False, True, 2, 32, 0, 0)
PIXELS = Task(True, True, 2, 4 * 84 * 84, 4 * 84 * 84, 84 * 84)


def refusal(function, *arguments, **keywords):
    with pytest.raises(SettingsError) as caught:
        function(*arguments, **keywords)
    return str(caught.value)


def advised(message, pattern):
    return int(re.search(pattern, message)[1].replace(",", ""))


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("PPO.learning_rat = 0.1", "Did you mean PPO.learning_rate?"),
        ("ppo.gamma = 0.9", "Did you mean PPO.gamma?"),
        ("Run.gamma = 0.9", "Did you mean PPO.gamma?"),
        ("train/Env.workers = 2", "takes no scope"),
        ("learning_rate = 0.1", "Did you mean PPO.learning_rate?"),
        ("MyWrapper.size = 3", "import your_module"),
        ("SAC.tau = 0.1", "Remove it, or give --algorithm=sac"),
        ("SAC.gamma = 0.1", "Write PPO.gamma"),
        ("Run.algorithm = 'PPO'", "Did you mean ppo?"),
        (f"Run.algorithm = '{OWN}:Scale'", "settings_class"),
        ("PPO.gamma = 1.5", "at most 1, not 1.5"),
        ("PPO.learning_rate = 0", "above 0"),
        ("PPO.n_steps = -1", "at least 1"),
        ("PPO.n_steps = 2.5", "a whole number"),
        ("PPO.n_steps = True", "a whole number"),
        ("PPO.n_steps = 1e12", "at most 100,000,000"),
        ("PPO.gamma = '0.9'", "a finite number"),
        ("PPO.gamma = 1e999", "a finite number"),
        ("PPO.gamma = 0,99", "without commas"),
        ("Run.total_timesteps = 5,000,000", "without commas"),
        ("Run.total_timesteps = 1e30", "at most"),
        ("Run.deterministic = true", "True, False or None"),
        ("Env.id = CartPole-v1", "text in quotes"),
        ("Env.id = \u2018CartPole-v1\u2019", "left single quotation mark"),
        ("Run.seed =\u00a01", "no-break space"),
        ("Env.id = 'CartPole-v1", "A binding looks like"),
        ("Run.seed = 2 * 3", "A binding looks like"),
        ("Env.kwargs = {'a': [1,", "unmatched"),
        ("Env.kwargs = {[1]: 2}", "no gin"),
        pytest.param("Env.kwargs = " + "[" * 5000, "no gin", id="deep"),
        ("Env.kwargs = {1: 2}", "text keys"),
        ("Env.wrappers = ['Wrapper']", "'module:name'"),
        ("Env.wrappers = [@Wrapper]", "@your_module.Wrapper"),
        (f"Env.wrappers = [@{OWN}.plian]", "Did you mean plain?"),
        (f"Env.kwargs = {{'f': @{OWN}.plain}}", "Import the module that makes it configurable"),
        ("Policy.activation_fn = 'rleu'", "Did you mean relu?"),
        ("Policy.net_arch = [64, 0]", "widths from 1"),
        ("Policy.net_arch = {'actor': [64]}", "use pi, vf or qf"),
        ("Run.seed = %SEED", "%SEED is not defined"),
        ("import no_such_module", "Cannot import no_such_module"),
        ("from os import pth", "Cannot import os.pth"),
        ("include 'cartpole_pp.gin'", "Did you mean cartpole_ppo.gin?"),
        ("Scale.factr = 2", "Did you mean factor?"),
        ("Scale.env = 2", "denylisted"),
        ("Scale.factor = %UNKNOWN", "%UNKNOWN is not defined"),
        ("Scale.factor = @nothing()", "@nothing() is unknown"),
    ],
)
def test_a_bad_line_is_named(load, line, said):
    message = refusal(load, f"import {OWN}\nRun.save_freq = 1\n{line}\n")
    assert re.search(r"run\.gin, (from )?line 3\b", message)
    assert said in message
    assert "\n" not in message


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"total_timesteps": "5M"}, "5e6"),
        ({"total_timesteps": "0"}, "at least 1"),
        ({"learning_rate": "nan"}, "finite"),
        ({"env_kwargs": "{a: 1}"}, "neither JSON nor a Python dict"),
        ({"env_kwargs": '{"a": 1'}, "neither JSON nor a Python dict"),
        ({"env_kwargs": "[1]"}, "must be an object"),
        ({"env_kwargs": '{"a": NaN}'}, "finite"),
        ({"env_kwargs": {"a": object()}}, "cannot be a setting"),
        ({"policy_kwargs": '{"net_arc": [8]}'}, "Did you mean net_arch?"),
        ({"policy_kwargs": '{"net_arch": [0]}'}, "widths from 1"),
        ({"algorithm": "impala"}, "'ppo', 'sac', 'dqn', 'tf_agents' or 'module:Builder'"),
        ({"n_epochs": "3", "algorithm": "sac"}, "PPO-only"),
        ({"collectors": "0"}, "from 1 to"),
        ({"collectors": "1e9"}, "from 1 to 10,000"),
        ({"n_envs": "1.5"}, "whole number"),
        ({"n_envs": "1e8"}, "at most 65,536"),
        ({"n_envs": 9, "collectors": 2, "envs_per_collector": 4}, "makes 8 environments"),
    ],
)
def test_a_bad_flag_is_named(load, flags, said):
    message = refusal(load, **flags)
    assert f"--{next(iter(flags))}" in message and said in message


def test_a_bad_binding_or_keyword_is_quoted(load):
    assert refusal(load, "", "Run.sead=1").startswith("--gin_bindings=Run.sead=1: ")
    assert "Did you mean total_timesteps?" in refusal(load, total_steps=1)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("tunned.gin", "Did you mean tuned.gin?"),
        ("zzz", "The presets are: "),
        ("", "The presets are: "),
        ("~nobody_here/zzz", "no gin file"),
        ("tuned.gin,cartpole_ppo.gin", "once for each file"),
        ("run", "run/config.gin"),
    ],
)
def test_a_missing_file(name, said, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").mkdir()
    (tmp_path / "run/config.gin").touch()
    (tmp_path / "tuned.gin").touch()
    assert said in refusal(load_config, Sources([name]))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("# é".encode("latin-1"), "Save it as UTF-8"),
        ("Run.seed = 1".encode("utf-16-le"), "Save it as UTF-8"),
        (b"#" * 2_000_000, "too large"),
    ],
    ids=range(3),
)
def test_a_file_that_is_no_gin(load, content, said):
    assert said in refusal(load, content)


def test_includes_without_end(load, tmp_path):
    (tmp_path / "other.gin").write_text("include 'run.gin'")
    assert re.search(r"circle: .*run.gin -> .*other.gin -> ", refusal(load, "include 'other.gin'"))
    for level in range(30):
        (tmp_path / f"{level}.gin").write_text(f"include '{level + 1}.gin'\n" * 2)
    (tmp_path / "30.gin").touch()
    assert "too many files" in refusal(load, "include '0.gin'")


def test_macros_without_end(load):
    assert "defined by itself" in refusal(load, "A = [%B]\nB = %A\nRun.seed = %A")
    doubling = "".join(f"M{level} = [%M{level + 1}, %M{level + 1}]\n" for level in range(40))
    assert "too many values" in refusal(load, doubling + "M40 = 1\nEnv.kwargs = {'a': %M0}")


@pytest.mark.parametrize("path", ["maze.py:Maze", "envs/maze:Maze", ":Maze", ".maze:Maze"])
def test_a_file_name_in_place_of_a_module(path):
    assert "write envs.maze" in refusal(import_object, path)


def test_no_environment(load):
    assert "--env=CartPole-v1" in refusal(load().require_env)


@pytest.mark.parametrize(
    ("text", "setting"),
    [
        ("SAC.learning_starts = 5000", "SAC.buffer_size"),
        ("SAC.batch_size = 512", "SAC.buffer_size"),
        ("SAC.learning_starts = 5000", "Run.total_timesteps"),
    ],
)
def test_sac_that_could_only_stall_is_told_a_number_that_works(load, text, setting):
    message = refusal(load, text, f"{setting} = 200", algorithm="sac")
    enough = advised(message, r"at least ([\d,]+\d)")
    assert setting in message
    assert load(text, f"{setting} = {enough}", algorithm="sac").bindings()[setting] == enough


def test_what_sac_cannot_do(load):
    assert "--algorithm ppo." in refusal(load, algorithm="sac", deterministic=True)
    unbounded = Task(False, False, 1, 16, 0, 0)
    assert "--algorithm=ppo" in refusal(load(algorithm="sac").fitted, unbounded)


def test_a_deterministic_run_needs_equal_shares(load):
    text = "Collection.unroll_length = 128"
    assert "multiple of 3,072" in refusal(load, text, deterministic=True, collectors=3)
