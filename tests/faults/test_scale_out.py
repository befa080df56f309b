"""Runs with shards, a relay and TLS."""

import contextlib
import re
import shutil
import socket
from pathlib import Path

import psutil
import pytest

from distributed.transport.tls import make_certificates
from tests.support import namespaces
from tests.support.cluster import SCALED_OUT, SLEEPY_SAC, flaws_in_records, wait_for


@pytest.fixture
def tls(tmp_path):
    if not shutil.which("stunnel"):
        pytest.skip("TLS needs stunnel.")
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
    server = psutil.Process(cluster["variable_server"].pid)
    plain = int(
        re.findall(r"Started replay server on port (\d+)", cluster["variable_server"].log)[0]
    )
    with namespaces.Host() as other:
        cluster.host().connect("10.78.0.1", other, "10.78.0.2")
        with other.entered():
            socket.create_connection(("10.78.0.1", cluster.ports["variable_server"]), 30).close()
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("10.78.0.1", plain), 30)

    proxies = server.children() + psutil.Process(cluster["weights_relay"].pid).children()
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
    assert len(proxies) == 3
    wait_for("the proxies to end", lambda: not any(map(is_alive, proxies)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def polled_sets(process):
    """Returns the descriptors in each of its epoll instances."""
    found = []
    for path in Path(f"/proc/{process.pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found.append(set(map(int, re.findall(r"^tfd: +(\d+)", path.read_text(), re.M))))
    return list(filter(None, found))


def test_ppo_ends_well_without_a_shard_and_refuses_a_collector_that_names_too_few(new_cluster):
    cluster = new_cluster(servers=SCALED_OUT[:3], flags=["--server_timeout=600"])
    cluster.start_all()
    one = f"--replay_buffer_server_address=127.0.0.1:{cluster.ports['replay_server-1']}"
    assert cluster.start("collector-odd", one).wait() == 2
    assert "replay shards is 1 here, and 2 in" in cluster.roles.pop("collector-odd").log
    cluster.train_on()
    # With an epoll instance for each call, a shard's answers could lie unread until a probe.
    collector = psutil.Process(cluster["collector-0"].pid)
    (polled,) = polled_sets(collector)
    assert len(polled & {each.fd for each in collector.net_connections()}) == 3
    cluster.roles.pop("replay_server-0").kill()
    cluster.train_on(updates=6)
    assert set(cluster.finish().values()) == {0}
    assert flaws_in_records(cluster.directory) == []
