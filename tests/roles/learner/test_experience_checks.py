from types import SimpleNamespace

import pytest

from distributed.config.errors import DeadlineError, NonFiniteError
from distributed.config.settings.options import Timeouts
from distributed.reporting.records.counters import Counters
from distributed.roles.learner.checks.experience import NonFiniteLimit, StallCheck


def test_a_slow_unroll_is_no_stall_but_steps_that_never_arrive_are():
    registry = SimpleNamespace(
        refused={}, steps_taken=0, still_s=0, last_error="", live=lambda _: "ab"
    )
    stall = StallCheck(registry, unroll_steps=100, timeouts=Timeouts(peer_timeout=10), now=0)
    for second in range(1, 1000):  # Two collectors take one step a second each.
        registry.steps_taken += 2
        stall.check(usable_steps=second // 100 * 200, now=second)
    with pytest.raises(DeadlineError, match="none that can be trained on"):
        for second in range(1000, 1400):
            registry.steps_taken += 2
            stall.check(usable_steps=1800, now=second)


def first_failure(collector_timeout_s, *, alive_from=10**9, error_from=10**9):
    """Returns when, and how, a learner that never gets a step gives up."""
    registry = SimpleNamespace(refused={}, steps_taken=0)
    timeouts = Timeouts(peer_timeout=10, collector_timeout=collector_timeout_s)
    stall = StallCheck(registry, unroll_steps=100, timeouts=timeouts, now=0)
    with pytest.raises(DeadlineError) as raised:
        for second in range(1000):
            registry.still_s = second
            registry.last_error = "c: boom" if second >= error_from else ""
            registry.live = lambda _, second=second: "a" if second >= alive_from else ""
            stall.check(usable_steps=0, now=second)
    return second, str(raised.value)


@pytest.mark.parametrize(
    ("timeout_s", "events", "second", "advice"),
    [
        (None, {}, 11, "--peer_timeout"),
        (500, {}, 501, "--collector_timeout"),
        (500, {"alive_from": 100}, 110, "--peer_timeout"),
        (500, {"error_from": 100}, 110, "c: boom"),
    ],
)
def test_only_the_wait_for_a_collector_gets_the_longer_timeout(timeout_s, events, second, advice):
    failed_at, message = first_failure(timeout_s, **events)
    assert failed_at == second
    assert advice in message


def test_new_collectors_do_not_answer_for_the_unrolls_that_the_last_ones_had_begun():
    registry = SimpleNamespace(
        refused={}, steps_taken=5000, still_s=0, last_error="", live=lambda _: ""
    )
    timeouts = Timeouts(peer_timeout=10, collector_timeout=500)
    stall = StallCheck(registry, unroll_steps=100, timeouts=timeouts, now=0)
    stall.check(usable_steps=0, now=100)
    registry.live = lambda _: "a"
    stall.check(usable_steps=0, now=101)
    registry.steps_taken += 301
    with pytest.raises(DeadlineError, match="have taken 301 steps"):
        stall.check(usable_steps=0, now=111)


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
