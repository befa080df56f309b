"""What `train` does about roles that die, and what they do when it dies."""

import contextlib
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from distributed.storage.checkpoints import newest_checkpoint
from distributed.storage.directory import RunDirectory
from tests.support.cluster import SLEEPY_PPO, TIMEOUT_S, flaws_in_records, wait_for


class Train:
    def __init__(self, folder, *flags):
        self.directory, self._log = RunDirectory(folder / "run"), folder / "train.log"
        command = [sys.executable, "-m", "distributed.binaries.train", "--collectors=1"]
        command += [f"--gin_bindings={binding}" for binding in SLEEPY_PPO]
        command += [f"--root_dir={self.directory.root}", *flags]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, process_group=0)

    @property
    def output(self):
        return self._log.read_text()

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def role(self, binary, but=None):
        def find():
            with contextlib.suppress(psutil.Error):
                found = [p for p in self.descendants() if f".{binary} " in " ".join(p.cmdline())]
                return next((process for process in found if process != but), None)

        return wait_for(binary, find)

    def train_on(self):
        def version():
            assert self.process.poll() is None, self.output
            return self.directory.read_summary().get("policy_version", 0)

        first = version()
        wait_for("training to go on", lambda: version() > first + 5)


@pytest.fixture
def start_train(tmp_path):
    with contextlib.ExitStack() as stack:

        def start(*flags):
            train = Train(tmp_path, *flags)
            stack.enter_context(train.process)
            stack.callback(train.process.kill)
            return train

        yield start


def are_gone(processes):
    def is_gone(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(is_gone, processes))


def test_killed_roles_are_restarted_and_ctrl_c_saves_and_ends_them_all(start_train):
    train = start_train()
    train.train_on()
    for binary in ("collector", "replay_server", "variable_server", "learner"):
        killed = train.role(binary)
        killed.kill()
        train.role(binary, but=killed)
        train.train_on()
    assert train.output.count("ended by 'Killed', and restarts in 0.25 s") == 4

    children = train.descendants()
    train.process.send_signal(signal.SIGINT)
    assert train.process.wait(TIMEOUT_S) == 130
    assert are_gone(children)
    checkpoint = newest_checkpoint(train.directory.checkpoints)
    steps = checkpoint.state["counters"]["trained"]
    assert steps == train.directory.read_summary()["env_steps"]
    assert f"--resume goes on from {checkpoint.folder}." in train.output
    (last_line,) = (line for line in train.output.splitlines() if "stopped after" in line)
    assert f" {steps:,}/" in last_line
    assert " left" not in last_line
    assert flaws_in_records(train.directory) == []


def test_the_roles_end_when_train_is_killed_even_a_frozen_one(start_train):
    train = start_train()
    train.train_on()
    children = train.descendants()
    train.role("collector").suspend()
    train.process.kill()
    wait_for("every child to end", lambda: are_gone(children))
    assert newest_checkpoint(train.directory.checkpoints)


def test_a_role_that_keeps_dying_fails_the_run_at_the_limit(start_train):
    train = start_train("--max_restarts=2")
    wait_for("the learner to start", train.directory.summary.exists)
    killed = None
    for _ in range(3):
        killed = train.role("replay_server", but=killed)
        killed.kill()
    assert train.process.wait(TIMEOUT_S) == 1
    assert "restarts in 0.5 s" in train.output
    cause = (train.directory.root / "failed").read_text()
    assert "replay_server ended by 'Killed', after 2 restarts" in cause


def test_a_learner_that_stays_frozen_fails_the_run(start_train):
    train = start_train("--peer_timeout=30")
    wait_for("the learner to start", train.directory.summary.exists)
    train.role("learner").suspend()
    assert train.process.wait(TIMEOUT_S) == 1
    assert "no learner has been heard for 30 s" in train.output
    assert train.directory.outcome() == "failed"


@pytest.mark.parametrize(
    "callback", ["block_for_good", pytest.param("block_in_native_code", marks=pytest.mark.slow)]
)
def test_a_blocked_callback_stops_neither_restarts_nor_a_signal(start_train, callback):
    train = start_train(f"--gin_bindings=Hooks.callbacks = ['tests.support.user_code:{callback}']")
    wait_for("the callback", (train.directory.root / "blocked").exists)
    killed = train.role("collector")
    killed.kill()
    train.role("collector", but=killed)
    train.train_on()
    children = train.descendants()
    train.process.terminate()
    assert train.process.wait(TIMEOUT_S) == 143
    wait_for("every child to end", lambda: are_gone(children))
    assert train.directory.read_summary()["state"] == "interrupted"


def test_ctrl_z_pauses_every_role_and_worker_for_longer_than_their_deadlines(start_train):
    flags = ["--env=tests.support.user_code:Chatty", "--gin_bindings=Env.workers = 1"]
    train = start_train(*flags, "--gin_bindings=Env.step_timeout_s = 6")
    train.train_on()
    train.process.send_signal(signal.SIGTSTP)
    others = [each for each in train.descendants() if each.ppid() != train.process.pid]
    wait_for("all to stop", lambda: {each.status() for each in others} == {psutil.STATUS_STOPPED})
    paused = train.directory.read_summary()
    time.sleep(8)
    assert train.directory.read_summary() == paused

    train.process.send_signal(signal.SIGCONT)
    train.train_on()
    assert all(each.is_running() for each in others)
    assert train.directory.read_summary()["gauges"]["worker_restarts"] == 0
    assert "restarts" not in train.output


def test_a_closed_terminal_saves_the_run_and_no_file_ever_holds_its_password(
    start_train, tmp_path, monkeypatch
):
    def files_with_the_password():
        paths = filter(Path.is_file, tmp_path.rglob("*"))
        return [p for p in paths if p.suffix != ".partial" and b"hunter2" in p.read_bytes()]

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    secret = "--env_kwargs={'at': 'http://me:hunter2@localhost/x'}"
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    train = start_train("--env=tests.support.user_code:with_server", secret)
    signal.signal(signal.SIGHUP, inherited)
    train.train_on()
    assert files_with_the_password() == []
    train.process.send_signal(signal.SIGHUP)
    assert train.process.wait(TIMEOUT_S) == 129
    assert newest_checkpoint(train.directory.checkpoints)
    assert files_with_the_password() == []

    again = start_train("--resume", "--env=tests.support.user_code:with_server")
    assert again.process.wait(TIMEOUT_S) == 2
    assert "Give the value again with --env_kwargs" in again.output


@pytest.mark.parametrize(
    ("fault", "cause"), [("crash", "the gearbox fell out"), ("unmakeable", "no licence left")]
)
def test_a_collector_that_keeps_failing_is_dropped_and_the_rest_go_on(start_train, fault, cause):
    flags = ["--env=tests.support.faulty_envs:SickInTask1", f"--env_kwargs={{'fault': {fault!r}}}"]
    train = start_train(*flags, "--collectors=2", "--max_restarts=1")
    dropped = wait_for("a drop", lambda: train.directory.read_summary().get("dropped_collectors"))
    train.train_on()
    assert list(dropped) == ["collector-1"]
    assert cause in dropped["collector-1"]
    assert cause in train.output.partition("collector-1 is dropped")[2]
