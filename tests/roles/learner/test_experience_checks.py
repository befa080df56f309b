from types import SimpleNamespace

import pytest

from distributed.roles.learner.experience_checks import NonFiniteLimit, StallCheck
from distributed.run.counters import Counters
from distributed.run.errors import DeadlineError, NonFiniteError


def test_a_slow_unroll_is_no_stall_but_steps_that_never_arrive_are():
    registry = SimpleNamespace(steps_taken=0, still_s=0, last_error="", live=lambda _: "ab")
    stall = StallCheck(registry, unroll_steps=100, timeout_s=10, now=0)
    for second in range(1, 1000):  # Two collectors take one step a second each.
        registry.steps_taken += 2
        stall.check(usable_steps=second // 100 * 200, now=second)
    with pytest.raises(DeadlineError, match="none that can be trained on"):
        for second in range(1000, 1400):
            registry.steps_taken += 2
            stall.check(usable_steps=1800, now=second)


def test_the_share_of_dropped_unrolls_is_of_recent_ones():
    counters = Counters()
    limit = NonFiniteLimit(0.1, counters)

    def arrive(is_finite):
        limit.record(SimpleNamespace(collector="c", non_finite="" if is_finite else "c: NaN"))

    for unroll in range(10_000):
        arrive(is_finite=unroll % 20)
    assert counters.non_finite_unrolls == 500
    with pytest.raises(NonFiniteError, match=r"11 of the last 100 .* from c: NaN"):
        for _ in range(11):
            arrive(is_finite=False)
