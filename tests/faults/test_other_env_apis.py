"""Whole runs on environments that are not a single Gymnasium one."""

import psutil
import pytest

from tests.support.cluster import flaws_in_records, wait_for
from tests.support.commands import read_table

QUICK_PPO = (
    "Run.total_timesteps = 100_000_000",
    "Run.log_freq = 1",
    "Run.save_freq = 512",
    "Policy.net_arch = [16]",
    "Evaluation.freq = 0",
    "Evaluation.episodes = 3",
    "Evaluation.video = False",
    "Collection.envs_per_collector = 4",
    "PPO.n_steps = 256",
    "PPO.batch_size = 64",
    "PPO.n_epochs = 4",
    "PPO.gamma = 0",
    "PPO.learning_rate = 0.01",
)
BEST_RETURN = 10

pytestmark = pytest.mark.slow


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    "env_id", ["py_environments:PyCue", "time_step_envs:DmCue", "vector_functions:cues"]
)
def test_it_is_learnt_through_a_killed_collector_and_a_resume(new_cluster, env_id):
    cluster = new_cluster(f"Env.id = 'tests.support.{env_id}'", base=QUICK_PPO)
    cluster.start_all(collectors=1)
    cluster.train_on()

    children = psutil.Process(cluster["collector-0"].pid).children()
    cluster["collector-0"].kill()
    wait_for("its environments' processes to end", lambda: all(map(has_ended, children)))
    cluster.start("collector-0", "--task=0").wait_to_log("joined")
    cluster.train_on()

    cluster["learner"].wait_to_log("Saved")
    cluster["learner"].kill()
    learner = cluster.start("learner", "--resume")
    cluster.train_on(updates=20)
    assert "Restored" in learner.log
    assert set(cluster.finish().values()) == {0}
    assert flaws_in_records(cluster.directory) == []

    episodes = read_table(cluster.directory.monitor)
    assert {episode["l"] for episode in episodes} == {10}
    first, last = (sum(each["r"] for each in part) / 20 for part in (episodes[:20], episodes[-20:]))
    assert first < 5 < 9 < last
    scores = read_table(cluster.directory.root / "eval_monitor.csv")
    assert [each["r"] for each in scores[-3:]] == [BEST_RETURN] * 3
