"""SIGTERM, Ctrl-C and a disk that takes no more."""

import contextlib
import json
import os
import resource
import signal
import subprocess

import pytest
import tensorflow as tf

from distributed.storage.checkpoints import newest_checkpoint
from tests.support.cluster import flaws_in_records, wait_for


def saved_counters(cluster):
    return newest_checkpoint(cluster.directory.checkpoints).state["counters"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_every_role_leaves_a_checkpoint_of_the_last_update(new_cluster, number):
    cluster = new_cluster("Run.save_freq = 0")
    cluster.start_all("evaluator", collectors=1)
    cluster.train_on()
    for role in cluster.roles.values():
        role.send(number)

    assert {role.wait() for role in cluster.roles.values()} == {128 + number}
    summary = cluster.summary()
    assert (summary["state"], cluster.directory.outcome()) == ("interrupted", None)
    assert saved_counters(cluster)["trained"] == summary["env_steps"] > 0
    assert flaws_in_records(cluster.directory) == []


def test_a_signal_during_an_endless_update_saves_the_update_before_it(new_cluster):
    cluster = new_cluster(
        "Run.algorithm = 'tests.support.slow_learning:SlowBuilder'", "Run.save_freq = 0"
    )
    cluster.start_all(collectors=1)
    cluster["learner"].wait_to_log("An update of 3600 s")
    cluster["learner"].send(signal.SIGTERM)

    assert cluster["learner"].wait() == 143
    checkpoint = newest_checkpoint(cluster.directory.checkpoints)
    calls = tf.train.load_variable(checkpoint.prefix, "training/calls/.ATTRIBUTES/VARIABLE_VALUE")
    assert calls == saved_counters(cluster)["updates"] == 2
    assert cluster.summary()["state"] == "interrupted"
    assert flaws_in_records(cluster.directory) == []


def test_a_collector_leaves_although_its_environment_ignores_the_signal(new_cluster):
    cluster = new_cluster(
        "Env.id = 'tests.support.stubborn_env:Stubborn'",
        "Env.tolerate = ['shared_state']",  # So that no other process meets the environment first.
    )
    collector = cluster.start("collector")
    collector.wait_to_log("Stubborn is stuck")
    collector.send(signal.SIGTERM)
    assert collector.wait(timeout_s=60) == 143  # Its own deadline is twice as far off.


def test_a_full_disk_ends_the_run_and_leaves_the_earlier_checkpoint_usable(new_cluster):
    cluster = new_cluster("Run.save_freq = 64", "Run.keep_checkpoints = 1")
    cluster.start_all(collectors=1)
    learner = cluster["learner"]
    learner.wait_to_log("Saved")
    resource.prlimit(learner.pid, resource.RLIMIT_FSIZE, (64, 64))

    assert learner.wait() == 1
    assert "Free some space" in learner.log
    assert "Traceback" not in learner.log
    assert {role.wait() for role in cluster.roles.values()} == {1}
    assert "the run has failed" in cluster["collector-0"].log

    steps = saved_counters(cluster)["trained"]
    cluster.start_all(collectors=1, learner_flags=["--resume"])
    wait_for("a later checkpoint", lambda: "Saved" in cluster["learner"].log)
    assert set(cluster.finish().values()) == {0}
    assert f"step-{steps:012d}" in cluster["learner"].log.partition("Restored")[2].splitlines()[0]
    assert flaws_in_records(cluster.directory) == []


def test_a_run_that_fills_its_disk_is_marked_as_failed_with_the_cause(new_cluster):
    cluster = new_cluster()
    (root := cluster.directory.root).mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "own", root]).returncode:
        pytest.skip("A small disk needs root.")
    try:
        cluster.start_all(collectors=1)
        cluster.train_on()
        with (root / "ballast").open("wb", 0) as ballast, contextlib.suppress(OSError):
            while cluster["learner"].status is None:
                ballast.write(bytes(4096))
        assert cluster["learner"].wait() == 1
        assert "No space left" in (root / "failed").read_text()
        assert status_of(cluster) == cluster.summary()["state"] == "failed"
    finally:
        subprocess.run(["umount", "--lazy", root], check=True)


def block_the_next_write(cluster):
    with contextlib.suppress(FileExistsError):
        os.mkfifo(cluster.directory.root / "summary.json.partial")
        return True
    return False


@pytest.mark.slow
def test_a_write_that_hangs_for_good_ends_the_learner(new_cluster):
    cluster = new_cluster()
    for name in ("replay_server", "variable_server", "collector"):
        cluster.start(name)
    cluster.start("learner", "--peer_timeout=30")
    cluster.train_on()
    wait_for("a blocked write", lambda: block_the_next_write(cluster))
    assert cluster["learner"].wait() == 1
    assert "a write to --root_dir took over 30 s" in cluster["learner"].log


def test_heartbeats_go_on_while_a_write_to_the_disk_hangs(new_cluster):
    cluster = new_cluster()
    cluster.start_all(collectors=1)
    cluster.train_on()

    def steps_on_the_server():
        status = cluster.run("status", *cluster.address_flags(), "--json")
        assert status.wait() == 0
        return json.loads(status.log[status.log.index("{\n") :])["env_steps"]

    wait_for("a blocked write", lambda: block_the_next_write(cluster))
    on_disk = cluster.summary()["env_steps"]
    wait_for("later heartbeats", lambda: steps_on_the_server() > on_disk + 1000)
    assert cluster.summary()["env_steps"] == on_disk


def test_status_does_not_call_a_run_with_a_killed_learner_running(new_cluster):
    cluster = new_cluster()
    cluster.start_all(collectors=1)
    cluster.train_on()
    cluster["learner"].kill()
    assert status_of(cluster) == "dead"


def status_of(cluster):
    status = cluster.run("status", f"--root_dir={cluster.directory.root}", "--json")
    assert status.wait() == 0
    return json.loads(status.log)["state"]
