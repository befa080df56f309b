"""SIGSTOP, and two learners for one run."""

import json
import signal

from distributed.storage.checkpoints import newest_checkpoint
from tests.support.cluster import SERVERS, flaws_in_records, wait_for


def lost_roles(cluster):
    status = cluster.run("status", f"--root_dir={cluster.directory.root}", "--json")
    assert status.wait() == 0
    return [each["role"] for each in json.loads(status.log)["roles"] if each["lost"]]


def test_each_frozen_role_is_reported_and_taken_back(new_cluster):
    cluster = new_cluster()
    cluster.start_all()
    cluster.train_on()
    # The role, who notices, and what that one says of the loss and of the return.
    for name, witness, gone, back in (
        ("collector-0", "learner", "is lost: no heartbeat", "is back"),
        ("replay_server", "learner", "60 s for the replay server", "answers."),
        ("learner", "variable_server", "to hear from a learner", "a learner is heard"),
    ):
        losses, returns = (cluster[witness].log.count(text) for text in (gone, back))
        cluster[name].send(signal.SIGSTOP)
        cluster[witness].wait_to_log(gone, losses + 1)
        binary = name.partition("-")[0]
        wait_for("status to show it", lambda binary=binary: binary in lost_roles(cluster))
        if binary == "collector":
            cluster.train_on(updates=6)
        cluster[name].send(signal.SIGCONT)
        cluster[witness].wait_to_log(back, returns + 1)
        cluster.train_on()
    assert set(cluster.finish().values()) == {0}
    assert flaws_in_records(cluster.directory) == []


def test_a_second_learner_is_refused_until_the_first_is_frozen_and_then_replaces_it(
    new_cluster, tmp_path
):
    cluster, elsewhere = new_cluster("Run.save_freq = 64"), new_cluster()
    cluster.start_all(collectors=1)
    cluster.train_on()
    first = cluster["learner"]

    same_directory = elsewhere.start("learner", f"--root_dir={cluster.directory.root}", "--resume")
    same_servers = cluster.start("learner-2", f"--root_dir={tmp_path / 'other'}")
    assert (same_directory.wait(), cluster.roles.pop("learner-2").wait()) == (2, 2)
    assert "Another learner is training in" in same_directory.log
    assert f"process id {first.pid}, is using these servers" in same_servers.log
    assert not (tmp_path / "other").exists()

    cluster.train_on()
    first.send(signal.SIGSTOP)
    cluster.start("learner", "--resume")
    # The frozen learner's open requests would swallow these updates' unrolls.
    summary = cluster.train_on(updates=10)
    assert summary["learner"]["generation"].startswith("000002")
    assert "Waiting out an earlier learner's lease" in cluster["learner"].log

    first.send(signal.SIGCONT)
    assert first.wait() == 2
    assert "Another learner has taken over" in first.log
    cluster.train_on()
    assert set(cluster.finish().values()) == {0}
    assert flaws_in_records(cluster.directory) == []
    saved = newest_checkpoint(cluster.directory.checkpoints).state["counters"]
    assert saved["trained"] == cluster.summary()["env_steps"]


def test_roles_give_up_on_a_server_that_stays_frozen(new_cluster):
    cluster = new_cluster()
    for name in SERVERS:
        cluster.start(name).wait_to_log("serving on port")
    roles = [cluster.start(name, "--server_timeout=8") for name in ("learner", "collector")]
    cluster.train_on()
    cluster["variable_server"].send(signal.SIGSTOP)

    assert [role.wait() for role in roles] == [1, 1]
    for role in roles:
        assert f":{cluster.ports['variable_server']} gave no answer in 8 s" in role.log
        assert "Traceback" not in role.log
    assert "gave no answer" in (cluster.directory.root / "failed").read_text()
    assert cluster["replay_server"].wait() == 1
    saved = newest_checkpoint(cluster.directory.checkpoints).state["counters"]
    assert saved["trained"] == cluster.summary()["env_steps"]
