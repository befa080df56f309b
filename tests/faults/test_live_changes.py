"""Levels and live changes reach every collector, and outlast a killed learner."""

import pytest

import distributed
from distributed.storage.changes import read_changes
from tests.support.cluster import wait_for
from tests.support.commands import read_table

CURRICULUM = (
    "Env.id = 'tests.support.hard_envs:Sized'",
    "Env.kwargs = {'delay_s': 0.01}",
    "Env.info_metrics = ['size']",
    "Curriculum.levels = [{'size': 2}, {'size': 3}, {'size': 5}]",
    "Curriculum.promote_at = [1, 2]",
    "Curriculum.episodes = 10",
)


def command(cluster, binary, *arguments, status=0):
    process = cluster.run(binary, *arguments)
    assert process.wait() == status, process.log
    return process.log


def await_row(path, **wanted):
    """Waits until a table's newest row that has these columns has these values."""

    def newest():
        rows = [row for row in read_table(path) if wanted.keys() <= row.keys()]
        return rows and {name: rows[-1][name] for name in wanted} == pytest.approx(wanted)

    wait_for(f"{wanted} in {path.name}", newest)


def test_the_level_and_the_changes_survive_a_killed_learner(new_cluster):
    cluster = new_cluster(*CURRICULUM)
    directory = cluster.directory
    root = f"--root_dir={directory.root}"
    metrics = directory.root / "metrics.csv"
    cluster.start_all(collectors=1)
    cluster.train_on()
    await_row(directory.monitor, size=3, curriculum_level=2)
    assert "The curriculum is on level 2 of 3: size = 3." in command(cluster, "status", root)

    assert "PPO.learning_rate is 0.0001" in command(cluster, "set", root, "PPO.learning_rate=1e-4")
    command(cluster, "set", *cluster.address_flags(), "PPO.ent_coef = 0.5", "env.pay=1.5")
    refusals = {
        "PPO.gamma=0.9": "PPO.gamma cannot change while a run goes on",
        "PPO.learning_rat=0.1": "Did you mean PPO.learning_rate?",
        "PPO.learning_rate=-1": "must be above 0",
        "Curiosity.coef=1": "only in a run that started with it",
        "env.size=9": "The curriculum sets 'size'",
        "env.pai=9": "no attribute 'pai'",
        "env.delay_s='long'": "failed in step()",
    }
    for change, message in refusals.items():
        assert message in command(cluster, "set", root, "PPO.clip_range=0.9", change, status=2)
    changes = read_changes(directory.changes)
    assert [each.name for each in changes] == ["PPO.learning_rate", "PPO.ent_coef", "env.pay"]
    assert 0 < changes[0].env_steps <= changes[1].env_steps <= cluster.train_on()["env_steps"]
    await_row(metrics, **{"ppo/learning_rate": 1e-4, "ppo/ent_coef": 0.5, "ppo/clip_range": 0.2})

    cluster["learner"].kill()
    cluster["collector-0"].kill()
    cluster.start("learner", "--resume", "--gin_bindings=PPO.ent_coef = 0.25")
    cluster.start("collector-1", "--task=1", "--gin_bindings=Env.workers = 2")
    summary = cluster.train_on()
    assert summary["curriculum"]["level"] == 2
    assert summary["changes"] == {"PPO.learning_rate": "0.0001", "env.pay": "1.5"}
    await_row(directory.monitor, r=1.5, size=3, curriculum_level=2)
    await_row(metrics, **{"ppo/learning_rate": 1e-4, "curriculum/level": 2})
    first_step = read_changes(directory.changes)[-1].env_steps
    since = [row for row in read_table(directory.monitor) if row["env_steps"] > first_step]
    assert {(row["size"], row["r"]) for row in since} == {(3, 1.5)}

    assert distributed.change(directory.root, {"Curriculum.promote_at": 1.5}) > first_step
    await_row(directory.monitor, size=5, curriculum_level=3)
    cluster.finish()
    assert [row["l"] for row in read_table(directory.eval_monitor)] == [5]
    with pytest.raises(distributed.SettingsError, match="The run is finished"):
        distributed.change(directory.root, {"PPO.learning_rate": 1e-3})
