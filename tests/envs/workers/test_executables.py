"""Simulator builds: the C example, every part of the protocol, and builds that break it."""

import hashlib
import os
import pathlib
import shlex
import shutil
import signal
import sys

import numpy as np
import pytest

from distributed.config.errors import EnvError, SettingsError
from distributed.config.settings.shared import Env
from distributed.envs.batches.multiplexer import FirstReady
from distributed.envs.spec.actions import as_env_action, flat_actions
from distributed.envs.spec.fields import Field
from tests.support import simulators

SCRIPT = pathlib.Path(__file__).with_name("scripted_build.py")
VERSION_1_SHA256 = "087db21d94567628b91bc936a673f448b9d713f3a5ac3ad3fe99ebf818db22b6"


@pytest.fixture(scope="module")
def chase(tmp_path_factory):
    return simulators.build_c_example(tmp_path_factory.mktemp("chase"))


def scripted(flaw="none", more="", **settings):
    args = f"-S {shlex.quote(str(SCRIPT))} {flaw} {more}"
    return Env(executable=sys.executable, args=args, **settings)


def step(batch, action):
    batch.send(np.array([action] * batch.size, batch.spec.action.dtype))
    return batch.receive()


def test_the_example_under_test_is_the_one_that_version_1_shipped():
    _heading, _, code = simulators.C_EXAMPLE.read_bytes().partition(b"*/")
    assert hashlib.sha256(code).hexdigest() == VERSION_1_SHA256, (
        "Builds in the field were made from this file, and these tests prove that they still "
        "work. Before changing it, copy the old one beside this test and run the tests on both."
    )


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (lambda seen, random: seen[:, 1] > 0, simulators.C_EXAMPLE_BEST_RETURN),
        (lambda seen, random: random.random(len(seen)) < 0.5, simulators.C_EXAMPLE_RANDOM_RETURN),
    ],
    ids=["best", "random"],
)
def test_the_example_pays_what_it_says(workers, chase, policy, expected):
    (batch,) = workers(Env(executable=chase, info_metrics=["catches"]), 64)
    observation, random, total = batch.reset(range(64)), np.random.default_rng(0), 0
    for count in range(1, 201):
        batch.send(policy(observation["observation"], random).astype(np.int64))
        result = batch.receive()
        observation, total = result.observation, total + result.reward.sum()
        assert result.truncated.tolist() == [count % 20 == 0] * 64 and not result.terminated.any()
    assert total / 640 == pytest.approx(expected, abs=0.3)
    assert sum(ending.metrics["catches"] for ending in result.endings) > 0


def test_the_example_renders_and_survives_being_killed(workers, chase):
    (batch,) = workers(Env(executable=chase), 2, render=True)
    batch.reset([0, 1])
    os.kill(batch.pid, signal.SIGKILL)
    assert [step(batch, 1).lost, step(batch, 1).lost] == [True, False]
    picture = batch.render()
    assert picture.shape == (16, 144, 3) and (picture[..., 0] == 255).sum() == 16 * 16


def test_a_build_that_is_deleted_during_the_run_ends_it(workers, chase, tmp_path):
    copy = shutil.copy(chase, tmp_path)
    (batch,) = workers(Env(executable=copy))
    batch.reset([0])
    os.remove(copy)
    os.kill(batch.pid, signal.SIGKILL)
    with pytest.raises(EnvError, match="does not exist"):
        step(batch, 0)


def test_every_kind_of_field_crosses_the_wire(workers):
    (batch,) = workers(scripted(), 2, render=True, first_index=4)
    assert batch.spec.action == Field("action", "multi_discrete", (2,), "int64", (0, 5), (1, 7))
    batch.reset([11, 12])
    result = step(batch, [1, 7])
    assert {name: array[1].tolist() for name, array in result.observation.items()} == {
        "eyes/left": [[0, 1, 2], [3, 4, 5]],
        "state": [12, 1, 4],
        "gear": -1,
        "last_action": [1, 7],
        "lights": [0, 1],
        "action_mask": [True, False, False, True, True],
    }
    assert all(result.observation[field.name].dtype == field.dtype for field in batch.spec.inputs)
    assert result.reward.tolist() == [8, 8]
    assert batch.render() is None


def test_endings_time_limits_and_later_seeds(workers):
    metrics = ["age", "absent", "undeclared"]
    (batch,) = workers(scripted(kwargs={"length": 2}, max_episode_steps=3, info_metrics=metrics), 3)

    def play():
        batch.reset([1, 2, 3])
        step(batch, [0, 6])
        second = step(batch, [0, 6])
        (ending,) = second.endings
        assert (ending.env, ending.metrics) == (0, {"age": 2})
        assert ending.last_observation["state"].tolist() == [1, 2, 0]
        assert ending.last_observation["action_mask"].all()
        assert second.observation["state"][:, 1].tolist() == [0, 2, 2]
        third = step(batch, [0, 6])
        assert third.terminated.tolist() == [False, True, False]
        assert third.truncated.tolist() == [False, True, True]
        return third.observation["state"][:, 0].tolist()

    later_seeds = play()
    assert len({1, 2, 3, *later_seeds}) == 6 and play() == later_seeds


def test_a_build_that_hosts_too_few_is_started_more_often(workers):
    batches = workers(scripted(kwargs={"most_envs": 2}, workers=2), 7, first_index=14)
    assert [batch.size for batch in batches] == [2, 2, 2, 1]
    assert [batch.reset(range(batch.size))["state"][0, 2] for batch in batches] == [14, 15, 16, 17]


def test_strangers_at_the_port_do_not_keep_the_build_out(workers, caplog):
    (batch,) = workers(scripted("strangers"))
    assert batch.reset([9])["state"][0, 0] == 9
    assert "Dropped a connection" in caplog.text


def test_send_does_not_wait_for_a_build_that_reads_nothing(workers):
    (batch,) = workers(scripted("deaf", step_timeout_s=1, max_restarts=0), 4)
    batch.reset(range(4))
    batch.send(np.zeros((4, *batch.spec.action.shape), np.float32))
    with pytest.raises(EnvError, match=r"Env\.step_timeout_s"):
        batch.receive()


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("quits", "exited with status 3 before it connected"),
        ("never_connects", r"never connected within 2 s \(Env.start_timeout_s\)"),
        ("garbage", "malformed HELLO"),
        ("token", "other than ROLLCAST_TOKEN"),
        ("version", "speaks version 3 .* versions 1 to 2"),
        ("composite_in_version_1", "a list of actions needs version 2"),
        ("oversized", "oversized SPACES"),
        ("not_json", "malformed SPACES message: it is not JSON"),
        ("wrong_kind", "kind 99, where SPACES"),
        ("complains", "no such level"),
    ],
)
def test_a_bad_start_is_explained_with_the_end_of_the_log(workers, flaw, message):
    timeout_s = 2 if flaw == "never_connects" else 60
    settings = scripted(flaw, "'a b' --id={worker} $HOME {x};", start_timeout_s=timeout_s)
    with pytest.raises(SettingsError, match=message) as caught:
        workers(settings, first_index=3)
    assert "arguments: ['a b', '--id=3', '$HOME', '{x};']" in str(caught.value)
    assert len(str(caught.value)) < 10_000


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("short_results", "malformed RESULTS message: 82 bytes, where 83"),
        ("no_legal_action", "mask"),
    ],
)
def test_a_build_that_keeps_breaking_the_protocol_ends_the_run(workers, flaw, message):
    (batch,) = workers(scripted(flaw, max_restarts=1))
    batch.reset([0])
    assert step(batch, [0, 6]).lost
    with pytest.raises(EnvError, match=f"(?s){message}.*arguments:"):
        step(batch, [0, 6])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (Env(executable="missing"), "does not exist"),
        (Env(executable="."), "is a folder"),
        (Env(executable="data"), r"chmod \+x data"),
        (Env(executable="junk"), "built for this machine"),
        (Env(executable="junk", args="'open"), "Env.args cannot be split"),
        (Env(executable="junk", kwargs={"a": {1}}), "as JSON"),
        (Env(executable="junk", wrappers=["my:Wrapper"]), "cannot wrap"),
    ],
)
def test_bad_settings_are_refused(workers, tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").touch(0o644)
    (tmp_path / "junk").touch(0o755)
    with pytest.raises(SettingsError, match=message):
        workers(settings)


def test_version_2_carries_the_parts_of_an_action_in_the_builds_order(workers):
    (batch,) = workers(scripted("composite", kwargs={"length": 1}, task_key="age"), 2)
    action = batch.spec.action
    batch.reset([0, 1])
    batch.send(flat_actions(action, {"throttle": [0.1, 2], "gear": [0, 1], "lane": [6, 7]}))
    result = batch.receive()
    assert result.reward.tolist() == [6.1, 10]
    assert result.observation["last_action"][1].tolist() == [1, 7]
    assert [ending.task for ending in result.endings] == ["1"]
    assert as_env_action(action, np.array([1, 7, 0.5])) == {"throttle": 0.5, "gear": 1, "lane": 7}


def test_no_build_waits_for_anothers_reset(workers, tmp_path):
    kwargs = {"length": 2, "reset_after": str(tmp_path / "go")}
    multiplexer, steps = FirstReady(workers(scripted(kwargs=kwargs, workers=2), 2)), [0, 0]

    def step_until(index, count):
        while steps[index] < count:
            for ready, _ in multiplexer.ready():
                steps[ready] += 1
                multiplexer.send(ready, np.array([[0, 5]]))

    for index in range(2):
        multiplexer.reset(index, [index])
    step_until(1, 2)
    step_until(0, steps[0] + 100)
    assert steps[1] == 2  # Its first reset and step.
    (tmp_path / "go").touch()
    step_until(1, 10)
