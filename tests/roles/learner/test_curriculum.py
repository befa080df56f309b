"""When a run moves to the next level, and what a live change does to an update."""

import pytest

from distributed.algorithms.in_process import Collector
from distributed.config.settings.shared import Curriculum
from distributed.envs.batches.setup import LEVEL
from distributed.reporting.records.monitor import Episode
from distributed.roles.learner.curriculum import CurriculumProgress
from tests.support.in_process import make_agent, make_builder, weights_of

LEVELS = [{"size": 2, "wind": 0}, {"size": 4}, {"wind": 1}]


def episodes(level, *returns):
    return [Episode(each, 1, {LEVEL: level}) for each in returns]


def test_a_level_is_judged_on_a_full_window_of_its_own_episodes():
    progress = CurriculumProgress(Curriculum(LEVELS, promote_at=[1, 5], episodes=2), 0, 0)
    progress.record(episodes(1, 9))
    assert not progress.advance(0)
    progress.record(episodes(1, 9))
    assert progress.advance(0)
    assert (progress.level, progress.attributes) == (2, {"size": 4, "wind": 0})
    progress.record(episodes(1, 9, 9) + episodes(2, 9, 4, 5))
    assert not progress.advance(0)
    assert "level 2 of 3" in progress.shortfall() and "was 4.5" in progress.shortfall()
    progress.record(episodes(2, 5))
    assert progress.advance(0)
    progress.record(episodes(3, 9, 9))
    assert not progress.advance(0)
    assert (progress.level, progress.attributes) == (3, {"size": 4, "wind": 1})


def test_a_function_follows_the_share_of_the_run_also_after_a_resume():
    progress = CurriculumProgress(Curriculum(fn="tests.support.hard_envs:growing"), 4, 0.35)
    progress.advance(0.39)
    assert (progress.level, progress.attributes) == (4, {"size": 5})
    progress.advance(0.4)
    assert (progress.level, progress.attributes) == (5, {"size": 6})


@pytest.mark.parametrize(
    ("algorithm", "binding"),
    [
        ("ppo", "PPO.desired_kl = 0.01\nPPO.learning_rate_schedule = 'linear'"),
        ("ppo", "PPO.optimizer = 'adamw'"),
        ("sac", "Run.xla = True"),
        ("dqn", "DQN.learning_rate_schedule = 'cosine'"),
    ],
)
def test_a_live_rate_takes_the_place_of_the_schedule(algorithm, binding):
    builder = make_builder(algorithm, binding)
    agent = make_agent(builder)
    experience = Collector(builder).experience(weights_of(agent))
    agent.update(experience, 0.1)
    section = algorithm.upper()
    agent.setters(section)[f"{section}.learning_rate"](1e-9)
    before = [each.numpy() for each in agent.actor.trainable_variables]
    for progress in (0.2, 0.9):
        metrics = agent.update(experience, progress).metrics
        assert metrics[f"{algorithm}/learning_rate"] == pytest.approx(1e-9)
    for old, new in zip(before, agent.actor.trainable_variables, strict=True):
        assert new.numpy() == pytest.approx(old, abs=1e-6)


def test_a_live_entropy_bonus_works_in_a_run_that_had_none():
    builder = make_builder("ppo", "PPO.ent_coef = 0", action="box")
    agent = make_agent(builder)
    experience = Collector(builder).experience(weights_of(agent))
    agent.update(experience, 0)
    before = agent.actor.head.log_std.numpy()
    agent.setters("PPO")["PPO.ent_coef"](100)
    metrics = [agent.update(experience, 0).metrics for _ in range(3)]
    assert metrics[0]["ppo/ent_coef"] == 100
    assert (agent.actor.head.log_std.numpy() > before + 0.05).all()
