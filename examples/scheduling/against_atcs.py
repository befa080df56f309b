"""Compares a trained policy with the ATCS rule (Lee, Bhaskaran and Pinedo, 1997).

Usage: python against_atcs.py RUN_DIRECTORY
"""

import functools
import itertools
import statistics
import sys
from collections.abc import Callable

import numpy as np
from machine import MOST_JOBS, PROCESSING, SET_UP, SLACK, WEIGHT, Machine

import distributed

_TUNING_SEEDS = range(200)
_TEST_SEEDS = range(5_000_000, 5_000_500)
_SLACK_SCALES = (0.5, 1, 1.5, 2, 3, 4, 6, 9)
_SET_UP_SCALES = (0.1, 0.2, 0.3, 0.5, 0.8, 1.2, 2)
Rule = Callable[[dict], int]


def atcs(observation: dict, slack_scale: float, set_up_scale: float) -> int:
    """Picks the job with the highest apparent tardiness cost with set-ups."""
    (waiting,) = observation["jobs"].any(1).nonzero()
    jobs = observation["jobs"][waiting]
    processing, set_up = jobs[:, PROCESSING], jobs[:, SET_UP]
    urgency = np.maximum(jobs[:, SLACK], 0) / (slack_scale * processing.mean())
    switching = set_up / (set_up_scale * set_up.mean() or 1)
    return int(waiting[np.argmax(np.log(jobs[:, WEIGHT] / processing) - urgency - switching)])


def tardiness(rule: Rule, n_jobs: int, seeds: range) -> float:
    """Returns the mean weighted tardiness per job, over the instances of these seeds."""
    machine = Machine(n_jobs)
    totals = []
    for seed in seeds:
        observation, _ = machine.reset(seed=seed)
        for _ in range(n_jobs):
            observation, *_ = machine.step(rule(observation))
        totals.append(machine.tardiness)
    return statistics.fmean(totals)


def tuned_atcs(n_jobs: int) -> Rule:
    """Returns the rule with the pair of scales that does best on instances of this size."""
    rules = [
        functools.partial(atcs, slack_scale=slack, set_up_scale=set_up)
        for slack, set_up in itertools.product(_SLACK_SCALES, _SET_UP_SCALES)
    ]
    return min(rules, key=lambda rule: tardiness(rule, n_jobs, _TUNING_SEEDS))


def main() -> None:
    policy = distributed.load_policy(sys.argv[1], "final")
    rules = {"The policy": policy, "Tuned ATCS": tuned_atcs(MOST_JOBS)}
    for name, rule in rules.items():
        print(f"{name}: {tardiness(rule, MOST_JOBS, _TEST_SEEDS):.1f}")


if __name__ == "__main__":
    main()
