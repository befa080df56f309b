"""The on-policy datasets and their ticket ledger, with collectors that stall, repeat and die."""

import collections
import signal
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from distributed.algorithms.datasets import OnPolicyDataset, Supply
from distributed.algorithms.rollout import RolloutAssembler
from distributed.config.gin.loading import Sources, load_config
from distributed.coordination.inbox import ServerInbox
from distributed.coordination.tickets import EXPIRY_S, TicketLedger
from distributed.experience.messages import UnrollMessage
from distributed.reporting.records.counters import Counters
from distributed.transport.items import Weights
from distributed.transport.tables import ticket_table
from tests.support.state_machines import explore
from tests.support.unrolls import NUMBERED, unroll_of

COLLECTORS, UNROLL_STEPS, N_STEPS = 2, 2, 4
TASKS = st.integers(0, COLLECTORS - 1)


class Pipeline(RuleBasedStateMachine):
    def __init__(self, max_lag, deterministic, waits_for_all=False):
        super().__init__()
        bindings = [f"PPO.max_policy_lag = {max_lag}", f"Collection.unroll_length = {UNROLL_STEPS}"]
        bindings.append(f"Collection.whole_episodes = {waits_for_all}")
        self.waits_for_all, self.in_time = waits_for_all, set()
        flags = {"n_steps": N_STEPS, "envs_per_collector": 1, "deterministic": deterministic}
        self.config = load_config(Sources([], bindings, flags, COLLECTORS))
        self.max_lag, self.deterministic = max_lag, deterministic
        self.now, self.counters, self.sent = 0.0, Counters(), 0
        self.tables, self.held = collections.defaultdict(collections.deque), {}
        self.last_sent, self.slots = None, []
        self.tickets = TicketLedger(
            lambda ticket: self.tables[ticket_table(ticket.collector)].append(ticket),
            lambda: {name: len(table) for name, table in self.tables.items()},
            lambda: {ticket.number for ticket, _ in self.held.values()},
            lambda: self.now,
        )
        server = SimpleNamespace(subscribe=lambda _, deliver: setattr(self, "deliver", deliver))
        self.inbox = ServerInbox(server, self.tickets, "1", self.counters)
        supply = Supply(self.inbox, None, self.counters, None, {}, lambda x: x)
        sources = {"policy": (NUMBERED, RolloutAssembler())}
        self.dataset = OnPolicyDataset(self.config, sources, supply)

    @rule(task=TASKS)
    def take_a_ticket(self, task):
        table = self.tables[ticket_table(task if self.deterministic else None)]
        if table and task not in self.held:
            ticket = table.popleft()
            version = ticket.weights.version if self.deterministic else self.counters.version
            self.held[task] = ticket, version

    @rule(task=TASKS)
    def send_an_unroll(self, task):
        if task in self.held:
            ticket, version = self.held.pop(task)
            self.sent += 1
            arrays = unroll_of(UNROLL_STEPS, 1).to_arrays(NUMBERED)
            stamp = str(task), self.sent, "1", version, ticket.number, ticket.slot
            self.last_sent = UnrollMessage(*stamp, UNROLL_STEPS, arrays=arrays).packed()
            self.deliver(self.last_sent)
            if self.waits_for_all and ticket.number in self.tickets.outstanding:
                self.in_time.add(ticket.number)

    @rule(task=TASKS, unrolls=st.integers(1, 8))
    def run_ahead(self, task, unrolls):
        for _ in range(unrolls):
            self.take_a_ticket(task)
            self.send_an_unroll(task)
            self.learn(0)

    @rule()
    def send_it_again(self):
        if self.last_sent:
            self.deliver(self.last_sent)

    @rule(task=TASKS)
    def kill_a_collector(self, task):
        self.held.pop(task, None)

    @rule()
    def restart_the_variable_server(self):
        self.tables.clear()

    @rule(seconds=st.sampled_from([0, 1]))
    def learn(self, seconds):
        self.now += seconds
        counters, held = self.counters, {ticket.number for ticket, _ in self.held.values()}
        safe = held | {ticket.number for table in self.tables.values() for ticket in table}
        safe &= self.tickets.outstanding.keys()
        delivery = self.dataset.next(
            Weights("1", counters.version, {"policy": np.zeros(1, "f")}), 0
        )
        assert safe <= self.tickets.outstanding.keys(), "A ticket that was not lost has expired."
        counters.stale += sum(message.steps for message in delivery.stale)
        assert not self.in_time & {message.ticket for message in delivery.stale}
        if delivery.experience is not None:
            assert delivery.experience.valid.sum() == N_STEPS
            others = [message for message in delivery.trained if message.ticket not in self.in_time]
            assert all(counters.version - message.version <= self.max_lag for message in others)
            self.slots += [message.slot for message in delivery.trained]
            counters.trained += N_STEPS
            counters.version += 1

    @invariant()
    def every_step_is_counted_once(self):
        c = self.counters
        assert c.received == c.trained + c.stale + c.duplicate + self.dataset.waiting_steps
        assert c.received - c.duplicate <= self.sent * UNROLL_STEPS

    @invariant()
    def tickets_are_bounded_and_lockstep_keeps_its_order(self):
        assert len(self.tickets.outstanding) <= self.config.algorithm.most_unrolls_ahead(
            self.config
        )
        assert not self.deterministic or self.slots == list(range(len(self.slots)))

    def teardown(self):
        """Whatever has happened, healthy collectors bring further updates."""
        version = self.counters.version
        for _ in range(4 * int(EXPIRY_S + 3)):
            self.learn(1)
            for task in range(COLLECTORS):
                self.run_ahead(task, 1)
            if self.counters.version > version + 2:
                return
        raise AssertionError("The pipeline has stalled.")


@pytest.mark.parametrize(
    ("max_lag", "deterministic"), [(0, False), (1, False), (4, False), (0, True), (4, True)]
)
def test_lag_is_bounded_steps_are_counted_and_nothing_stalls(max_lag, deterministic):
    explore(lambda: Pipeline(max_lag, deterministic), examples=30, steps=40)


def test_an_unroll_beyond_max_policy_lag_is_dropped_and_counted():
    pipeline = Pipeline(max_lag=1, deterministic=False)
    pipeline.learn(0)
    pipeline.take_a_ticket(0)
    pipeline.run_ahead(1, 6)
    assert pipeline.counters.version == 3
    pipeline.send_an_unroll(0)
    pipeline.learn(0)
    assert (pipeline.counters.stale, pipeline.counters.trained) == (UNROLL_STEPS, 3 * N_STEPS)


def test_with_uneven_environments_no_unroll_is_dropped_for_being_slow():
    explore(lambda: Pipeline(1, False, waits_for_all=True), examples=30, steps=40)
    pipeline = Pipeline(1, False, waits_for_all=True)
    pipeline.learn(0)
    pipeline.take_a_ticket(0)
    pipeline.run_ahead(1, 6)
    assert pipeline.counters.version == 1  # The learner waits, where it would have gone on to 3.
    pipeline.send_an_unroll(0)
    pipeline.learn(0)
    assert (pipeline.counters.stale, pipeline.counters.version) == (0, 2)


@pytest.mark.timeout(30, method="thread")
def test_a_wait_for_unrolls_ends_although_a_signal_has_held_it_past_its_deadline():
    inbox = ServerInbox(SimpleNamespace(subscribe=lambda *_: None), None, "1", Counters())
    before = signal.signal(signal.SIGUSR1, lambda *_: time.sleep(0.3))
    timer = threading.Timer(0.05, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
    timer.start()
    try:
        assert inbox.take(0.2) == []
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize(("numbers", "carried"), [(20_000, 20_000), (30_000, 0)])
def test_tickets_carry_the_weights_only_while_an_updates_share_is_small(numbers, carried):
    pipeline = Pipeline(max_lag=4, deterministic=False)
    published = Weights("1", 0, {"policy": np.zeros(numbers, np.float32)})
    pipeline.dataset.next(published, 0)
    tickets = pipeline.tables[ticket_table(None)]
    assert [len(each.weights.vectors.get("policy", ())) for each in tickets] == [carried] * 4


def test_an_off_policy_ticket_carries_no_weights_since_it_is_issued_long_before_its_use():
    pipeline = Pipeline(max_lag=4, deterministic=False)
    pipeline.inbox.request(Weights("1", 0, {"policy": np.zeros(1, np.float32)}), 2, 2)
    assert [each.weights.vectors for each in pipeline.tables[ticket_table(None)]] == [{}, {}]
