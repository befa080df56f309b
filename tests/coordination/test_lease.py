"""Learners that start, freeze and wake, around one server and one run directory."""

import tempfile

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from distributed.coordination.lease import (
    DirectoryLease,
    Lease,
    LeaseObserver,
    Superseded,
    generation_in,
    next_generation,
)
from distributed.coordination.messages import BEAT_S, SILENT_S, RunState
from distributed.storage.atomic_files import write_json
from distributed.storage.directory import RunDirectory
from tests.support.state_machines import explore


def lease_of(generation):
    return Lease(RunState("run", generation, {}))


class Learners(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.directory = RunDirectory(self.folder.name)
        self.learners, self.on_server, self.now = [], None, 0.0
        self.observer = LeaseObserver(self.now)

    def teardown(self):
        self.folder.cleanup()

    @rule()
    def start(self):
        lease = lease_of(next_generation([generation_in(self.directory)]))
        assert all(lease.state.generation > old.lease.state.generation for old in self.learners)
        self.learners.append(DirectoryLease(lease, self.directory))
        self.learners[-1].acquire()

    @precondition(lambda self: self.learners)
    @rule(age=st.integers(0, 2))
    def write(self, age):
        learner = self.learners[max(0, len(self.learners) - 1 - age)]
        summary = {"by": learner.lease.state.generation}
        if learner is self.learners[-1]:
            learner.renew(lambda: summary)
            assert self.directory.read_summary() == summary
        else:
            before = self.directory.read_summary()
            with pytest.raises(Superseded):
                learner.renew(lambda: summary)
            assert self.directory.read_summary() == before

    @precondition(lambda self: self.learners)
    @rule(age=st.integers(0, 2), evaluators=st.lists(st.sampled_from("abc")))
    def beat(self, age, evaluators):
        lease = self.learners[max(0, len(self.learners) - 1 - age)].lease
        before = lease.state
        if lease.is_superseded:
            assert lease is not self.learners[-1].lease
            with pytest.raises(Superseded):
                lease.renew(evaluators, {})
            return
        after = self.on_server = lease.renew(evaluators, {})
        assert after.beat > before.beat
        assert after.evaluator in (evaluators or [None])
        assert after.evaluator == before.evaluator or before.evaluator not in evaluators

    @rule(seconds=st.sampled_from([BEAT_S, 2 * BEAT_S, 3600]), is_answered=st.booleans())
    def read(self, seconds, is_answered):
        before, silent_s = self.observer.state, self.observer.silent_s
        self.now += seconds
        self.observer.observe(self.on_server if is_answered else None, self.now)
        after = self.observer.state
        if before and after.generation < before.generation:
            assert silent_s > SILENT_S
        if is_answered and before and self.on_server.generation >= before.generation:
            assert after == self.on_server
        assert self.observer.silent_s == (0 if after != before else silent_s + min(seconds, 2))

    @invariant()
    def the_directory_names_the_newest(self):
        newest = self.learners[-1].lease.state.generation if self.learners else ""
        assert generation_in(self.directory) == newest


def test_only_the_newest_learner_writes_and_observers_follow_it():
    explore(Learners)


def test_a_run_that_is_over_is_not_silent():
    lease, observer = lease_of("1"), LeaseObserver(0)
    lease.enter("finished")
    for second in range(100):
        observer.observe(lease.state, second)
    assert observer.silent_s == 0


def test_the_lease_of_a_run_without_lease_json_is_in_its_summary(tmp_path):
    write_json(tmp_path / "summary.json", {"learner": {"generation": "000007-abc"}})
    assert next_generation([generation_in(RunDirectory(tmp_path))]).startswith("000008-")
