import copy
import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from distributed.config.errors import EnvError, SettingsError
from distributed.config.settings.shared import Env
from distributed.envs.batches.local import LocalBatch
from distributed.envs.batches.vector import VectorBatch
from distributed.envs.opening import open_batches
from tests.support.known_answers import Cue

VECTORED = Env(id="Vectored-v0", info_metrics=["length"])


class Uneven(Cue):
    """Its episodes differ in length, so that rows end at different times."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self._length = int(self.np_random.integers(1, 7))
        return result

    def step(self, action):
        *result, info = super().step(action)
        return *result, info | ({"length": self._length} if self._length % 2 else {})


@pytest.fixture
def register(monkeypatch):
    def register(mode=AutoresetMode.NEXT_STEP, **differences):
        def vector_form(num_envs, max_episode_steps, **kwargs):
            def single():
                env = Uneven(**kwargs | differences)
                env.metadata = dict(env.metadata)  # SyncVectorEnv writes its mode here.
                return gymnasium.wrappers.TimeLimit(env, max_episode_steps)

            return SyncVectorEnv([single] * num_envs, copy=False, autoreset_mode=mode)

        entry = EnvSpec(VECTORED.id, Uneven, max_episode_steps=50, vector_entry_point=vector_form)
        monkeypatch.setitem(gymnasium.registry, entry.id, entry)

    return register


def transitions(batch, count):
    """Returns each row's first `count` transitions under a constant action."""
    rows = [[] for _ in range(batch.size)]
    before = copy.deepcopy(batch.reset(range(5, 5 + batch.size)))
    while min(map(len, rows)) < count:
        batch.send(np.ones(batch.size, np.int64))
        step = batch.receive()
        endings = {ending.env: ending[1:] for ending in step.endings}
        for row, played in enumerate(rows):
            if step.idle is None or not step.idle[row]:
                seen = {name: leaf[row] for name, leaf in before.items()}
                flags = step.terminated[row], step.truncated[row]
                played.append((seen, step.reward[row], flags, endings.get(row)))
        before = copy.deepcopy(step.observation)
    return [played[:count] for played in rows]


@pytest.mark.parametrize("observation", ["box", "discrete", "dict", "tuple"])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_loops_transitions(register, mode, observation):
    register(mode)
    settings = dataclasses.replace(
        VECTORED, kwargs={"observation": observation}, max_episode_steps=4
    )
    (batch,) = open_batches(settings, 3)
    assert isinstance(batch, VectorBatch)
    np.testing.assert_equal(transitions(batch, 20), transitions(LocalBatch(settings, 3), 20))


def test_cartpole_is_idle_on_the_step_after_its_time_limit():
    (batch,) = open_batches(Env(id="CartPole-v1", max_episode_steps=2), 2)
    batch.reset([0, 1])
    seen = []
    for _ in range(4):
        batch.send(np.array([0, 1]))
        step = batch.receive()
        seen.append((step.reward[0], step.truncated[0], step.idle is not None and step.idle[0]))
    assert seen == [(1, False, False), (1, True, False), (0, False, True), (1, False, False)]


def test_every_seed_counts_even_if_they_are_not_consecutive():
    (batch,) = open_batches(Env(id="CartPole-v1"), 2)
    one, other, again = (batch.reset([0, last])["observation"].tolist() for last in (5, 9, 5))
    assert one == again != other


@pytest.mark.parametrize(
    ("changes", "count", "render", "differences"),
    [
        ({"native_vector": False}, 2, False, {}),
        ({"wrappers": ["tests.support.odd_envs:double"]}, 2, False, {}),
        ({"kwargs": {"mask": "info"}}, 2, False, {}),
        ({}, 1, False, {}),
        ({}, 2, True, {}),
        ({}, 2, False, {"observation": "discrete"}),
        ({}, 2, False, {"cannot_be_made": True}),
    ],
)
def test_the_loop_steps_in_where_the_vector_form_does_not_fit(
    register, changes, count, render, differences
):
    register(**differences)
    (batch,) = open_batches(dataclasses.replace(VECTORED, **changes), count, render=render)
    assert (type(batch), batch.size) == (LocalBatch, count)


def test_a_crash_carries_the_traceback_and_the_way_around(register):
    register()
    (batch,) = open_batches(VECTORED, 2)
    batch.reset([0, 1])
    batch.send(np.array([0, 99]))
    with pytest.raises(EnvError, match=r"(?s)native_vector = False.*known_answers.py.*outside"):
        batch.receive()


@pytest.mark.parametrize("settings", [Env(), Env(workers=2)])
def test_opening_needs_an_environment(settings):
    with pytest.raises(SettingsError, match="No environment is set"):
        open_batches(settings, 2)
