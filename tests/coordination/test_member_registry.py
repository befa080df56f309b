"""Collectors that join, fall silent and leave, against a plain model of who is alive."""

import collections

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from distributed.coordination.member_registry import MemberRegistry
from distributed.coordination.messages import BEAT_S, SILENT_S, Heartbeat
from tests.support.state_machines import explore

TASKS = st.integers(0, 2)


class Collectors(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.now, self.registry = 0.0, MemberRegistry("2", {}, 0.0)
        self.missed_beats, self.holding = {}, {}
        self.steps, self.starts = collections.Counter(), collections.Counter()

    def send(self, task, generation="2", **fields):
        heartbeat = Heartbeat(str(task), "collector", generation, task, **fields)
        return self.registry.record(heartbeat, self.now)

    def alive(self):
        return {task for task, missed in self.missed_beats.items() if missed * BEAT_S <= SILENT_S}

    @rule(task=TASKS, steps=st.integers(0, 9), holding=st.none() | st.integers(0, 9))
    def heartbeat(self, task, steps, holding):
        is_known, was_alive = task in self.missed_beats, task in self.alive()
        self.steps[task] += steps * is_known
        self.starts[str(task)] += not is_known
        assert self.send(task, steps=self.steps[task], holding=holding) == (not was_alive)
        self.missed_beats[task], self.holding[task] = 0, holding

    @rule(task=TASKS)
    def leave(self, task):
        self.send(task, steps=self.steps[task], leaving=True)
        self.missed_beats.pop(task, None)

    @rule(task=TASKS)
    def heartbeat_for_an_earlier_learner(self, task):
        assert not self.send(task, "1", steps=10**6, fault="NaN")

    @rule(beats=st.integers(1, 4), can_hear=st.booleans())
    def wait(self, beats, can_hear):
        for _ in range(beats):
            self.now += BEAT_S
            self.registry.expire(self.now, can_hear=can_hear)
        for task in self.missed_beats:
            self.missed_beats[task] += beats * can_hear

    @rule()
    def suspend_the_learner_for_an_hour(self):
        self.now += 3600
        self.registry.expire(self.now, can_hear=True)
        for task in self.missed_beats:
            self.missed_beats[task] += 2

    @invariant()
    def it_agrees_with_the_model(self):
        registry = self.registry
        assert set(registry.live("collector")) == set(map(str, self.alive()))
        assert registry.held_tickets() == {self.holding[task] for task in self.alive()} - {None}
        assert registry.steps_taken == self.steps.total()
        assert registry.task_starts == self.starts
        assert not registry.fault


def test_the_registry_knows_who_is_alive_and_what_they_hold():
    explore(Collectors)
