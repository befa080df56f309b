"""Python workers give what the environment gives, under this interpreter or another."""

import math
import os
import pathlib
import shutil
import site
import subprocess
import sys

import numpy as np
import pytest

import distributed
from distributed.config.errors import SettingsError
from distributed.config.settings.shared import Env
from distributed.envs.batches.local import LocalBatch
from tests.support.simulators import other_python

FAULTY = "tests.support.faulty_envs:Faulty"


def inspect(workers, questions, given=None, **settings):
    """Returns the values that Python expressions have inside a worker."""
    kwargs = {"questions": questions, "given": given}
    env = "tests.support.faulty_envs:Inspector"
    (batch,) = workers(Env(id=env, kwargs=kwargs, info_metrics=tuple(questions), **settings))
    batch.reset([0])
    batch.send(np.zeros(1, np.int64))
    return batch.receive().endings[0].metrics


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "Taxi-v4"])
def test_a_worker_steps_exactly_like_a_local_batch(workers, env):
    settings = Env(id=env, max_episode_steps=15, wrappers=["gymnasium.wrappers:OrderEnforcing"])
    (remote,), local = workers(settings, 3), LocalBatch(settings, 3)
    assert remote.spec == local.spec
    np.testing.assert_equal(remote.reset([4, 5, 6]), local.reset([4, 5, 6]))
    field, random, endings = local.spec.action, np.random.default_rng(0), 0
    for _ in range(40):
        actions = random.integers(0, 2, (3, *field.shape)).astype(field.dtype)
        for batch in (remote, local):
            batch.send(actions)
        step = remote.receive()
        np.testing.assert_equal(step, local.receive())
        endings += len(step.endings)
    assert endings >= 6


def test_environments_are_shared_out_over_processes(workers):
    batches = workers(Env(id=FAULTY, workers=2), 5)
    assert [batch.size for batch in batches] == [3, 2]
    assert len({os.getpid(), *(batch.pid for batch in batches)}) == 3
    assert len(workers(Env(id=FAULTY, workers=8), 1)) == 1


def test_a_worker_renders_only_if_asked_to(workers):
    settings = Env(id="CartPole-v1", workers=2)
    (first, second), local = workers(settings, 2, render=True), LocalBatch(settings, 1, render=True)
    for batch in (first, second, local):
        batch.reset([1])
    assert first.render().shape == (400, 600, 3)
    np.testing.assert_array_equal(first.render(), local.render())
    assert second.render() is None
    assert first.render_fps == local.render_fps == 50
    local.close()


def test_a_worker_gets_exact_kwargs_one_thread_and_no_tensorflow(workers, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    questions = {
        "kwargs": "given == {1: (2, -np.inf), 'é': [None]}",
        "threads": "os.environ['OMP_NUM_THREADS']",
        "gpu": "os.environ['CUDA_VISIBLE_DEVICES']",
        "heavy": "'tensorflow' in sys.modules or 'gin' in sys.modules",
    }
    answers = inspect(workers, questions, {1: (2, -math.inf), "é": [None]})
    assert answers == {"kwargs": 1, "threads": 1, "gpu": 3, "heavy": 0}


def test_the_users_gin_is_applied_in_the_worker(workers, tmp_path, monkeypatch):
    (tmp_path / "my_task.py").write_text(
        "import gin, gymnasium\n@gin.configurable\ndef make(name): return gymnasium.make(name)\n"
    )
    monkeypatch.chdir(tmp_path)
    user_gin = "import my_task\nmake.name = 'Pendulum-v1'"
    (batch,) = workers(Env(id="my_task:make"), user_gin=user_gin)
    assert batch.spec.action.kind == "box"


def test_another_interpreter_sees_none_of_our_packages(workers, monkeypatch, tmp_path):
    ours = site.getsitepackages()[0]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([ours, str(tmp_path)]))
    questions = {
        "python": "sys.version_info.minor",
        "numpy": "np.__version__[0]",
        "ours": f"{ours!r} in sys.path",
        "theirs": f"{str(tmp_path)!r} in sys.path",
    }
    answers = inspect(workers, questions, python=other_python())
    assert answers == {"python": 13, "numpy": 2, "ours": 0, "theirs": 1}


def test_an_installed_rollcast_brings_no_neighbour_and_outranks_dask(tmp_path):
    installed, dask = tmp_path / "site-packages", tmp_path / "dask" / "distributed"
    shutil.copytree(pathlib.Path(distributed.__file__).parent, installed / "distributed")
    dask.mkdir(parents=True)
    for wrong in (installed / "gymnasium.py", dask / "__init__.py"):
        wrong.write_text("raise SystemExit('the wrong package was imported')")
    script = f"""
import sys
sys.path.insert(0, {str(installed)!r})
from distributed.envs.workers.launch import open_workers
from distributed.config.settings.shared import Env
(batch,) = open_workers(Env(id="CartPole-v1", python={other_python()!r}), 2)
print(batch.reset([0, 1])["observation"].shape)
batch.close()
"""
    environment = os.environ | {"PYTHONPATH": str(dask.parent)}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "(2, 4)\n", done.stderr


def test_another_interpreter_without_gin_is_told_to_install_it(workers):
    with pytest.raises(SettingsError, match="pip install gin-config"):
        workers(Env(id=FAULTY, python=other_python()), user_gin="import os")


def test_an_interpreter_without_numpy_is_told_to_install_it(workers, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    with pytest.raises(SettingsError, match="pip install numpy"):
        workers(Env(id=FAULTY, python=str(tmp_path / "bin" / "python")))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (Env(id="CartPool-v1"), "CartPole"),
        (Env(id=FAULTY, kwargs={"fault": "raise", "at": "make"}), "the gearbox fell out"),
        (Env(id=FAULTY, kwargs={"fault": "exit", "at": "make"}), "(?s)status 7.*out of fuel"),
        (Env(id=FAULTY, kwargs={"fault": "hang", "at": "make"}, start_timeout_s=0.5), "start_time"),
        (Env(id=FAULTY, kwargs={"fault": object()}), "Env.kwargs .* only numbers"),
        (Env(id=FAULTY, python="no/such/python"), "Env.python: .* does not exist"),
        (Env(id=FAULTY, python="python", executable="sim"), "exclude each other"),
    ],
)
def test_a_failure_at_first_start_is_a_settings_error(workers, settings, message):
    with pytest.raises(SettingsError, match=message):
        workers(settings)
