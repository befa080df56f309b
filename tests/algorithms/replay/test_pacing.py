"""An off-policy run spends its budget, makes the updates that go with it, and ends."""

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from distributed.algorithms.replay.dataset import UpdatePacing
from distributed.config.gin.loading import Sources, load_config
from distributed.reporting.records.counters import Counters
from tests.support.state_machines import explore

BUDGET = 1000


class Run(RuleBasedStateMachine):
    def __init__(self, ratio):
        super().__init__()
        flags = {"algorithm": "sac", "total_timesteps": BUDGET}
        self.config = load_config(Sources([], [f"SAC.updates_per_step = {ratio}"], flags))
        self.ratio, self.pacing = ratio, UpdatePacing(self.config, 0)
        self.counters, self.outstanding = Counters(), 0

    @rule()
    def issue(self):
        wanted = min(self.pacing.unrolls_left(self.counters), self.pacing.unrolls_ahead)
        self.outstanding = max(self.outstanding, wanted)

    @rule(steps=st.sampled_from([0, 50, 64]))
    def collect(self, steps):
        """With no steps, the ticket has expired."""
        if self.outstanding:
            self.outstanding -= 1
            self.counters.trained += steps
            self.pacing.record([steps], 0, 0)

    @rule()
    def update(self):
        if self.pacing.owes_updates:
            self.counters.updates += self.config.algorithm.gradient_steps
            settings = self.config.algorithm
            self.pacing.record([], settings.gradient_steps * settings.batch_size, 0)

    @invariant()
    def the_budget_is_passed_by_less_than_an_unroll(self):
        unroll = self.config.unroll_steps
        assert self.counters.env_steps + self.outstanding * unroll < BUDGET + unroll

    def teardown(self):
        while self.counters.env_steps < BUDGET or self.pacing.owes_updates:
            self.issue()
            assert self.outstanding or self.pacing.owes_updates, "The run has stalled."
            self.collect(64)
            self.update()
        due = self.counters.env_steps * self.ratio
        assert abs(self.counters.updates - due) <= self.config.algorithm.gradient_steps / 2


@pytest.mark.parametrize("ratio", [0.1, 1, 4])
def test_steps_and_updates_keep_to_the_budget_and_the_ratio(ratio):
    explore(lambda: Run(ratio), examples=30)


def test_updates_that_no_sample_arrives_for_do_not_hold_up_the_end():
    run = Run(1)
    run.counters.trained, run.counters.updates = BUDGET, 32
    run.pacing.record([BUDGET], 0, 0)
    for _ in range(30):
        run.pacing.record([], 0, 0.1)
        run.issue()
    assert (run.pacing.owes_updates, run.outstanding) == (False, 0)
