import socket
import urllib.request

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from distributed.config.errors import SettingsError
from distributed.reporting.trackers.prometheus import serving_idle_metric, serving_metrics
from tests.support.ports import reserve_port


@pytest.fixture
def port():
    with reserve_port() as holder:
        return holder.getsockname()[1]


def scrape(port, host="127.0.0.1"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{host}:{port}/metrics", timeout=60) as answer:
        families = text_string_to_metric_families(answer.read().decode())
    return {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}


def test_each_scrape_shows_the_newest_summary(port):
    summary = {}
    with serving_metrics(lambda: summary, port, "loopback"):
        assert scrape(port) == {("rollcast_state", "starting"): 1}
        summary |= {
            "state": "running",
            "env_steps": 4096,
            "train_return": None,
            "steps": {"stale": 3},
            "timers": {"learner": {"waiting": 1.5}},
            "gauges": {"useful_collectors": 12, "train/return": -2.0},
        }
        assert scrape(port) == {
            ("rollcast_state", "running"): 1,
            ("rollcast_env_steps_total",): 4096,
            ("rollcast_useful_collectors",): 12,
            ("rollcast_steps_total", "stale"): 3,
            ("rollcast_phase_seconds_total", "waiting", "learner"): 1.5,
            ("rollcast_scalar", "train/return"): -2,
        }


def test_no_collector_is_useful_without_a_learner(port):
    learners = []
    with serving_idle_metric(lambda: bool(learners), port, "loopback"):
        assert scrape(port) == {("rollcast_useful_collectors",): 0}
        learners.append("reports its own number")
        assert scrape(port) == {}


def test_it_listens_on_loopback_only_while_the_block_lasts(port):
    def hosts():
        return [c.laddr.ip for c in psutil.Process().net_connections() if c.laddr.port == port]

    with serving_metrics(dict, port, "loopback"):
        assert hosts() == ["127.0.0.1"]
    assert hosts() == []


def has_ipv6_loopback():
    return any(each.address == "::1" for each in psutil.net_if_addrs()["lo"])


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_listening_to_all_covers_both_kinds_of_address(port, host):
    if host == "[::1]" and not (socket.has_dualstack_ipv6() and has_ipv6_loopback()):
        pytest.skip("This machine has no IPv6.")
    with serving_metrics(dict, port, "all"):
        assert scrape(port, host) == {("rollcast_state", "starting"): 1}


def test_a_busy_port_is_refused(port):
    first, second = (serving_metrics(dict, port, "loopback") for _ in range(2))
    with first, pytest.raises(SettingsError, match="another --metrics_port"), second:
        pytest.fail("It served.")
