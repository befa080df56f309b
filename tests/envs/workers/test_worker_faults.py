"""Failed workers are replaced, repeated failure ends the run, and nothing is left behind."""

import contextlib
import gc
import os
import pathlib
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from distributed.config.errors import EnvError, SettingsError
from distributed.config.settings.shared import Env
from tests.support.simulators import other_python

FAULTY = "tests.support.faulty_envs:Faulty"


def step(batch):
    batch.send(np.ones(batch.size, np.int64))
    return batch.receive()


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def is_gone(pid):
    try:
        return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.parametrize(
    ("fault", "clue"),
    [
        ("raise", "the gearbox fell out"),
        ("exit", "out of fuel"),
        ("segfault", "faulty_envs.py"),
        ("hang", "hang_for_good"),
    ],
)
def test_a_failed_worker_is_replaced_with_its_children(workers, tmp_path, caplog, fault, clue):
    helper = tmp_path / "helper"
    kwargs = {"fault": fault, "at": 2, "once": str(tmp_path / "once"), "helper": str(helper)}
    (batch,) = workers(Env(id=FAULTY, kwargs=kwargs, step_timeout_s=2), 2)
    batch.reset([0, 1])
    old = batch.pid, int(helper.read_text())
    assert not step(batch).lost

    lost = step(batch)
    assert lost.lost and not lost.endings
    assert not (lost.terminated.any() or lost.truncated.any() or lost.reward.any())
    assert lost.observation["observation"][:, 1].tolist() == [0, 0]
    assert clue in caplog.text
    assert eventually(lambda: all(map(is_gone, old)))
    assert step(batch).observation["observation"][:, 1].tolist() == [1, 1]


@pytest.mark.parametrize("interpreter", [lambda: None, other_python], ids=["ours", "other"])
def test_replacements_never_replay_a_seed_and_an_episode_forgives(workers, interpreter):
    settings = Env(id=FAULTY, kwargs={"length": 1}, max_restarts=1, python=interpreter())
    (batch,) = workers(settings, 2)
    seeds = batch.reset([7, 8])["observation"][:, 0].tolist()
    for _ in range(2):
        os.kill(batch.pid, signal.SIGKILL)
        seeds += step(batch).observation["observation"][:, 0].tolist()
        assert len(step(batch).endings) == 2
    assert seeds[:2] == [7, 8] and len(set(seeds)) == 6 and max(seeds) < 2**31


def test_a_stopped_worker_is_replaced(workers):
    (batch,) = workers(Env(id=FAULTY, step_timeout_s=1))
    batch.reset([0])
    stopped = batch.pid
    os.kill(stopped, signal.SIGSTOP)
    assert step(batch).lost
    assert is_gone(stopped)


def test_a_worker_that_never_finishes_an_episode_ends_the_run(workers):
    (batch,) = workers(Env(id=FAULTY, kwargs={"fault": "raise", "at": 50}, max_restarts=2))
    batch.reset([0])
    losses = 0
    with pytest.raises(EnvError, match=r"(?s)Env.max_restarts.*faulty_envs.py.*gearbox fell out"):
        for _ in range(150):
            losses += step(batch).lost
    assert losses == 2 and is_gone(batch.pid)


def test_a_failed_reset_is_repeated_with_its_own_seeds(workers):
    (batch,) = workers(Env(id=FAULTY))
    os.kill(batch.pid, signal.SIGKILL)
    assert batch.reset([41])["observation"].tolist() == [[41, 0]]


def test_a_failure_while_rendering_loses_the_next_step(workers):
    (batch,) = workers(Env(id=FAULTY), render=True)
    batch.reset([0])
    os.kill(batch.pid, signal.SIGKILL)
    assert batch.render() is None
    assert [step(batch).lost, step(batch).lost] == [True, False]


def test_a_worker_leaves_signals_to_its_parent_and_a_reset_drops_a_step(workers):
    (batch,) = workers(Env(id=FAULTY))
    batch.reset([0])
    for number in (signal.SIGINT, signal.SIGTERM):
        os.kill(batch.pid, number)
    assert not step(batch).lost
    batch.send(np.ones(1, np.int64))
    assert batch.reset([5])["observation"].tolist() == [[5, 0]]


@pytest.mark.parametrize(("fault", "closes"), [("raise", 1), ("hang", 2)])
def test_close_reaches_the_environment_and_always_returns(workers, tmp_path, fault, closes):
    kwargs = {"fault": fault, "at": "close", "once": str(tmp_path / "closing")}
    (batch,) = workers(Env(id=FAULTY, kwargs=kwargs))
    for _ in range(closes):
        batch.close()
    assert (tmp_path / "closing").exists() and is_gone(batch.pid)
    with pytest.raises(EnvError, match="closed"):
        batch.reset([0])


def test_one_bad_start_leaves_no_process_or_descriptor(workers, tmp_path):
    def held():
        gc.collect()
        found = set(psutil.Process().children())
        for descriptor in pathlib.Path("/proc/self/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                found.add((descriptor.name, descriptor.readlink()))
        return found

    before = held()
    kwargs = {"fault": "exit", "at": "make", "once": str(tmp_path / "once")}
    with pytest.raises(SettingsError, match="out of fuel"):
        workers(Env(id=FAULTY, kwargs=kwargs, workers=2), 2)
    # Earlier tests' threads may still close what they held, or open a socket for a moment.
    assert eventually(lambda: held() <= before), held() - before


def test_a_hung_worker_outlives_the_thread_but_not_the_process_that_started_it(tmp_path):
    helper, hanging = tmp_path / "helper", tmp_path / "hanging"
    kwargs = {"fault": "hang", "at": 1, "once": str(hanging), "helper": str(helper)}
    script = f"""
import concurrent.futures
from distributed.envs.workers.launch import open_workers
from distributed.config.settings.shared import Env
with concurrent.futures.ThreadPoolExecutor() as thread:
    (batch,) = thread.submit(open_workers, Env(id={FAULTY!r}, kwargs={kwargs}), 1).result()
print(batch.pid, flush=True)
batch.reset([0])
batch.send([0])
batch.receive()
"""
    with contextlib.ExitStack() as cleanup:
        command = [sys.executable, "-c", script]
        parent = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        cleanup.callback(parent.kill)
        family = int(parent.stdout.readline()), int(helper.read_text())
        assert eventually(hanging.exists) and not any(map(is_gone, family))
    assert eventually(lambda: all(map(is_gone, family)))
