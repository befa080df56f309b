"""Hooks that gin names, in a learner that no `train` has started."""

from tests.support.cluster import SERVERS, SLEEPY_PPO
from tests.support.commands import Desk

HOOKS = "tests.support.hooks"


def learn_alone(cluster, *bindings):
    """Returns the learner's output, once every role has ended well."""
    for name in (*SERVERS, "collector"):
        cluster.start(name)
    flags = [f"--gin_bindings={binding}" for binding in (*SLEEPY_PPO, *bindings)]
    desk = Desk(cluster.directory.root.parent)
    output = desk.rollcast("learner", "--root_dir=run", *flags, *cluster.address_flags())
    assert {role.wait() for role in cluster.roles.values()} == {0}
    return output


def test_callbacks_stop_the_run_and_the_fitness_is_written(new_cluster):
    cluster = new_cluster()
    output = learn_alone(
        cluster,
        f"import {HOOKS}",
        f"Hooks.callbacks = ['{HOOKS}:note_and_stop']",
        f"Hooks.fitness_fn = '{HOOKS}:fitness'",
        "fitness.value = 42.0",
    )
    events = (cluster.directory.root.parent / "events").read_text().split()
    assert set(events) == {"update", "checkpoint", "evaluation", "end"}
    assert events[-1] == "end"
    assert cluster.directory.outcome() == "finished"
    assert cluster.directory.fitness.read_text() == "42.0\n"
    assert "had no effect" not in output


def test_a_run_that_is_pruned_at_once_ends_the_other_roles(new_cluster):
    cluster = new_cluster()
    learn_alone(cluster, f"Hooks.prune_fn = '{HOOKS}:always'")
    assert cluster.directory.outcome() == "pruned"
    assert cluster.directory.fitness.read_text() == "-inf\n"
    assert not cluster.directory.checkpoints.exists()
