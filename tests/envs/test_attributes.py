"""Attributes reach every kind of environment before its next reset, and never within an episode."""

import contextlib
import os
import signal

import gymnasium
import numpy as np
import pytest

from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.shared import Env
from distributed.envs.adapters.attributes import set_attributes
from distributed.envs.batches.local import LocalBatch
from distributed.envs.batches.setup import LEVEL, EpisodeSetup, Hindsight
from distributed.envs.opening import open_batches
from distributed.envs.spec.actions import legal_actions
from distributed.roles.learner.checks.env import check_envs
from tests.support.hard_envs import Sized

SIZED = "tests.support.hard_envs:Sized"
WRAPPED = ["gymnasium.wrappers:RecordEpisodeStatistics"]


def sized_vector(num_envs):
    return gymnasium.vector.SyncVectorEnv([Sized] * num_envs, autoreset_mode="Disabled")


def endings(batch, steps):
    found = []
    for _ in range(steps):
        batch.send(np.zeros(batch.size, int))
        found += [ending.metrics for ending in batch.receive().endings if ending.env == 0]
    return found


@pytest.mark.parametrize(
    "options",
    [
        {"id": SIZED, "wrappers": WRAPPED, "max_episode_steps": 99},
        {"id": SIZED, "workers": 1},
        {"id": f"{__name__}:sized_vector", "native_vector": False},
    ],
    ids=["wrapped", "in_a_worker", "a_vector_function"],
)
def test_an_episode_keeps_its_level_and_the_next_takes_the_new_one(options):
    (batch,) = open_batches(Env(info_metrics=["size"], **options), 2)
    with contextlib.closing(batch):
        batch.set_up(EpisodeSetup({"size": 3}, 1))
        batch.reset([0, 1])
        assert endings(batch, 1) == []
        batch.set_up(EpisodeSetup({"size": 5}, 2))
        assert endings(batch, 7) == [{"size": 3, LEVEL: 1}, {"size": 5, LEVEL: 2}]


def test_a_worker_that_is_replaced_is_on_the_level():
    (batch,) = open_batches(Env(SIZED, info_metrics=["size"], workers=1), 1)
    with contextlib.closing(batch):
        batch.set_up(EpisodeSetup({"size": 3}, 2))
        batch.reset([0])
        os.kill(batch.pid, signal.SIGKILL)
        assert endings(batch, 4) == [{"size": 3, LEVEL: 2}]


def test_a_game_takes_its_level():
    (batch,) = open_batches(Env("tests.support.games:Nim"), 1)
    batch.set_up(EpisodeSetup({"stones": 1}, 4))
    batch.send(legal_actions(batch.spec, batch.reset([0]), np.random.default_rng(0)))
    (game,) = batch.receive().games
    assert (game.length, game.metrics) == (1, {LEVEL: 4})


def test_an_environment_that_is_made_anew_for_its_seed_keeps_them():
    batch = LocalBatch(Env("tests.support.time_step_envs:Counter"), 1)
    batch.set_up(EpisodeSetup({"_length": 1}))
    for seed in range(2):
        batch.reset([seed])
        assert len(endings(batch, 2)) == 2


def test_each_environment_gets_a_copy_and_values_travel_as_they_are():
    values = {"size": [(1, 2), {3}, float("inf"), None, "é'\n"]}
    setup = EpisodeSetup(values, 3, Hindsight("final", 1, 2))
    assert EpisodeSetup.decoded(setup.encoded()) == setup
    env = Sized()
    set_attributes(env, values)
    assert env.size == values["size"] and env.size is not values["size"]


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        (
            "levels = [{'size': 2}, {'sise': 3}]\n promote_at = 1",
            "no attribute 'sise'. Did you mean size",
        ),
        ("levels = [{'size': 'large'}]", "attributes {'size': 'large'}: .* failed in reset"),
        ("levels = [{}, {}]", r"needs Curriculum\.promote_at"),
        ("levels = [{}, {}]\n promote_at = [1, 2]", "which makes 1"),
        (
            "levels = [{}, {}]\n promote_at = 1\n metric = 'won'",
            "'won', and an episode ended without",
        ),
        ("promote_at = 1", r"needs Curriculum\.levels"),
        ("fn = 'math:sqrt'", "must return a dict"),
        ("fn = 'math:log'", "was given 0, and failed"),
        ("fn = 'math:log'\n levels = [{}]", "Give one"),
        ("episodes = 1\nEvaluation.metric = 'is_success'", "'is_success', and an episode ended"),
        ("levels = [{}]\nEnv.executable = 'sh'", "do not work together"),
    ],
)
def test_a_curriculum_that_cannot_work_is_refused_before_launch(binding, message):
    with pytest.raises(SettingsError, match=message):
        check_envs(load_config(Sources([], [f"Env.id = {SIZED!r}", f"Curriculum:\n {binding}"])))
