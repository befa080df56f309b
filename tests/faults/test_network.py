"""Cut networks and other hosts, in network namespaces."""

import socket

import pytest

from tests.support import namespaces
from tests.support.cluster import SERVERS, ForkServer, flaws_in_records


def test_a_cut_is_reported_and_recovered_from(new_cluster):
    cluster = new_cluster(isolated=True)
    cluster.start_all()
    cluster.train_on()
    learner = cluster["learner"]

    cluster.cut_off("collector-0")
    learner.wait_to_log("is lost")
    cluster["collector-0"].wait_to_log("60 s for the variable server")
    cluster.train_on(updates=6)
    cluster.reconnect("collector-0")
    learner.wait_to_log("is back")

    # The host of a server vanishes without a word, and another takes its place.
    cluster.cut_off("variable_server")
    learner.wait_to_log("60 s for the variable server")
    cluster["variable_server"].kill()
    cluster.start("variable_server").wait_to_log("serving on port")
    cluster.reconnect("variable_server")
    cluster.train_on(updates=6)

    assert set(cluster.finish().values()) == {0}
    assert flaws_in_records(cluster.directory) == []


def test_another_host_reaches_a_server_only_with_listen_all(new_cluster, isolated_fork_server):
    cluster = new_cluster(isolated=True)
    with namespaces.Host() as other:
        isolated_fork_server.host.connect("10.77.0.1", other, "10.77.0.2")
        for name in SERVERS:
            cluster.start(name).wait_to_log("serving on port")
            with other.entered(), pytest.raises(ConnectionRefusedError):
                socket.create_connection(("10.77.0.1", cluster.ports[name]), timeout=30)
            cluster[name].kill()
            cluster.start(name, "--listen=all").wait_to_log("open on every interface")

        with ForkServer(other) as remote:
            cluster.start("learner")
            cluster.start("collector", *cluster.address_flags("10.77.0.1"), fork_server=remote)
            cluster.train_on()
            assert set(cluster.finish().values()) == {0}
