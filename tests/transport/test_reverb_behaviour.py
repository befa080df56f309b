"""Our client against real Reverb servers, and beside Reverb's own client."""

import contextlib
import queue
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import reverb

from distributed.config.errors import DeadlineError, SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.coordination import tickets
from distributed.coordination.inbox import ServerInbox
from distributed.coordination.tickets import TicketLedger
from distributed.experience.messages import UnrollMessage
from distributed.process.threads import separate_thread_faults
from distributed.reporting.records.counters import Counters
from distributed.transport.addresses import Address
from distributed.transport.connection import Connection
from distributed.transport.items import Weights, pack, unpack
from distributed.transport.tables import TICKETS, UNROLLS, VERSION, WEIGHTS, Table, identity_table
from distributed.transport.weights import Publisher, Subscriber
from tests.support.cluster import TIMEOUT_S, wait_for
from tests.support.ports import reserve_port
from tests.support.table_servers import table_servers

OUTAGE_S = 12  # By then gRPC waits over 5 s between its attempts.
TABLES = [
    *(Table(name, "latest") for name in (identity_table("variable"), "latest", WEIGHTS, VERSION)),
    Table("queue", "queue", 1),
    Table("mailbox", "mailbox", 2),
    Table(TICKETS, "mailbox", 100),
    Table(UNROLLS, "queue", 100),
]


def connect(port, timeout_s=TIMEOUT_S):
    return contextlib.closing(
        Connection("test", "variable", Address("127.0.0.1", port, "--at"), timeout_s)
    )


@pytest.fixture(scope="module")
def serve():
    with table_servers() as serve:
        yield serve


@pytest.fixture
def port(serve):
    return serve(TABLES)


@pytest.fixture
def connection(port):
    with connect(port) as connection:
        connection.wait_until_answering()
        yield connection


def put(connection, table, *contents):
    writer = connection.writer()
    for content in contents:
        writer.put(table, content)
    assert writer.flush(TIMEOUT_S)


def weights(generation="1", version=0):
    return Weights(generation, version, {"policy": np.float32([version])})


def test_latest_keeps_one_item_for_every_reader_with_its_trailing_zeros(connection):
    put(connection, "latest", b"old", b"new\0\0")
    reader = connection.reader("latest", bytes)
    assert [reader.read(TIMEOUT_S) for _ in range(2)] == [b"new\0\0"] * 2


def test_a_mailbox_drops_its_oldest_and_hands_out_the_rest_once_in_order(connection):
    put(connection, "mailbox", b"1", b"2", b"3")
    reader = connection.reader("mailbox", bytes)
    assert [reader.read(TIMEOUT_S), reader.read(TIMEOUT_S)] == [b"2", b"3"]
    assert reader.read(0.1) is None
    put(connection, "mailbox", b"4")
    assert reader.read(TIMEOUT_S) == b"4"  # The read that timed out has not lost it.


def test_an_item_whose_flush_timed_out_arrives_later_and_once(connection):
    writer, reader = connection.writer(), connection.reader("queue", bytes)
    for content in (b"1", b"2", b"3"):
        writer.put("queue", content)
    assert not writer.flush(0.1)
    assert [reader.read(TIMEOUT_S) for _ in range(3)] == [b"1", b"2", b"3"]
    assert writer.flush(TIMEOUT_S)
    assert reader.read(0.1) is None


def test_a_writer_keeps_what_is_put_before_the_server_is_there(serve):
    with reserve_port() as holder, connect(port := holder.getsockname()[1]) as connection:
        writer = connection.writer()
        writer.put("queue", b"early")
        assert not writer.flush(0.01)
        serve(TABLES, port)
        wait_for("the item to be sent", lambda: writer.flush(0.1))
        assert connection.reader("queue", bytes).read(TIMEOUT_S) == b"early"


def test_after_a_long_outage_everything_goes_on_with_the_empty_server_in_its_place(serve):
    arrived = queue.Queue()
    with reserve_port() as holder, connect(port := holder.getsockname()[1]) as connection:
        reader, writer = connection.reader("mailbox", bytes), connection.writer()
        connection.subscribe(UNROLLS, arrived.put)
        with table_servers() as serve_for_a_while:
            serve_for_a_while(TABLES, port)
            connection.wait_until_answering()
            connection.require([Table(TICKETS, "mailbox", 100)])
            put(connection, "latest", b"lost")
            assert reader.read(0.1) is None
        writer.put(UNROLLS, b"during")
        time.sleep(OUTAGE_S)
        assert not connection.answering

        serve([table for table in TABLES if table.name != TICKETS], port)
        wait_for("the item to be sent", lambda: writer.flush(0.1))
        assert arrived.get(timeout=TIMEOUT_S) == b"during"
        put(connection, "mailbox", b"after")
        assert wait_for("the read", lambda: reader.read(0.1)) == b"after"
        assert connection.sizes["latest"] == 0
        with pytest.raises(SettingsError, match="needs the table 'tickets'"):
            wait_for("the refusal", connection.check)


def test_a_busy_port_is_refused_though_reverb_would_share_it(serve, port):
    with pytest.raises(SettingsError, match=f"Cannot serve on port {port}"):
        serve(TABLES, port)


def test_a_port_that_accepts_and_never_answers_runs_into_the_deadline():
    with (
        socket.create_server(("127.0.0.1", 0)) as mute,
        connect(mute.getsockname()[1], timeout_s=1) as connection,
        pytest.raises(DeadlineError, match=r"gave no answer in 1 s.*correct --at"),
    ):
        connection.wait_until_answering()


def test_a_server_of_another_protocol_version_is_refused(serve):
    with (
        connect(serve([Table("rollcast/variable/99", "latest")])) as connection,
        pytest.raises(SettingsError, match="serves rollcast/variable/99, not rollcast/variable/3"),
    ):
        connection.wait_until_answering()


def test_a_server_with_other_tables_is_refused(connection):
    with pytest.raises(SettingsError, match=r"room for 5 items.*has room for 1 items"):
        connection.require([Table("queue", "queue", 5)])


def test_a_closed_subscriber_takes_nothing_once_it_has_been_swept(port, connection):
    old, new = queue.Queue(), queue.Queue()
    with connect(port) as earlier:
        earlier.subscribe(UNROLLS, old.put)
        put(connection, UNROLLS, b"first")
        assert old.get(timeout=TIMEOUT_S) == b"first"
    connection.sweep([UNROLLS])
    connection.subscribe(UNROLLS, new.put)
    put(connection, UNROLLS, b"second", b"third")
    assert [new.get(timeout=TIMEOUT_S) for _ in range(2)] == [b"second", b"third"]
    assert old.empty()


def test_the_inbox_counts_duplicates_and_earlier_generations_and_survives_junk(connection):
    def message(sequence, generation="2"):
        return UnrollMessage("c", sequence, generation, 0, None, None, 10).packed()

    counters, taken = Counters(), []
    inbox = ServerInbox(connection, TicketLedger(print, dict, set), "2", counters)
    put(connection, UNROLLS, message(0, "1"), b"junk", message(1), message(1), message(2))
    wait_for("every item", lambda: taken.extend(inbox.take(0.1)) or counters.received == 40)
    assert [each.sequence for each in taken] == [1, 2]
    assert (counters.stale, counters.duplicate) == (10, 10)


def test_the_inbox_opens_unrolls_before_they_are_asked_for_and_passes_on_a_fault(connection):
    def send(sequence, generation, arrays):
        message = UnrollMessage("c", sequence, generation, 0, None, None, 10, arrays=arrays)
        put(connection, UNROLLS, message.packed())

    inbox, opened = ServerInbox(connection, TicketLedger(print, dict, set), "2", Counters()), []
    inbox.update_queue(load_config(Sources()), lambda _, x: opened.append(x["x"].item()) or "open")
    send(0, "1", {})
    send(1, "2", {"x": np.array([7])})
    wait_for("both", lambda: len(inbox) == 2)
    assert opened == [7]
    assert [message.unroll for message in inbox.take(0)] == ["open"]
    send(2, "2", {})
    with pytest.raises(KeyError, match="x"):
        inbox.take(TIMEOUT_S)


def test_only_a_ticket_that_is_neither_waiting_nor_held_expires(connection, monkeypatch):
    monkeypatch.setattr(tickets, "EXPIRY_S", 0.2)
    ledger, reader = (
        tickets.ledger_on(connection, held=lambda: {1}),
        connection.reader(TICKETS, bytes),
    )
    for _ in range(3):
        ledger.issue(weights())
    assert [unpack(reader.read(TIMEOUT_S)).header["ticket"] for _ in range(2)] == [0, 1]
    wait_for("the table's size", lambda: connection.sizes[TICKETS] == 1)
    assert [ticket.number for ticket in wait_for("an expiry", ledger.remove_expired)] == [0]
    assert list(ledger.outstanding) == [1, 2]


def test_weights_that_an_earlier_learner_overwrote_are_published_again(connection):
    publisher, subscriber = Publisher(connection), Subscriber(connection)
    publisher.publish(weights("2", 7))
    wait_for("the weights", lambda: subscriber.newest("2", 7, 0.1))
    earlier = Publisher(connection)
    earlier.publish(weights("1", 9))
    wait_for("the older weights", lambda: subscriber.newest("1", 9, 0.1))
    fetched = wait_for("a refill", lambda: publisher.refill() or subscriber.newest("2", 7, 0.1))
    assert fetched.vectors["policy"].tolist() == [7]


@pytest.mark.parametrize("size", [1, 6_000, 9_000_000])
def test_reverbs_own_client_reads_what_we_write_and_the_other_way_round(port, connection, size):
    theirs = reverb.Client(f"127.0.0.1:{port}")
    content = np.random.default_rng(size).bytes(size - 1) + b"\0"
    writer = connection.writer()
    writer.put("latest", content, priority=2.5)
    assert writer.flush(TIMEOUT_S)
    (sample,) = theirs.sample("latest", emit_timesteps=False)
    assert (sample.data[0].item(), sample.info.priority) == (content, 2.5)

    with theirs.trajectory_writer(1) as their_writer:
        their_writer.append([np.array(content[::-1], dtype=object)])
        their_writer.create_item("latest", 3.5, [their_writer.history[0][-1]])
    ours = next(connection.samples_with_keys("latest"))
    assert (ours.content, ours.priority, ours.table_size) == (content[::-1], 3.5, 1)

    connection.update_priorities("latest", {ours.key: 7.0})
    assert next(theirs.sample("latest", emit_timesteps=False)).info.priority == 7.0
    connection.empty(["latest"])
    assert theirs.server_info(int(TIMEOUT_S))["latest"].current_size == 0


def test_a_tensor_of_another_kind_is_refused_without_being_decoded(port, connection, caplog):
    reverb.Client(f"127.0.0.1:{port}").insert([np.arange(5.0), np.ones(3, int)], {TICKETS: 1.0})
    put(connection, TICKETS, pack({"other": "fields"}), weights().packed())
    fetched = connection.reader(TICKETS, Weights.unpacked).read(TIMEOUT_S)
    assert fetched.vectors["policy"].tolist() == [0]
    (warning,) = caplog.messages
    assert "'tickets'" in warning and "is refused: Rollcast did not write it" in warning


def test_an_item_for_a_table_that_the_server_lacks_is_an_error_and_no_endless_wait(port):
    with separate_thread_faults(), connect(port) as connection:
        connection.writer().put("absent", b"item")
        with pytest.raises(SettingsError, match=r"(?s)lacks a table.*absent"):
            wait_for("the error", connection.check)


def test_a_grpc_server_that_is_not_reverb_is_refused():
    other = grpc.server(ThreadPoolExecutor(1))
    port = other.add_insecure_port("127.0.0.1:0")
    other.start()
    with (
        separate_thread_faults(),
        connect(port) as connection,
        pytest.raises(SettingsError, match=r"is a gRPC server, but not Reverb\. Correct --at"),
    ):
        connection.wait_until_answering()
    other.stop(0)
