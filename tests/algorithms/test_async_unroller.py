"""Environments that run at their own pace give the transitions that a plain loop would."""

import collections
import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distributed.collection.exploration import CorrelatedExploration, Noise
from distributed.config.errors import EnvError, NonFiniteError
from distributed.config.settings.shared import Env
from distributed.config.values import Reference
from distributed.envs.batches.local import LocalBatch
from distributed.envs.batches.multiplexer import FirstReady, InOrder
from distributed.envs.opening import open_batches
from distributed.experience.rewards import RunningReturns, returns_to_go
from tests.support.episodic_envs import Numbered
from tests.support.unrolls import RandomOrder, scripted_unroller

ENVS = "tests.support.episodic_envs"
NUMBERED = Env(id=f"{ENVS}:Numbered")


def unroller_of(batches, multiplexer, length, whole=False, rewrite=None):
    rewrite = rewrite and Reference(f"{ENVS}:{rewrite}")
    made = scripted_unroller(multiplexer, length, whole, rewrite)
    made.reset(range(sum(batch.size for batch in batches)), np.random.default_rng(0))
    return lambda: made.unroll(lambda _: None)


def transitions(unroll):
    """Yields each step's place, and what it showed before and after."""
    table, before, after = (
        unroll.observation["observation"].astype(int),
        unroll.before,
        unroll.after,
    )
    for column, t in np.ndindex(unroll.reward.shape[::-1]):
        yield (t, column), tuple(table[before[t, column]]), tuple(table[after[t, column]])


def assert_plain_loop(all_collected, whole=False):
    """Returns the steps of each environment, having checked that none is missing or wrong."""
    expected, steps = {}, collections.Counter()
    running, sums = RunningReturns(0.5), collections.defaultdict(float)
    for unroll, episodes, *_ in all_collected:
        ended, returns = [], returns_to_go(unroll, 1.0) if whole else running.of(unroll)
        for place, (seed, episode, step), following in transitions(unroll):
            assert (episode, step) == expected.get(seed, (0, 0))
            length, reward = Numbered.length(seed, episode), 10 * episode + step + 1
            is_last = step + 1 == length
            assert unroll.reward[place] == reward
            assert unroll.terminated[place] == (is_last and episode % 2 == 0)
            assert (unroll.truncated & ~unroll.cut)[place] == (is_last and episode % 2 == 1)
            assert unroll.terminated[place] or following == (seed, episode, step + 1)
            assert unroll.extras["first"][place] == (step == 0)
            assert step == 0 or unroll.extras["state"][place] == step
            sums[seed] = 0.5 * sums[seed] * (step > 0) + reward
            rest = sum(10 * episode + each + 1 for each in range(step, length))
            assert returns[place] == pytest.approx(rest if whole else sums[seed])
            expected[seed] = (episode + 1, 0) if is_last else (episode, step + 1)
            steps[seed] += 1
            ended += [(10 * episode * length + sum(range(length + 1)), length)] * int(is_last)
        assert [episode[:2] for episode in episodes] == ended
        assert unroll.valid.all()
        assert not whole or not any(step for _, step in expected.values())
    return steps


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    sizes=st.lists(st.integers(1, 3), min_size=1, max_size=4),
    length=st.integers(1, 9),
    whole=st.booleans(),
    seed=st.integers(0, 2**32),
)
def test_in_any_order_each_environment_gives_a_plain_loops_transitions(sizes, length, whole, seed):
    batches = [LocalBatch(NUMBERED, size) for size in sizes]
    unroll = unroller_of(batches, RandomOrder(batches, seed), length, whole)
    collected = [unroll() for _ in range(6)]
    assert_plain_loop(collected, whole)
    for each in collected:
        if whole:
            assert each.unroll.reward.shape[0] >= length * sum(sizes)
        else:
            assert each.unroll.reward.shape == (length, sum(sizes))


@contextlib.contextmanager
def in_workers(count, length, whole=False, step_timeout_s=60, **kwargs):
    env = Env(id=NUMBERED.id, kwargs=kwargs, workers=count, step_timeout_s=step_timeout_s)
    with contextlib.ExitStack() as stack:
        batches = [stack.enter_context(contextlib.closing(b)) for b in open_batches(env, count)]
        yield unroller_of(batches, FirstReady(batches), length, whole)


@pytest.mark.parametrize(("at", "whole"), [("step", False), ("reset", True)])
def test_no_environment_waits_for_a_stuck_one_which_loses_nothing(at, whole, tmp_path):
    with in_workers(3, 8, whole, stuck=1, at=at, until=str(tmp_path / "go")) as unroll:
        collected = [unroll() for _ in range(10)]
        assert 1 not in assert_plain_loop(collected, whole)
        (tmp_path / "go").touch()
        while 1 not in collected[-1].unroll.env:
            collected.append(unroll())
    assert assert_plain_loop(collected, whole)[1] > 0


def test_slow_episodes_are_trained_on_as_often_as_quick_ones():
    with in_workers(3, 8, whole=True, slow_s=0.01) as unroll:
        unrolls = [unroll().unroll for _ in range(20)]
    slow, quick = (sum(getattr(u, n).sum() for u in unrolls) for n in ("terminated", "truncated"))
    assert slow > 40
    assert 0 <= slow - quick <= 3  # Each environment plays them in turn.


@pytest.mark.parametrize("fault", [{"dies": 1}, {"stuck": 1, "step_timeout_s": 1.5}])
def test_a_worker_is_replaced_while_the_others_go_on(fault):
    with in_workers(2, 8, whole=True, **fault) as unroll:
        collected = [unroll()]
        while 1 not in collected[-1].unroll.env:
            collected.append(unroll())
    seeds = set(assert_plain_loop(collected, whole=True))
    assert len(seeds) == 2
    assert 1 not in seeds
    assert sum(each.worker_restarts for each in collected) == 1


def episodes_of(env, rewrite=None, size=2):
    batches = [LocalBatch(env, size)]
    return unroller_of(batches, InOrder(batches), 20, True, rewrite)()


def test_a_function_rewrites_what_is_trained_on_and_not_what_is_reported():
    raw, spread = (episodes_of(NUMBERED, rewrite) for rewrite in (None, "spread_evenly"))
    assert spread.episodes == raw.episodes
    evenly = [total / length for total, length, *_ in raw.episodes for _ in range(length)]
    np.testing.assert_allclose(spread.unroll.reward[:, 0], evenly)
    assert (episodes_of(NUMBERED, "action_as_reward").unroll.reward == 1).all()


@pytest.mark.parametrize(
    ("rewrite", "error", "message"),
    [
        ("total_only", EnvError, "one reward for each of the 1 steps"),
        ("not_finite", NonFiniteError, "not_finite"),
        ("Numbered.length", EnvError, "missing 1 required"),
    ],
)
def test_a_faulty_rewrite_is_named(rewrite, error, message):
    with pytest.raises(error, match=message):
        episodes_of(NUMBERED, rewrite)


def test_episodes_name_their_task_and_those_without_a_decision_are_counted():
    collected = episodes_of(Env(id=f"{ENVS}:LateReward", task_key="task"), size=8)
    assert set(collected.unroll.tasks) == {"small", "large, 'odd'", "negative"}
    assert [e.reward > 900 for e in collected.episodes] == [
        task.startswith("large") for task in collected.unroll.tasks
    ]
    assert 0.15 < collected.skipped_episodes / len(collected.episodes) < 0.6
    with pytest.raises(EnvError, match="'module', and an episode ended without that"):
        episodes_of(Env(id=f"{ENVS}:LateReward", task_key="module"))


class Forced(Numbered):
    """In every other episode, the mask leaves one action."""

    def action_masks(self):
        return [self._episode % 2, True]


def test_an_episode_whose_masks_leave_no_choice_is_skipped():
    collected = episodes_of(Env(id=f"{__name__}:Forced"))
    assert not collected.unroll.terminated.any()
    assert collected.skipped_episodes >= len(collected.episodes) > 0


def test_episodes_that_never_end_are_refused_before_memory_runs_out(monkeypatch):
    monkeypatch.setattr("distributed.collection.closing.usable_memory", lambda: 10**5)
    with pytest.raises(EnvError, match=r"set Env\.max_episode_steps"):
        episodes_of(Env(id="tests.support.known_answers:Cue", kwargs={"length": 10**9}))


def test_correlated_noise_is_standard_normal_and_follows_each_environments_own_last():
    exploration = CorrelatedExploration(Noise("normal", 2), 0.9)
    exploration.reset(np.random.default_rng(0), 200)
    first = exploration.draw_steps(50, 200)
    assert first.dtype == np.float32
    assert first[0].std() == pytest.approx(1, abs=0.1)
    assert first.std() == pytest.approx(1, abs=0.1)
    assert np.mean(first[1:] * first[:-1]) / first.var() == pytest.approx(0.9, abs=0.02)
    odd = np.arange(1, 200, 2)
    for _ in range(50):
        exploration.draw(odd - 1)
    assert np.corrcoef(exploration.draw(odd).ravel(), first[-1, odd].ravel())[0, 1] > 0.8
