"""What the Python API decides before it starts any role."""

import dataclasses
import math
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

import distributed
from distributed.api.arguments import training_arguments
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.options import LaunchOptions, ResultExporters, Start
from distributed.launchers.local.child_checks import with_importable_ids
from tests.support.known_answers import Constant


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"resum": True}, "no argument resum. Did you mean resume?"),
        ({"use_sde": True}, "no argument use_sde. .* use Collection.noise_correlation"),
        ({"n_timesteps": 5}, r"use total_timesteps \(Run"),
        ({"gae_lambda": 0.9}, 'give gin_bindings="PPO.gae_lambda = ..."'),
        ({"learning_rate": "lin_7.3e-4"}, "^learning_rate: .* PPO.learning_rate_schedule"),
        ({"resume": True}, r"^resume=True needs the run's root_dir or run_id\.$"),
        ({"env": None}, "Give env='CartPole-v1', or a preset such as gin_files='cartpole_ppo.gin'"),
        ({"gin_bindings": "Env.arg = '--seed=3'"}, "^gin_bindings=\"Env.arg = '--seed=3'\": there"),
        ({"gin_files": "my --force file"}, "There is no gin file my --force file"),
        ({"resume": "no"}, "^resume must be True or False"),
        ({"max_restarts": -1}, "^max_restarts must be at least 0"),
        ({"server_timeout": math.nan}, "^server_timeout must be a finite number"),
        ({"metrics_listen": "everywhere"}, "^metrics_listen must be one of"),
        ({"root_dir": 7}, "^root_dir must be text"),
        ({"run_id": "a/b"}, "names one folder"),
        ({"gin_bindings": {"PPO.gamma": 1}}, "^gin_bindings must be a list"),
        ({"gin_files": "nowhere.gin"}, "nowhere.gin"),
        ({"gamma": 2}, "gamma must be at most 1"),
        ({"total_timesteps": True}, "whole number"),
        ({"collectors": 0}, "collectors must be a whole number"),
        ({"env": Constant()}, "give the class"),
        ({"env": lambda: Constant()}, "at the top level of a module"),
        ({"fitness_fn": 3.0}, "fitness_fn must be a function"),
        ({"callbacks": ["print"]}, "neither a function nor"),
        ({"training_location": "gcp"}, "trains on this host"),
    ],
)
def test_train_refuses_what_a_flag_would(tmp_path, arguments, message):
    with pytest.raises(distributed.SettingsError, match=message):
        distributed.train(**{"env": "CartPole-v1"} | arguments)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "../up"}, "one word"),
        ({"name": "train"}, "one word"),
        ({"episodes": 0}, "^episodes must be at least 1"),
        ({"n_eval_episodes": 3}, "use eval_episodes"),
        ({"greedy": "yes"}, "True or False"),
        ({"which": "last"}, "'best' or 'final'"),
        ({}, "holds no exported policy"),
    ],
)
def test_evaluate_refuses_bad_arguments(tmp_path, arguments, message):
    with pytest.raises(distributed.SettingsError, match=message):
        distributed.evaluate(tmp_path, env="CartPole-v1", **arguments)


def test_every_flag_is_checked():
    for field in (
        f for kind in (Start, LaunchOptions, ResultExporters) for f in dataclasses.fields(kind)
    ):
        with pytest.raises(distributed.SettingsError, match=field.name):
            training_arguments((), (), {field.name: object()})


def test_the_api_and_play_load_no_tensorflow():
    program = (
        "import sys, distributed.api.functions, distributed.binaries.play; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120)
    assert {"tensorflow", "reverb"}.isdisjoint(loaded.split())


def test_paths_numpy_values_and_none_are_taken(tmp_path):
    flags = {"init_from": tmp_path, "max_restarts": np.int64(2), "peer_timeout": None}
    sources, start, options, _ = training_arguments(tmp_path / "a.gin", None, flags)
    assert (sources.gin_files, sources.gin_bindings) == ((str(tmp_path / "a.gin"),), ())
    assert (start, options) == (Start(init_from=str(tmp_path)), LaunchOptions(max_restarts=2))


def test_prune_fn_sees_the_config_and_replaces_a_stale_marker(tmp_path):
    (tmp_path / "failed").touch()
    result = distributed.train(
        tmp_path, "cartpole_ppo.gin", gamma=0.5, prune_fn=lambda c: c.algorithm.gamma == 0.5
    )
    assert (result.state, result.fitness) == ("pruned", -math.inf)
    files = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert files == {"pruned": "", "train_fitness.txt": "-inf\n"}


def test_a_hook_that_raises_is_the_cause_of_the_error(tmp_path):
    with pytest.raises(
        distributed.RollcastError, match=r"prune_fn .* at .*test_arguments"
    ) as caught:
        distributed.train(tmp_path, "cartpole_ppo.gin", prune_fn=lambda _: 1 / 0)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert list(tmp_path.iterdir()) == []


def test_an_id_from_an_imported_package_gains_its_module(tmp_path, monkeypatch):
    (tmp_path / "maze_package.py").write_text(
        "import gymnasium\ngymnasium.register('Maze-v0', 'maze_package:Maze')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    entry = gymnasium.envs.registration.EnvSpec("Maze-v0", "maze_package:Maze")
    monkeypatch.setitem(gymnasium.registry, "Maze-v0", entry)
    config = load_config(Sources([], ["Env.id = 'CartPole-v1'", "Evaluation.env_id = 'Maze-v0'"]))
    config = with_importable_ids(config)
    assert (config.env.id, config.evaluation.env_id) == ("CartPole-v1", "maze_package:Maze-v0")
