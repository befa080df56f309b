"""One broken collector among healthy ones, and collectors whose work never arrives."""

import re

from tests.support.cluster import SERVERS, flaws_in_records, wait_for

SICK = "Env.id = 'tests.support.faulty_envs:SickInTask1'"


def sick(fault):
    return SICK, f"Env.kwargs = {{'fault': {fault!r}}}"


def test_a_nan_ends_the_run_and_names_the_collector(new_cluster):
    cluster = new_cluster(*sick("nan"))
    cluster.start_all()
    assert cluster["learner"].wait() == 1
    cause = (cluster.directory.root / "failed").read_text()
    assert re.match(r"collector-1-\w+: The reward held a NaN", cause)
    assert "Collection.max_non_finite_share" in cause


def test_a_share_of_unrolls_with_a_nan_is_dropped_and_counted(new_cluster):
    cluster = new_cluster(*sick("nan"), "Collection.max_non_finite_share = 0.3")
    cluster.start_all()
    wait_for("drops", lambda: cluster.summary().get("gauges", {}).get("non_finite_unrolls", 0) > 2)
    cluster.train_on()
    assert set(cluster.finish().values()) == {0}
    assert cluster["learner"].log.count("An unroll is dropped") == 1
    assert flaws_in_records(cluster.directory) == []


def test_more_than_that_share_ends_the_run(new_cluster):
    cluster = new_cluster(*sick("always_nan"), "Collection.max_non_finite_share = 0.05")
    cluster.start_all()
    assert cluster["learner"].wait() == 1
    cause = (cluster.directory.root / "failed").read_text()
    assert re.search(r"11 of the last \d+ unrolls.*came from collector-1-", cause)


def test_a_learner_gives_up_on_collectors_that_step_in_vain(new_cluster):
    cluster, other = new_cluster(), new_cluster()
    for name in SERVERS:
        cluster.start(name)
    other.start("replay_server")
    cluster.start("collector", other.address_flags()[0])
    learner = cluster.start("learner", "--peer_timeout=12")
    assert learner.wait() == 1
    assert "none that can be trained on has arrived for 12 s" in learner.log
