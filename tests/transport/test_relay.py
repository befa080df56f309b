"""Weights reach collectors through a relay, or around one that is lost or behind."""

import contextlib

import numpy as np
import pytest
import reverb

from distributed.config.errors import SettingsError
from distributed.config.settings.options import LaunchOptions
from distributed.process.threads import start_thread
from distributed.roles.server import relay_weights
from distributed.transport import weights as module
from distributed.transport.addresses import Address
from distributed.transport.connection import Connection
from distributed.transport.items import Weights
from distributed.transport.tables import VERSION, WEIGHTS, Table, identity_table, relay_tables
from distributed.transport.weights import Publisher, RelaySubscriber, Subscriber
from tests.support.cluster import TIMEOUT_S, wait_for
from tests.support.ports import reserve_port
from tests.support.table_servers import table_servers


@pytest.fixture(scope="module")
def serve():
    with table_servers() as serve:
        yield serve


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:

        def connect(kind, port):
            connection = Connection("test", kind, Address("127.0.0.1", port, "--at"), TIMEOUT_S)
            return stack.enter_context(contextlib.closing(connection))

        yield connect


@pytest.fixture
def variables(serve, connect):
    names = identity_table("variable"), WEIGHTS, VERSION
    variables = connect("variable", serve([Table(name, "latest") for name in names]))
    variables.wait_until_answering()
    return variables


def publish(variables, version):
    (publisher := Publisher(variables)).publish(
        Weights("1", version, {"policy": np.full(50_000, version, np.float32)})
    )
    assert publisher._writer.flush(TIMEOUT_S)


def fetched(subscriber, version):
    return wait_for("the weights", lambda: subscriber.newest("1", version, 1.0)).vectors["policy"][
        -1
    ]


def fetches(connection):
    info = reverb.Client(str(connection.address)).server_info(int(TIMEOUT_S))[WEIGHTS]
    return info.rate_limiter_info.sample_stats.completed


def test_large_weights_are_fetched_only_when_their_version_will_do_and_is_new(variables):
    subscriber = Subscriber(variables)
    for version in (1, 2):
        publish(variables, version)
        assert [fetched(subscriber, version) for _ in range(3)] == [version] * 3
        assert subscriber.newest("1", version + 1, 1.0) is None
    assert fetches(variables) == 2


def test_the_variable_server_sends_each_version_once_for_all_clients_of_a_relay(
    serve, connect, variables, monkeypatch
):
    monkeypatch.setattr(module, "_RELAY_PATIENCE_S", TIMEOUT_S)
    relay = connect("relay", serve(relay_tables()))
    start_thread("relay", relay_weights, variables, relay)
    subscribers = [RelaySubscriber(relay, variables) for _ in range(5)]
    for version in (1, 2, 3):
        publish(variables, version)
        assert [fetched(each, version) for each in subscribers] == [version] * 5
    assert (fetches(variables), fetches(relay)) == (3, 15)


def test_a_relay_that_is_away_or_has_old_weights_is_passed_over(
    serve, connect, variables, monkeypatch
):
    monkeypatch.setattr(module, "_RELAY_PATIENCE_S", 0.2)
    publish(variables, 2)
    behind = connect("relay", serve(relay_tables()))
    behind.wait_until_answering()
    publish(behind, 1)
    with reserve_port() as unused:
        for relay in (behind, connect("relay", unused.getsockname()[1])):
            assert fetched(RelaySubscriber(relay, variables), 2) == 2


def test_another_server_is_refused_as_a_relay(connect, variables):
    subscriber = RelaySubscriber(connect("relay", variables.address.port), variables)
    with pytest.raises(SettingsError, match="serves rollcast/variable"):
        fetched(subscriber, 1)


def test_relays_are_refused_where_they_would_go_unused(load):
    with pytest.raises(
        SettingsError, match=r"a weights relay and Run\.deterministic, which do not"
    ):
        LaunchOptions(weights_relays=1).check(load(deterministic=True))


def test_an_empty_relay_is_passed_over_while_a_fetch_from_it_waits(
    serve, connect, variables, monkeypatch
):
    monkeypatch.setattr(module, "_RELAY_PATIENCE_S", 0.2)
    publish(variables, 1)
    (empty := connect("relay", serve(relay_tables()))).wait_until_answering()
    subscriber = RelaySubscriber(empty, variables)
    subscriber._relayed.is_fetching = True  # As if the relay had restarted during a fetch.
    assert fetched(subscriber, 1) == 1
