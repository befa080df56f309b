"""Scores whose episodes are played in several workers at once."""

import contextlib

import numpy as np

from distributed.config.settings.shared import Env
from distributed.envs.opening import open_batches
from distributed.reporting.records.counters import Timers
from distributed.reporting.records.monitor import Episode
from distributed.reporting.records.task_report import task_means
from distributed.roles.evaluator.episodes import SideBySideRunner
from tests.support.episodic_envs import Numbered


class Watching:
    """A policy that always takes one action, and passes on what it sees."""

    def __init__(self, spec, action, watch=lambda _: None):
        self.spec, self._action, self._watch = spec, action, watch

    def seed(self, seed):
        pass

    def reset(self):
        pass

    def act(self, observation):
        self._watch(observation["observation"][0])
        return np.array([self._action])


def score(name, kwargs, seeds, *policy):
    env = Env(id=f"tests.support.{name}", kwargs=kwargs, workers=2, step_timeout_s=60)
    with contextlib.ExitStack() as stack:
        batches = [stack.enter_context(contextlib.closing(each)) for each in open_batches(env, 2)]
        spec = batches[0].spec
        runner = SideBySideRunner(batches, spec, Timers())
        return runner.play(Watching(spec, *policy), seeds, 100, lambda: None)


def test_the_other_episodes_are_played_while_one_is_stuck(tmp_path):
    def release_at_the_last_seed(observation):
        if observation[0] == 5:
            (tmp_path / "go").touch()

    kwargs = {"stuck": 1, "until": str(tmp_path / "go")}
    episodes = score("episodic_envs:Numbered", kwargs, range(1, 6), 0, release_at_the_last_seed)
    assert [each.length for each in episodes] == [Numbered.length(s, 0) for s in range(1, 6)]


def test_the_episode_of_a_lost_worker_is_played_again(tmp_path):
    (crash := tmp_path / "crash").touch()
    episodes = score("games:Nim", {"stones": 11, "crash_file": str(crash)}, range(1), 1)
    assert ([each.length for each in episodes], crash.exists()) == ([11], False)


def test_an_episode_that_was_cut_before_it_named_its_task_is_still_reported():
    named, cut = Episode(1.0, 2, {}, "a"), Episode(-5.0, 9, {})
    means = task_means([named, cut])
    assert {task: each["return"] for task, each in means.items()} == {"a": 1, "(unknown)": -5}
    assert task_means([cut]) == {}
