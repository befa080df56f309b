"""SIGKILL, and a start by hand."""

import json

import pytest
import reverb

from distributed.experience.blocks import BLOCKS
from distributed.storage.checkpoints import newest_checkpoint
from tests.support.cluster import SERVERS, SLEEPY_SAC, flaws_in_records, wait_for


def saved_steps(cluster):
    checkpoint = newest_checkpoint(cluster.directory.checkpoints)
    return checkpoint.state["counters"]["trained"] if checkpoint else 0


def assert_ends_well(cluster):
    assert set(cluster.finish().values()) == {0}
    assert cluster.directory.outcome() == "finished"
    assert flaws_in_records(cluster.directory) == []


def test_ppo_survives_the_loss_of_each_collector_server_and_the_evaluator(new_cluster):
    cluster = new_cluster("Evaluation.freq = 64")
    cluster.start_all("evaluator")
    generation = cluster.train_on()["learner"]["generation"]

    # Each dies holding a ticket or asking for one, and the learner must make up for both.
    for task in (0, 1):
        cluster[f"collector-{task}"].kill()
    cluster["evaluator"].kill()
    del cluster.roles["collector-1"]
    cluster.start("collector-0", "--task=0")
    cluster.start("evaluator")
    cluster["learner"].wait_to_log("is lost", times=2)
    cluster.train_on()

    for server in SERVERS:
        cluster[server].kill()
        cluster.start(server).wait_to_log("serving on port")
        cluster.train_on(updates=6)

    scores = cluster["learner"].log.count("scores")
    cluster["learner"].wait_to_log("scores", times=scores + 1)
    assert cluster.summary()["learner"]["generation"] == generation
    assert_ends_well(cluster)


def test_a_killed_learner_goes_on_from_its_last_checkpoint_or_from_nothing(new_cluster):
    cluster = new_cluster("Run.save_freq = 0")
    cluster.start_all(collectors=1)
    cluster.train_on()
    wait_for("rows to lose", lambda: cluster.directory.monitor.read_text().count("\n") > 2)
    cluster["learner"].kill()
    assert saved_steps(cluster) == 0

    cluster.start("learner", "--resume", "--gin_bindings=Run.save_interval_s = 1")
    wait_for("two timed saves", lambda: cluster["learner"].log.count("Saved") >= 2)
    cluster["learner"].kill()
    newest = newest_checkpoint(cluster.directory.checkpoints).folder
    next(newest.glob("variables.data*")).write_bytes(b"torn")
    before = newest_checkpoint(cluster.directory.checkpoints).folder

    learner = cluster.start("learner", "--resume", "--learning_rate=0.01")
    cluster.train_on()
    assert f"{newest} is damaged" in learner.log
    assert f"Restored {before}" in learner.log
    assert cluster["collector-0"].log.count("joined") == 3
    assert_ends_well(cluster)


def test_sac_survives_the_loss_of_the_replay_server_and_of_the_learner(new_cluster):
    cluster = new_cluster("Run.save_freq = 64", base=SLEEPY_SAC)
    cluster.start_all(collectors=1)
    cluster.train_on()

    cluster["replay_server"].kill()
    cluster.start("replay_server").wait_to_log("serving on port")
    cluster.train_on(updates=10)
    # Not the learner's gauge, which shows the old server's size until its next probe.
    client = reverb.Client(f"127.0.0.1:{cluster.ports['replay_server']}")
    wait_for("blocks", lambda: client.server_info(60)[BLOCKS].current_size >= 8)
    table = client.server_info(60)[BLOCKS]
    fill = table.current_size / table.max_size

    cluster["learner"].kill()
    steps = saved_steps(cluster)
    cluster.start("learner", "--resume")
    summary = cluster.train_on(updates=1)
    assert summary["env_steps"] >= steps > 0
    assert summary["gauges"]["queue_fill"] >= fill  # The replay has outlived the learner.
    assert_ends_well(cluster)


@pytest.mark.parametrize("server", SERVERS)
def test_a_server_that_is_away_at_the_end_still_hears_of_it(new_cluster, server):
    cluster = new_cluster()
    cluster.start_all(collectors=1)
    cluster.train_on()
    cluster[server].kill()
    cluster["learner"].order("stop")
    wait_for("the end", cluster.directory.outcome)
    cluster.start(server)
    assert_ends_well(cluster)
    assert json.loads(cluster.directory.summary.read_text())["state"] == "finished"
