"""What a collector makes of its environments' steps."""

from types import SimpleNamespace

import numpy as np
import pytest

from distributed.collection.exploration import Noise
from distributed.collection.inference import ActorStep
from distributed.collection.lockstep import Unroller
from distributed.config.errors import NonFiniteError
from distributed.config.settings.shared import Env
from distributed.envs.batches.batch import Ending, Step
from distributed.envs.batches.local import LocalBatch
from distributed.experience.unroll import ChoiceSpec
from distributed.reporting.records.counters import Timers
from tests.support.unrolls import NUMBERED

COUNTING = "tests.support.faulty_envs:Faulty"


def unroller_of(batches, length, choice=1):
    def act_for(size):
        choices = np.full((size, 1), choice)
        return lambda observation, state, first, noise: ActorStep(
            choices, choices, observation["observation"][:, -1], state, {}
        )

    actor = SimpleNamespace(
        noise=Noise("normal", 1),
        choice_spec=ChoiceSpec.of(batches[0].spec.action),
        state_size=0,
    )
    unroller = Unroller(batches, act_for, actor, length, Timers())
    unroller.reset(range(sum(batch.size for batch in batches)), np.random.default_rng(0))
    return lambda: unroller.unroll(lambda _: None)


def scores(collected):
    return [tuple(episode[:2]) for episode in collected.episodes]


class Scripted:
    """One environment that shows its step's number, pays 1, and follows a script of letters."""

    spec, size = NUMBERED, 1

    def __init__(self, script):
        self._script = enumerate(script, 1)

    def reset(self, seeds):
        return {"observation": np.zeros((1, 1))}

    def send(self, actions):
        pass

    def receive(self):
        number, event = next(self._script)
        last = {"observation": np.array([np.inf if event == "l" else -number])}
        return Step(
            {"observation": np.array([[np.nan if event == "o" else number]])},
            reward=np.array([1e300 if event == "r" else 1.0]),
            terminated=np.array([event in "EB"]),
            truncated=np.array([event in "TBl"]),
            endings=[Ending(0, last, {"a": 1.0, "b": np.nan})] if event in "ETBl" else (),
            idle=np.array([True]) if event == "I" else None,
            lost=event == "L",
        )


def test_each_episode_is_reported_once_across_unrolls():
    envs = Env(id=COUNTING, kwargs={"length": 7}, info_metrics=["age"])
    unroll = unroller_of([LocalBatch(envs, 2)], 3)
    harvests = [unroll() for _ in range(5)]
    assert list(map(scores, harvests)) == [[], [], [(7, 7)] * 2, [], [(7, 7)] * 2]
    assert harvests[2].episodes[0][2] == {"age": 7}


def test_a_time_limit_brings_the_true_last_observation_in_every_batch():
    batches = [LocalBatch(Env(id=COUNTING, max_episode_steps=n), 2) for n in (3, 2)]
    take = unroller_of(batches, 5)
    for first in (0, 5):
        unroll = take().unroll
        before, after = (
            unroll.observation["observation"][rows] for rows in (unroll.before, unroll.after)
        )
        ages = np.arange(first, first + 5)[:, None] % [3, 3, 2, 2]
        np.testing.assert_array_equal(before, np.dstack([np.tile(range(4), (5, 1)), ages]))
        np.testing.assert_array_equal(after, before + np.array([0, 1]))
        np.testing.assert_array_equal(unroll.truncated, ages == [2, 2, 1, 1])
        np.testing.assert_array_equal(unroll.log_prob, ages)
        assert not unroll.terminated.any()


def test_an_ending_at_the_time_limit_is_a_true_one():
    collected = unroller_of([Scripted(".B")], 2)()
    assert (collected.unroll.terminated.sum(), collected.unroll.truncated.sum()) == (1, 0)
    assert collected.episodes[0][2] == {"a": 1.0}


def test_a_step_that_only_resets_counts_for_nothing():
    take = unroller_of([Scripted("..EI.TI..E")], 5)
    first = take()
    assert first.unroll.valid[:, 0].tolist() == [True, True, True, False, True]
    assert first.unroll.reward[:, 0].tolist() == [1, 1, 1, 0, 1]
    assert scores(first) + scores(take()) == [(3, 3), (2, 2), (3, 3)]


def test_a_lost_worker_costs_its_broken_episode_and_no_other():
    collected = unroller_of([Scripted(".E..L..E"), Scripted(".......E")], 8)()
    assert collected.unroll.valid.T.tolist() == [[1, 1, 0, 0, 0, 1, 1, 1], [1] * 8]
    assert (scores(collected), collected.worker_restarts) == ([(2, 2), (3, 3), (8, 8)], 1)
    assert collected.unroll.reward[:, 0].tolist() == [1, 1, 0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("....o.", "observation's field 'observation' .* at step 5 of its environment 1"),
        ("....r.", "reward .* at step 5 of its environment 1"),
        ("....l.", "last observation's field 'observation' .* before step 6"),
    ],
)
def test_a_non_finite_number_is_named(script, said):
    take = unroller_of([Scripted("......"), Scripted(script)], 3)
    take()
    with pytest.raises(NonFiniteError, match=said):
        take()


def test_a_non_finite_action_is_named():
    with pytest.raises(NonFiniteError, match=r"policy's action .* at step 1 "):
        unroller_of([Scripted("..")], 2, choice=np.nan)()
