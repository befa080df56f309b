"""Runs a Hypothesis state machine, seeded and briefly."""

from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test


def explore(machine, examples=60, steps=60):
    quick = settings(
        max_examples=examples,
        stateful_step_count=steps,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine, settings=quick)
