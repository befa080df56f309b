import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from distributed.config.errors import EnvError
from distributed.config.settings.shared import Env
from distributed.envs.batches.local import LocalBatch
from tests.support import odd_envs

ODD = "tests.support.odd_envs"
CUE = "tests.support.known_answers:Cue"


def started(settings, size=2):
    batch = LocalBatch(settings, size)
    batch.reset(range(size))
    return batch


def step(batch, actions):
    batch.send(np.asarray(actions))
    return batch.receive()


def scripted_step(info_metrics=(), **script):
    batch = started(Env(id=f"{ODD}:Scripted", kwargs=script, info_metrics=info_metrics))
    return step(batch, np.zeros((2, *batch.spec.action.shape), int))


def test_it_plays_what_gymnasiums_own_loop_plays():
    batch = LocalBatch(Env(id="CartPole-v1", max_episode_steps=15), 3)
    reference = gymnasium.vector.SyncVectorEnv(
        [lambda: gymnasium.make("CartPole-v1", max_episode_steps=15)] * 3, autoreset_mode="SameStep"
    )
    first = batch.reset([7, 3, 11])["observation"]
    np.testing.assert_array_equal(first, reference.reset(seed=[7, 3, 11])[0])
    kinds = set()
    for actions in np.random.default_rng(0).integers(2, size=(100, 3)):
        ours = step(batch, actions)
        *expected, info = reference.step(actions)
        got = ours.observation["observation"], ours.reward, ours.terminated, ours.truncated
        for one, other in zip(got, expected, strict=True):
            np.testing.assert_array_equal(one, other, strict=True)
        assert ours.idle is None
        assert [e.env for e in ours.endings] == list(np.flatnonzero(info.get("_final_obs", [])))
        for row, last, *_ in ours.endings:
            np.testing.assert_array_equal(last["observation"], info["final_obs"][row])
            kinds.add(bool(ours.terminated[row]))
    assert kinds == {True, False}


def test_arrays_that_the_environment_reuses_keeps_or_changes_are_its_own():
    batch = started(Env(id=f"{ODD}:Thrifty", info_metrics=["steps", "absent"]))
    actions = np.float32([[1], [2]])
    assert step(batch, actions).observation["observation"].tolist() == [[1], [2]]
    assert actions.tolist() == [[1], [2]]

    last = step(batch, actions + 2)

    assert last.observation["observation"].tolist() == [[0], [0]]
    assert [e.last_observation["observation"].tolist() for e in last.endings] == [[4], [6]]
    assert [e.metrics for e in last.endings] == [{"steps": 2.0}] * 2


@pytest.mark.parametrize("reward", [2, np.float32(2), np.array(2), np.array([2.0])])
def test_near_types_are_cast(reward):
    result = scripted_step(observation=np.float64([0.5, 1]), reward=reward)
    expected = np.float32([[0.5, 1]] * 2)
    np.testing.assert_array_equal(result.observation["observation"], expected, strict=True)
    assert result.reward.tolist() == [2, 2]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ({"observation": np.float32([1])}, r"'observation' has the shape \(1,\)"),
        ({"observation": np.float32([[1, 1]])}, r"'observation' has the shape \(1, 2\)"),
        ({"observation": 1.0, "terminated": True}, r"'observation' has the shape \(\)"),
        ({"reward": np.ones(2)}, "reward is array.*single number"),
        ({"reward": None}, "reward is None"),
        ({"reward": "1"}, "reward is '1'"),
        ({"terminated": np.ones(2, bool)}, "single flags"),
        ({"terminated": True, "info": {"x": "far"}, "info_metrics": ["x"]}, r"info\['x'\]"),
        ({"first_info": {"action_mask": [1, 1, 1]}}, "has 3 flags.*needs 2"),
        ({"first_info": {"action_mask": [0, 0]}}, "allows no action"),
        ({"first_info": {"action_mask": [1, 1]}}, "only at times"),
        ({"info": {"action_mask": [1, 1]}}, "only at times"),
        (
            {
                "action_space": spaces.MultiDiscrete([2, 3]),
                "first_info": {"action_mask": ([1, 0], [0, 0, 1])},
                "info": {"action_mask": ([1, 1], [0, 0, 0])},
            },
            "allows no action",
        ),
    ],
)
def test_a_broken_contract_is_named(script, message):
    with pytest.raises(EnvError, match=message):
        scripted_step(**script)


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
@pytest.mark.parametrize("info", [{}, {"action_mask": [0, 0]}])
def test_a_last_observation_needs_no_legal_action(ending, info):
    result = scripted_step(first_info={"action_mask": [0, 1]}, info=info, **{ending: True})
    assert result.endings[0].last_observation["action_mask"].tolist() == [True, True]
    assert result.observation["action_mask"].tolist() == [[False, True]] * 2


@pytest.mark.parametrize("action", ["discrete", "multi_discrete", "multi_binary"])
def test_both_sources_give_the_same_masks_through_wrappers(action):
    by_method, by_info = (
        LocalBatch(
            Env(id=CUE, kwargs={"action": action, "mask": mask}, wrappers=[f"{ODD}:double"]), 4
        )
        for mask in ("method", "info")
    )
    masks = by_method.reset(range(4))["action_mask"]
    np.testing.assert_array_equal(masks, by_info.reset(range(4))["action_mask"], strict=True)
    assert masks.shape == (4, *by_method.spec.inputs[-1].shape)
    assert (~masks).sum(axis=1).tolist() == [1] * 4


@pytest.mark.parametrize("stage", ["reset", "step"])
def test_a_crash_carries_the_environments_own_traceback(stage):
    with pytest.raises(
        EnvError, match=rf"(?s)failed in {stage}\(\).*odd_envs.py.*gearbox"
    ) as caught:
        step(started(Env(id=f"{ODD}:Failing", kwargs={"stage": stage})), [0, 0])
    assert "local_batch.py" not in str(caught.value)


@pytest.mark.parametrize("stage", ["reset", "close"])
def test_every_environment_is_closed_once_whatever_fails(stage, monkeypatch):
    monkeypatch.setattr(odd_envs.Failing, "closed", 0)
    try:
        batch = LocalBatch(Env(id=f"{ODD}:Failing", kwargs={"stage": stage}), 3)
        batch.close()
        batch.close()
    except EnvError:
        assert stage == "reset"
    assert odd_envs.Failing.closed == 3


@pytest.mark.parametrize(
    ("env_id", "render", "shape"),
    [(CUE, True, (36, 36, 3)), (CUE, False, None), (f"{ODD}:Scripted", True, None)],
)
def test_it_renders_only_if_asked_and_able(env_id, render, shape):
    batch = LocalBatch(Env(id=env_id), 2, render)
    batch.reset([0, 1])
    assert getattr(batch.render(), "shape", None) == shape
