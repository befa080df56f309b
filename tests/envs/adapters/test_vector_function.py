import multiprocessing

import numpy as np
import pytest

from distributed.config.errors import SettingsError
from distributed.config.settings.shared import Env
from distributed.envs.batches.local import LocalBatch
from distributed.envs.batches.vector import VectorBatch
from distributed.envs.checker import examine_env
from tests.support.transitions import GOES_ON, TERMINATED, TRUNCATED, counted, opened, transitions

HERE = "tests.support.vector_functions"
COUNTERS = f"{HERE}:counters"
MODES = ["NextStep", "SameStep", "Disabled"]
KNOWN = [counted(2, TERMINATED, 6), counted(3, TRUNCATED, 6)]
DOUBLE = "tests.support.odd_envs:double"
CLIP = ("gymnasium.wrappers.vector:ClipReward", {"min_reward": 0, "max_reward": 1})


@pytest.mark.parametrize("native_vector", [True, False])
@pytest.mark.parametrize("kind", ["sync", "async", "async_with_pipes"])
@pytest.mark.parametrize("mode", MODES)
def test_endings(mode, kind, native_vector):
    settings = Env(id=COUNTERS, kwargs={"mode": mode, "kind": kind}, native_vector=native_vector)
    before = set(multiprocessing.active_children())
    with opened(settings, 2) as batch:
        assert type(batch) is (VectorBatch if native_vector else LocalBatch)
        assert transitions(batch, 6) == KNOWN
        transitions(batch, 1)  # The next reset comes straight after the first row's ending.
        assert transitions(batch, 6) == KNOWN
    assert set(multiprocessing.active_children()) <= before


def test_a_worker_steps_a_vector_and_reports_its_reset_steps():
    with opened(Env(id=COUNTERS, workers=1), 2) as batch:
        assert transitions(batch, 6) == KNOWN
        batch.reset([0, 1])
        for _ in range(3):
            batch.send(np.zeros(2, np.int64))
            idle = batch.receive().idle
        assert idle.tolist() == [True, False]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("mode", MODES)
def test_metrics_come_from_the_last_info(mode, count):
    with opened(Env(id=COUNTERS, kwargs={"mode": mode}, info_metrics=["count"]), count) as batch:
        batch.reset(range(count))
        for _ in range(2):
            batch.send(np.zeros(count, np.int64))
            endings = batch.receive().endings
    assert [(ending.env, ending.metrics) for ending in endings] == [(0, {"count": 2})]


@pytest.mark.parametrize("mask", ["observation", "info", "method"])
@pytest.mark.parametrize("mode", MODES)
def test_masks(mode, mask):
    with opened(Env(id=COUNTERS, kwargs={"mode": mode, "mask": mask}), 2) as batch:
        assert type(batch) is (VectorBatch if mask == "observation" else LocalBatch)
        ended, cut = transitions(batch, 4, "action_mask")
    even, odd = [False, True, False], [True, True, False]
    assert ended == [(even, 1, GOES_ON, odd), (odd, 2, TERMINATED, [True] * 3)] * 2
    assert [each[0] for each in cut] == [even, odd, even, even]
    # A method can no longer be asked about a state that the same step has reset.
    assert cut[2][3] == (even if (mode, mask) == ("SameStep", "method") else odd)


@pytest.mark.parametrize("mode", MODES)
def test_a_time_limit_works_without_the_functions_help(mode):
    with opened(Env(id=COUNTERS, kwargs={"mode": mode}, max_episode_steps=2), 2) as batch:
        assert transitions(batch, 6) == [counted(2, TERMINATED, 6), counted(2, TRUNCATED, 6)]
        assert "max_episode_steps parameter" in batch.warnings[-1]


def test_a_time_limit_goes_to_a_function_that_takes_it():
    with opened(Env(id=f"{HERE}:limited", max_episode_steps=1), 2) as batch:
        assert (type(batch), batch.warnings) == (VectorBatch, [])
        assert transitions(batch, 3) == [counted(1, TRUNCATED, 3)] * 2


@pytest.mark.parametrize(
    ("wrappers", "kind", "rewards"),
    [([CLIP], VectorBatch, [1, 1, 1]), ([CLIP, DOUBLE], LocalBatch, [2, 2, 2])],
)
def test_wrappers(wrappers, kind, rewards):
    with opened(Env(id=COUNTERS, wrappers=wrappers), 2) as batch:
        assert (type(batch), bool(batch.warnings)) == (kind, kind is LocalBatch)
        assert [each[1] for each in transitions(batch, 3)[1]] == rewards


def test_a_normalising_vector_wrapper_is_replaced():
    settings = Env(id=COUNTERS, wrappers=["gymnasium.wrappers.vector:NormalizeReward"])
    assert examine_env(settings).spec.replaced_normalizers == ("rewards",)


def test_one_environment_renders():
    with opened(Env(id=f"{HERE}:cues"), render=True) as batch:
        cue = batch.reset([0])["observation"].argmax()
        assert batch.render().sum(axis=(0, 1)).nonzero()[0].tolist() == [cue]
        assert batch.render_fps == 10


def test_make_vec_can_be_named():
    with opened(Env(id="gymnasium:make_vec", kwargs={"id": "CartPole-v1"}), 3) as batch:
        assert (type(batch), batch.reset([0, 1, 2])["observation"].shape) == (VectorBatch, (3, 4))


@pytest.mark.parametrize("count", [1, 3])
def test_a_pool_is_made_again_for_each_seed(count):
    with opened(Env(id=f"{HERE}:Pool"), count) as batch:

        def cues(seed):
            batch.reset(range(seed, seed + count))
            seen = []
            for _ in range(9):
                batch.send(np.zeros(count, np.int64))
                seen.append(batch.receive().observation["observation"].tolist())
            return seen

        assert cues(1) == cues(1) != cues(9)
        assert not batch.warnings


def test_an_unseeded_pool_of_a_stored_run_still_opens():
    assert examine_env(Env(id=f"{HERE}:unseeded_pool", tolerate=["unseeded_pool"])).spec


@pytest.mark.parametrize(("kwargs", "length"), [({}, 3), ({"num_envs": 5}, 5)])
def test_an_ordinary_environment_keeps_its_own_num_envs(kwargs, length):
    with opened(Env(id=f"{HERE}:ordinary", kwargs=kwargs), 2) as batch:
        for played in transitions(batch, length):
            assert [each[2] for each in played] == [*[GOES_ON] * (length - 1), TERMINATED]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (Env(id=f"{HERE}:at_most_two"), "holds 2 environments for num_envs=6"),
        (Env(id=f"{HERE}:at_most_two", workers=2), "holds 2 environments for num_envs=3"),
        (Env(id=f"{HERE}:Pool", kwargs={"largest_batch": 4}), "batch_size is 4 for num_envs=6"),
        (Env(id=f"{HERE}:unseeded_pool"), "`seed` parameter"),
        (Env(id=f"{HERE}:pool_that_drops_its_seed"), "`seed` parameter"),
        (Env(id=f"{HERE}:Pool", kwargs={"seed": 1}), "leave it out of Env.kwargs"),
        (Env(id=f"{HERE}:fixed"), "Give the function a num_envs parameter"),
        (Env(id=COUNTERS, kwargs={"num_envs": 6}), "Remove num_envs from Env.kwargs"),
        (Env(id=COUNTERS, kwargs={"mood": 1}), "Did you mean mode"),
        (Env(id=f"{HERE}:undeclared"), "autoreset_mode"),
        (Env(id=f"{HERE}:old_gyms"), "not a gymnasium.vector.VectorEnv"),
        (Env(id=COUNTERS, wrappers=[DOUBLE, CLIP]), "ClipReward.*come first"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(SettingsError, match=message):
        examine_env(settings, count=6)
