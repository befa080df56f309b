"""The learner's step, with no servers."""

import numpy as np
import pytest
import tensorflow as tf

from distributed.algorithms.datasets import Dataset, Delivery
from distributed.algorithms.in_process import Collector
from distributed.algorithms.team import Team
from distributed.config.errors import NonFiniteError
from distributed.coordination.lease import DirectoryLease, Lease, Superseded
from distributed.coordination.messages import RunState
from distributed.experience.messages import UnrollMessage
from distributed.roles.learner.budgets import Budgets
from distributed.roles.learner.learner import Learner
from distributed.roles.learner.metrics import RunMetrics
from distributed.storage.checkpoints import newest_checkpoint
from distributed.storage.directory import RunDirectory
from tests.support.commands import read_table
from tests.support.in_process import make_agent, make_builder


class LocalDataset(Dataset):
    fill, reward_scale = 0.0, np.float32(1)

    def __init__(self, builder):
        self._collector = Collector(builder)

    def next(self, published, timeout_s):
        rollout = self._collector.experience(published.vectors["policy"])
        report = UnrollMessage("c", 0, "1", published.version, steps=128)
        return Delivery(rollout._replace(reward=rollout.reward * self.reward_scale), [report])


def test_it_trains_publishes_and_saves_until_a_nan_or_a_successor_stops_it(tmp_path):
    builder = make_builder(
        "ppo",
        "Policy.model = 'tests.support.models:AttentionMask'",
        "Run.total_timesteps = 384",
        "Run.save_freq = 128",
    )
    config, directory, published = builder.config, RunDirectory(tmp_path), []
    metrics = RunMetrics(config, directory, {"run_id": "r", "uid": "u"}, {})
    on_disk = DirectoryLease(Lease(RunState("u", "1", {})), directory)
    dataset = LocalDataset(builder)
    team = Team({"policy": make_agent(builder)})
    learner = Learner(config, team, dataset, metrics, on_disk, published.append)
    while not learner.is_done:
        assert learner.step(0)
    assert [weights.version for weights in published] == [0, 1, 2, 3]
    assert not np.array_equal(published[0].vectors["policy"], published[3].vectors["policy"])

    directory.write_lease("running", {"generation": "2"})
    with pytest.raises(Superseded):
        learner.step(0)
    dataset.reward_scale, count = np.float32("nan"), len(published)
    with pytest.raises(NonFiniteError):
        learner.step(0)
    assert len(published) == count
    assert newest_checkpoint(directory.checkpoints).state["counters"]["trained"] == 384


def test_steps_added_to_a_finished_run_learn_and_throw_no_other_schedule_back(tmp_path):
    schedules = [
        f"PPO.{n}_schedule = 'linear'" for n in ("learning_rate", "clip_range", "ent_coef")
    ]
    sizes = "Run.total_timesteps = 2560", "Run.log_freq = 1", "PPO.ent_coef = 0.1"
    builder = make_builder("ppo", *schedules, *sizes, "PPO.clip_range = 0.2")
    config, directory = builder.config, RunDirectory(tmp_path)
    saved = {"counters": {"trained": 1280}}
    metrics = RunMetrics(config, directory, {"run_id": "r", "uid": "u"}, saved)
    on_disk = DirectoryLease(Lease(RunState("u", "1", {})), directory)
    budgets = Budgets.of(1280).resumed(1280, 2560)
    team, dataset = Team({"policy": make_agent(builder)}), LocalDataset(builder)
    learner = Learner(config, team, dataset, metrics, on_disk, lambda _: None, None, budgets)
    while not learner.is_done:
        learner.step(0)
    metrics.flush()
    rows = read_table(tmp_path / "metrics.csv")
    shares = [0.25, *(0.5 * (1 - (update + 0.5) / 9) for update in range(9))]
    assert [row["ppo/learning_rate"] / 0.005 for row in rows] == pytest.approx(shares, rel=1e-4)
    assert [row["ppo/clip_range"] / 0.2 for row in rows] == pytest.approx(shares, rel=1e-4)
    assert {row["ppo/ent_coef"] for row in rows} == {0}


def ending_schedule():
    return tf.keras.optimizers.schedules.PolynomialDecay(0.1, 10, end_learning_rate=0.0)


def test_a_schedule_over_gradient_steps_that_has_ended_at_zero_is_noticed():
    agent = make_agent(
        make_builder("ppo", f"PPO.learning_rate_schedule = '{__name__}:ending_schedule'")
    )
    assert not agent.has_stopped_learning
    agent.optimizer.state.iterations.assign(10)
    assert agent.has_stopped_learning
