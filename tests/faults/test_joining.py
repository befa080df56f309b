"""Roles that do not fit, addresses that are wrong, and the end of a run."""

import json
import signal
import socket

import pytest

from tests.support.cluster import SERVERS, SLEEPY_PPO, Cluster, wait_for


@pytest.fixture(scope="module")
def running(fork_server, tmp_path_factory):
    with Cluster(fork_server, tmp_path_factory.mktemp("joining"), SLEEPY_PPO) as cluster:
        cluster.start_all(collectors=1)
        cluster.train_on()
        yield cluster


@pytest.mark.parametrize(
    ("flag", "difference"),
    [
        ("--envs_per_collector=4", "Collection.envs_per_collector is 4 here, and 2 in the learner"),
        ("--env_kwargs={'action': 'box'}", "the action space is"),
    ],
)
def test_a_collector_that_differs_is_refused_and_the_run_goes_on(running, flag, difference):
    misfit = running.start("collector-misfit", flag)
    assert misfit.wait() == 2
    assert difference in misfit.log
    assert running.train_on()["gauges"]["collectors"] == 1


def test_a_users_tables_get_the_same_config_in_the_server_as_in_the_learner(new_cluster):
    cluster = new_cluster("Run.algorithm = 'tests.support.fitted_tables:FittedTables'")
    cluster.start_all(collectors=1)
    assert cluster.train_on()["updates"] >= 3


def test_swapped_addresses_are_named(running):
    swapped = running.start(
        "collector-swapped",
        f"--replay_buffer_server_address=localhost:{running.ports['variable_server']}",
        f"--variable_container_server_address=localhost:{running.ports['replay_server']}",
    )
    assert swapped.wait() == 2
    assert "serves rollcast/replay/3, not rollcast/variable/3" in swapped.log
    assert "Correct --variable_container_server_address" in swapped.log


def test_a_busy_port_is_refused_and_the_run_goes_on(running):
    second = running.run("replay_server", f"--port={running.ports['replay_server']}")
    assert second.wait() == 2
    assert f"Cannot serve on port {running.ports['replay_server']}" in second.log
    running.train_on()


def test_status_shows_the_same_run_from_its_directory_and_from_its_servers(running):
    for source in ([f"--root_dir={running.directory.root}"], running.address_flags()):
        command = running.run("status", "--json", *source)
        assert command.wait() == 0
        status = json.loads(command.log)
        roles = {each["role"]: each for each in status["roles"]}
        assert set(roles) == {"learner", "collector", *SERVERS}
        assert roles["collector"]["policy_lag"] >= 0
        # One collector that sleeps cannot feed the learner, whose tickets would let four work.
        assert (status["state"], status["bottleneck"]) == ("running", "collectors")
        assert 1 < status["useful_collectors"] <= 4


def test_a_learner_whose_server_never_answers_writes_nothing(new_cluster):
    cluster = new_cluster()
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        flags = [f"--variable_container_server_address={address}", "--server_timeout=1"]
        learner = cluster.start("learner", *flags)
        assert learner.wait() == 1
    assert f"learner: the variable server at {address} gave no answer in 1 s" in learner.log
    assert not cluster.directory.root.exists()


def test_a_server_gives_up_when_no_learner_comes(new_cluster):
    server = new_cluster().start("variable_server", "--peer_timeout=1")
    assert server.wait() == 1
    assert "no learner has been heard for 1 s" in server.log


def test_idle_roles_keep_the_final_state_and_serve_the_next_learner(new_cluster):
    cluster = new_cluster(flags=["--when_done=idle"])
    for name in SERVERS:
        cluster.start(name, "--linger=0")
    cluster.start("collector-0")
    first = cluster.start("learner", "--total_timesteps=64")
    wait_for("the end", lambda: cluster.summary().get("state") == "finished")

    late = cluster.start("collector-late", "--when_done=exit")
    assert cluster.roles.pop("collector-late").wait() == 0
    assert "The run is over" in late.log

    changed = cluster.start("learner", "--resume", "--policy_kwargs={'net_arch': [9]}")
    assert changed.wait() == 2
    assert "Policy.net_arch" in changed.log
    assert "--init_from" in changed.log

    cluster.start("learner", "--resume", "--total_timesteps=1e8")
    assert cluster.train_on(updates=6)["env_steps"] > 64
    roles = [first, *cluster.roles.values()]
    assert {role.status for role in roles} == {None}
    for role in roles:
        role.send(signal.SIGTERM)
    assert {role.wait() for role in roles} == {143}


def test_only_the_bindings_that_change_a_collectors_work_must_agree(new_cluster):
    cluster = new_cluster(
        "import tests.support.configurables",
        "import tests.support.encoders",
        "Env.wrappers = ['tests.support.configurables:with_late_tip']",
        "Policy.encoder = 'tests.support.encoders:Tunable'",
        "Run.algorithm = 'distributed.extend:PPOBuilder'",  # Its collectors make the network.
    )
    only_its_own = ["--gin_bindings=scorer.weight = 5", "--gin_bindings=Tunable.penalty = 0.1"]
    cluster.start_all(collectors=1, learner_flags=only_its_own)
    cluster.train_on()
    misfits = {
        "Tunable.gain is 2.0 here, and not bound in the learner": "Tunable.gain = 2.0",
        "tip.amount is 3 here, and not bound in the learner": "tip.amount = 3",
    }
    for difference, binding in misfits.items():
        misfit = cluster.start("collector-misfit", f"--gin_bindings={binding}")
        assert misfit.wait() == 2
        assert difference in misfit.log
        cluster["learner"].wait_to_log(difference)
    wait_for("the summary", lambda: len(cluster.summary().get("dropped_collectors", ())) == 2)
    status = cluster.run("status", f"--root_dir={cluster.directory.root}")
    assert status.wait() == 0
    assert all(difference in status.log for difference in misfits)
    assert cluster.train_on()["gauges"]["collectors"] == 1
