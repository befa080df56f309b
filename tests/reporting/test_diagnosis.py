import numpy as np
import pytest

from distributed.reporting.diagnosis import diagnose
from distributed.reporting.records.metrics_table import MetricsTable
from distributed.reporting.records.monitor import Episode, Monitor, sample_episodes

PLACES = np.linspace(0, 1, 200)
NOISE = np.random.default_rng(0).normal(size=len(PLACES))
SETTLED = 50 * np.minimum(5 * PLACES, 1) + NOISE
COLLAPSING = 0.7 * np.exp(-30 * PLACES)


@pytest.fixture
def found(tmp_path):
    def found(returns, entropy=0.7, explained=0.9, continuous_actions=0):
        monitor = Monitor(tmp_path / "monitor.csv", "Env")
        table = MetricsTable(tmp_path / "metrics.csv", None)
        for step, (reward, left) in enumerate(np.broadcast(returns, entropy), 1):
            monitor.add([Episode(reward, 1, {})], step)
            table.write(step, {"loss/entropy": -left, "ppo/explained_variance": explained})
        monitor.flush()
        table.flush()
        files = tmp_path / "monitor.csv", tmp_path / "metrics.csv"
        return " ".join(diagnose(*files, len(returns), continuous_actions))

    return found


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize(
    ("returns", "more", "named"),
    [
        (SETTLED, {}, []),
        (SETTLED, {"explained": -3}, []),  # Once every return is the same, there is none.
        (np.full(200, -200), {}, ["No reward ever varied"]),
        (50 * PLACES + NOISE, {"entropy": COLLAPSING}, ["still rising"]),
        (np.where(abs(PLACES - 0.7) < 0.1, 0, SETTLED), {}, []),
        (NOISE, {}, ["did not clearly"]),
        (NOISE, {"explained": 0.01}, ["did not clearly", "explains nothing"]),
        (SETTLED, {"entropy": COLLAPSING}, ["collapsed early"]),
        (SETTLED, {"entropy": 0.7 * (1 - PLACES)}, []),
        (SETTLED, {"entropy": 2.8 - 4 * np.minimum(9 * PLACES, 1), "continuous_actions": 2}, []),
        (SETTLED, {"entropy": 2.8 - 40 * PLACES, "continuous_actions": 2}, ["collapsed early"]),
        (NOISE[:5], {}, []),
        (NOISE[:0], {}, ["No episode ended"]),
    ],
)
def test_what_can_be_seen_is_named_and_nothing_else(found, scale, returns, more, named):
    text = found(scale * returns, **more)
    signs = "No reward ever varied", "still rising", "did not clearly", "explains nothing"
    signs += "collapsed early", "No episode ended"
    assert [sign for sign in signs if sign in text] == named


def test_a_long_file_is_sampled_from_end_to_end(tmp_path):
    monitor = Monitor(tmp_path / "monitor.csv", "Env")
    for step in range(10_000):
        monitor.add([Episode(1.0, 1, {})], step)
    monitor.flush()
    steps = [row["env_steps"] for row in sample_episodes(tmp_path / "monitor.csv", 100)]
    assert 50 <= len(steps) <= 100
    assert np.diff([0, *steps, 10_000]).max() <= 200
