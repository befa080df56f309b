"""Runs with shards, a relay and TLS."""

import re
import socket

import pytest

from distributed.transport.tls import make_certificates
from tests.support import namespaces
from tests.support.cluster import SCALED_OUT, SLEEPY_SAC, flaws_in_records, wait_for


@pytest.fixture
def tls(tmp_path):
    make_certificates(tmp_path / "tls", 1)
    return f"--tls_dir={tmp_path / 'tls'}"


def test_a_run_over_tls_goes_on_without_a_shard_and_its_relay(new_cluster, tls):
    bindings = "SAC.buffer_size = 1024", "SAC.priority_exponent = 0.6"
    cluster = new_cluster(
        *bindings, base=SLEEPY_SAC, flags=[tls], servers=SCALED_OUT, isolated=True
    )

    def fills_to(share):
        cluster.train_on(updates=1)
        wait_for(f"a fill of {share}", lambda: cluster.summary()["gauges"]["queue_fill"] == share)

    cluster.start_all(collectors=1)
    fills_to(1.0)
    plain = int(
        re.findall(r"Started replay server on port (\d+)", cluster["variable_server"].log)[0]
    )
    with namespaces.Host() as other:
        cluster.host().connect("10.78.0.1", other, "10.78.0.2")
        with other.entered():
            socket.create_connection(("10.78.0.1", cluster.ports["variable_server"]), 30).close()
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("10.78.0.1", plain), 30)

    cluster["replay_server-0"].kill()
    cluster["weights_relay"].kill()
    cluster["collector-0"].wait_to_log("now come from the variable server")
    fills_to(0.5)
    cluster.train_on(updates=6)

    cluster.start("replay_server-0")
    cluster.start("weights_relay")
    cluster["collector-0"].wait_to_log("now come from the relay")
    fills_to(1.0)
    assert set(cluster.finish().values()) == {0}
    assert flaws_in_records(cluster.directory) == []


def test_ppo_ends_well_without_a_shard_and_refuses_a_collector_that_names_too_few(new_cluster):
    cluster = new_cluster(servers=SCALED_OUT[:3], flags=["--server_timeout=600"])
    cluster.start_all()
    one = f"--replay_buffer_server_address=127.0.0.1:{cluster.ports['replay_server-1']}"
    assert cluster.start("collector-odd", one).wait() == 2
    assert "replay shards is 1 here, and 2 in" in cluster.roles.pop("collector-odd").log
    cluster.train_on()
    cluster.roles.pop("replay_server-0").kill()
    cluster.train_on(updates=6)
    assert set(cluster.finish().values()) == {0}
    assert flaws_in_records(cluster.directory) == []
