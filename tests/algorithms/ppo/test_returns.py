"""Advantages, running returns, n-step returns and moments, each against a plain loop."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distributed.algorithms.rollout import Rollout, estimate_advantages
from distributed.experience.replay_rows import TransitionRows
from distributed.experience.rewards import RunningReturns
from distributed.experience.unroll import ChoiceSpec
from distributed.policy.networks.statistics import RunningMoments
from tests.support.unrolls import NUMBERED, row_after, unrolls

SEEDED = settings(derandomize=True, deadline=None, max_examples=100, database=None)
shares = st.sampled_from([0.0, 0.5, 0.95, 1.0])
side_by_side = st.integers(1, 20).flatmap(
    lambda length: st.lists(unrolls(st.just(length)), min_size=1, max_size=3)
)
in_a_row = st.lists(unrolls(width=st.just(2)), min_size=1, max_size=3)


def plain_advantages(unroll, gamma, gae_lambda):
    value = np.sin(unroll.observation["observation"][:, 0])
    length, width = unroll.reward.shape
    advantages = np.zeros((length + 1, width))
    for env in range(width):
        for t in reversed(range(length)):
            if not unroll.valid[t, env]:
                continue
            advantage = unroll.reward[t, env] - value[t * width + env]
            if not unroll.terminated[t, env]:
                advantage += gamma * value[row_after(unroll, t, env)]
                if not unroll.truncated[t, env]:
                    advantage += gamma * gae_lambda * advantages[t + 1, env]
            advantages[t, env] = advantage
    return advantages[:-1]


@SEEDED
@given(side_by_side, shares, shares)
def test_advantages(parts, gamma, gae_lambda):
    rollout = Rollout.of(parts)
    value = np.sin(rollout.observation["observation"][:, 0])
    found = estimate_advantages(
        rollout, value[rollout.before], value[rollout.after], gamma, gae_lambda
    )
    expected = np.hstack([plain_advantages(unroll, gamma, gae_lambda) for unroll in parts])
    np.testing.assert_allclose(found, expected, atol=1e-4)


@SEEDED
@given(in_a_row, shares)
def test_running_returns_carry_over_from_unroll_to_unroll(parts, gamma):
    returns, total = RunningReturns(gamma), np.zeros(2)
    for unroll in parts:
        for t, found in enumerate(returns.of(unroll)):
            total = gamma * total + unroll.reward[t]
            np.testing.assert_allclose(found, total, atol=1e-4)
            total[unroll.terminated[t] | unroll.truncated[t] | ~unroll.valid[t]] = 0


def plain_transition(unroll, start, env, gamma, n_steps):
    length, width = unroll.reward.shape
    reward, discount = 0.0, 1.0
    for t in range(start, start + n_steps):
        reward += discount * unroll.reward[t, env]
        discount *= 0 if unroll.terminated[t, env] else gamma
        ended = unroll.terminated[t, env] or unroll.truncated[t, env]
        if ended or t + 1 == length or not unroll.valid[t + 1, env]:
            break
    choice = unroll.choice[start, env, 0]
    return start * width + env, row_after(unroll, t, env), choice, reward, discount


@SEEDED
@given(unrolls(), shares, st.integers(1, 5))
def test_n_step_returns(unroll, gamma, n_steps):
    made = TransitionRows(NUMBERED, ChoiceSpec.of(NUMBERED.action), 4, gamma, n_steps).rows(unroll)
    found = np.column_stack(
        [made["leaf_0"][..., 0], made["choice"], made["reward"], made["discount"]]
    )
    expected = [
        plain_transition(unroll, t, env, gamma, n_steps) for env, t in np.argwhere(unroll.valid.T)
    ]
    np.testing.assert_allclose(found, np.reshape(expected, (-1, 5)), atol=1e-5)


def test_moments_of_batches_are_those_of_the_whole():
    values = np.random.default_rng(0).normal([5, -2], [3, 0.5], (3000, 2)).astype(np.float32)
    moments = RunningMoments((2,), "moments")
    for batch in np.split(values, [0, 1, 500, 500]):
        moments.update(batch)
    expected = (values - values.mean(0)) / values.std(0)
    np.testing.assert_allclose(moments.standardised(values), expected, atol=1e-3)
    assert moments.standardised(np.float32([1e9, -1e9])).numpy() == pytest.approx([10, -10])
