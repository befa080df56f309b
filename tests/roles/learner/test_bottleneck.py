import json
import re
import subprocess
import sys
import time

import pytest

from distributed.config.gin.loading import Sources, load_config
from distributed.reporting.records.counters import Timers
from distributed.roles.learner.bottleneck import BottleneckEstimator


def gauges(collector_s, collectors, most=4):
    """Each update costs the learner 1 s, and the collectors `collector_s`."""
    balance = BottleneckEstimator(load_config(Sources(["cartpole_ppo.gin"], [], {})), most)
    timers = {"learner": Timers(), "collector": Timers()}
    for version in range(4):
        timers["learner"].add({"updating": 100 if version == 1 else 1, "waiting": 9})
        timers["collector"].add({"stepping": collector_s, "waiting": 9})
        balance.record(version, timers)
    return balance.gauges(collectors)


@pytest.mark.parametrize(
    ("collector_s", "collectors", "most", "expected"),
    [
        (0.5, 2, 4, ("learner", 1, None)),
        (2.5, 2, 4, ("collectors", 3, None)),
        (2.5, 3, 4, ("learner", 3, None)),
        (20, 10, 4, ("collectors", 4, 5120)),
        (20, 10, None, ("collectors", 20, None)),
        (0.5, 0, 4, ("collectors", 1, None)),
    ],
)
def test_the_estimate_leaves_out_waiting_and_the_first_update(
    collector_s, collectors, most, expected
):
    found = gauges(collector_s, collectors, most)
    names = ("bottleneck", "useful_collectors", "n_steps_for_all_collectors")
    assert tuple(found[name] for name in names) == expected


def status(*flags):
    command = [sys.executable, "-X", "importtime", "-m", "distributed.binaries.status", *flags]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_status_reads_a_directory_without_tensorflow_and_sees_a_silent_learner(tmp_path):
    collector = {"role": "collector", "identity": "[red]\x1b", "heartbeat_age_s": 1, "lost": False}
    summary = {
        "format_version": 1,
        "state": "running",
        "learner": {"host": "far", "pid": 7, "heartbeat": time.time() - 1000},
        "roles": [collector],
        "steps": {"received": 1000, "stale": 20, "duplicate": 10},
        "gauges": gauges(20, 10) | {"queue_fill": 0.5},
    }
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    result = status(f"--root_dir={tmp_path}")

    assert result.returncode == 0
    assert not re.search(r"\btensorflow\b", result.stderr)
    for text in ("LOST", "50% full", "30 of 1,000", "could use 4", "--n_steps=5120", r"[red]\x1b"):
        assert text in result.stdout


def test_status_of_nothing_says_what_to_give(tmp_path):
    for flags, advice in (([], "Give either"), ([f"--root_dir={tmp_path}"], "Check the path")):
        result = status(*flags)
        assert result.returncode == 2
        assert advice in result.stderr
