"""Only a run's own experience is in its replay, and a replay outlives its server."""

import signal
import time

import numpy as np
import pytest
import reverb

from distributed.experience.blocks import BLOCKS
from tests.support.cluster import SERVERS, SLEEPY_SAC, wait_for

SAC = (*SLEEPY_SAC, "Env.id = 'tests.support.known_answers:Paying'", "Env.kwargs = {}")


def sampled(cluster, column, count=200):
    """Returns the values in the first transition of sampled blocks. This takes their samples."""
    client = reverb.Client(f"127.0.0.1:{cluster.ports['replay_server']}")
    blocks = (each.data[0].item() for each in client.sample(BLOCKS, count, emit_timesteps=False))
    index = {"reward": 2, "discount": 3}[column]
    return {round(float(np.frombuffer(block, "f")[index]), 2) for block in blocks}


def stop_with_collectors_waiting_at_the_limiter(cluster):
    cluster.train_on()
    cluster["learner"].send(signal.SIGTERM)
    cluster["learner"].wait()
    client = reverb.Client(f"127.0.0.1:{cluster.ports['replay_server']}")
    sizes = [-1]

    def has_stopped_growing():
        time.sleep(1)
        sizes.append(client.server_info(5)[BLOCKS].current_size)
        return sizes[-1] == sizes[-2]

    wait_for("the limiter to hold the collector", has_stopped_growing)


@pytest.mark.parametrize(
    ("before", "after", "start", "column", "expected"),
    [
        ("--env_kwargs={'reward': 1000}", "--env_kwargs={'reward': 1}", "--force", "reward", 1),
        pytest.param(
            "--gamma=0.99", "--gamma=0.5", "--resume", "discount", 0.5, marks=pytest.mark.slow
        ),
    ],
    ids=["force", "another_gamma"],
)
def test_earlier_blocks_leave_the_replay(new_cluster, before, after, start, column, expected):
    cluster = new_cluster(
        "SAC.save_replay = False", "Run.save_freq = 64", base=SAC, flags=["--when_done=idle"]
    )
    for name in SERVERS:
        cluster.start(name)
    old = cluster.start("collector-old", before)
    cluster.start("learner", before)
    stop_with_collectors_waiting_at_the_limiter(cluster)

    # The stopped learner's settings are no reason to refuse a collector for the next one.
    cluster.start("collector-new", after).wait_to_log("the last learner had other settings")
    cluster.start("learner", start, after)
    summary = cluster.train_on(updates=8)
    assert old.wait() == 2
    assert summary["gauges"]["loss/critic"] < 100
    assert sampled(cluster, column) == {expected}


def test_a_restarted_server_is_refilled_without_restarting_the_learner(new_cluster):
    cluster = new_cluster("SAC.save_replay = True", "Run.save_freq = 256", base=SAC)
    cluster.start_all(collectors=1)
    before = cluster.train_on(updates=24)
    cluster["collector-0"].kill()
    cluster["replay_server"].kill()
    cluster.start("replay_server")

    cluster["learner"].wait_to_log("transitions.")
    # With no collector, only the saved replay can fill the server.
    client = reverb.Client(f"127.0.0.1:{cluster.ports['replay_server']}")
    wait_for("blocks", lambda: client.server_info(5)[BLOCKS].current_size >= 2)
    cluster.start("collector-0")
    after = cluster.train_on(updates=8)
    assert after["learner"]["generation"] == before["learner"]["generation"]
    assert after["gauges"]["queue_fill"] > before["gauges"]["queue_fill"] > 0.3


def test_idle_roles_wait_for_a_learner_beyond_the_peer_timeout(new_cluster):
    cluster = new_cluster(base=SAC)
    names = *SERVERS, "collector-0"
    roles = [cluster.start(name, "--when_done=idle", "--peer_timeout=1") for name in names]
    for role in roles:
        role.wait_to_log("waiting to hear from a learner")
    time.sleep(1)
    assert [role.status for role in roles] == [None, None, None]


def test_a_low_update_ratio_stops_at_the_budget(new_cluster):
    budget = ("Run.total_timesteps = 1024", "Collection.envs_per_collector = 2")
    cluster = new_cluster(*budget, "SAC.updates_per_step = 0.1", "SAC.batch_size = 256", base=SAC)
    cluster.start_all()
    assert cluster["learner"].wait() == 0
    summary = cluster.summary()
    assert summary["env_steps"] == summary["steps"]["received"] == 1024
    assert summary["updates"] == 96


def test_a_collector_sums_returns_by_the_horizon_that_the_learner_has_measured(new_cluster):
    open_horizon = "SAC.horizon = None", "Env.id = 'MountainCarContinuous-v0'"
    cluster = new_cluster(*open_horizon, "SAC.save_replay = False", base=SAC)
    cluster.start_all(collectors=1)
    cluster.train_on()
    assert "SAC.horizon = 'long'" in cluster.directory.config.read_text()
    client = reverb.Client(f"127.0.0.1:{cluster.ports['replay_server']}")
    (block,) = (each.data[0].item() for each in client.sample(BLOCKS, 1, emit_timesteps=False))
    assert np.isclose(np.frombuffer(block, "f"), 0.995**5).any()
