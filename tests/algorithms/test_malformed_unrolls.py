"""An unroll that is not in the run's form is dropped, and its sender is named."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

from distributed.algorithms.datasets import Supply
from distributed.algorithms.in_process import Collector
from distributed.coordination.inbox import ServerInbox
from distributed.coordination.tickets import TicketLedger
from distributed.experience.messages import UnrollMessage
from distributed.reporting.records.counters import Counters
from distributed.transport.items import Weights
from tests.support.in_process import make_builder


@pytest.fixture(scope="module")
def healthy():
    builder = make_builder()
    unroll = Collector(builder).collected(builder.make_actor().flat_weights().numpy()).unroll
    arrays = builder.make_packer()(unroll).arrays
    return builder, UnrollMessage("collector-well", 0, "1", 0, None, None, 128, arrays=arrays)


def without(name):
    return lambda arrays: {"arrays": {key: x for key, x in arrays.items() if key != name}}


def changed(name, change):
    return lambda arrays: {"arrays": arrays | {name: change(arrays.get(name))}}


@pytest.mark.parametrize(
    ("damage", "flaw"),
    [
        (without("log_prob"), "lacks the array 'log_prob'"),
        (without("extra/discounted_return"), "lacks the extra array 'discounted_return'"),
        (changed("reward", lambda x: x[1:]), "'reward' is float32[15, 8], and not float32[16, 8]"),
        (changed("valid", np.ravel), "its steps have the shape [128]"),
        (changed("observation/observation", lambda x: x[:5]), "'observation' is float32[5,"),
        (changed("choice", np.float64), "'choice' is float64[1], and in the others int32[1]"),
        (changed("tasks", lambda _: np.ones(3, np.uint8)), "tasks cannot be read"),
        (lambda _: {"episodes": [["much", 1, {}]]}, "its report cannot be read"),
        (lambda _: {"timers": None}, "its report cannot be read"),
        (lambda _: {"sequence": "first"}, "has another type"),
    ],
)
def test_it_is_dropped_and_the_next_is_trained_on(healthy, caplog, damage, flaw):
    builder, message = healthy
    server, counters = SimpleNamespace(), Counters()
    server.subscribe = lambda _, deliver: setattr(server, "deliver", deliver)
    tickets = TicketLedger(lambda _: None, dict, set)
    supply = Supply(
        ServerInbox(server, tickets, "1", counters), None, counters, None, {}, lambda x: x
    )
    dataset = builder.make_dataset(supply)
    damaged = dataclasses.replace(message, collector="collector-ill", **damage(message.arrays))
    senders = []
    for each in (message, damaged, dataclasses.replace(message, sequence=1)):
        server.deliver(each.packed())
        senders += [trained.collector for trained in dataset.next(Weights("1", 0, {}), 0).trained]
    assert senders == ["collector-well"] * 2
    assert counters.received - counters.stale == 2 * 128
    (warning,) = caplog.messages
    assert "collector-ill" in warning
    assert flaw in warning
