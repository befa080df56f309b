"""The binaries as a user starts them, and many collectors."""

import contextlib
import subprocess
import sys

import pytest

from distributed.storage.directory import RunDirectory
from tests.support.cluster import TIMEOUT_S, flaws_in_records, wait_for
from tests.support.ports import reserve_port

SETTINGS = """
include 'cartpole_ppo.gin'
Run.total_timesteps = 100_000_000
PPO.learning_rate_schedule = 'constant'
Evaluation.video = False
Evaluation.freq = 10_000
Evaluation.stop_at_return = 200
"""


@pytest.mark.slow
def test_binaries_started_in_an_awkward_order_train_cartpole_and_all_exit_0(tmp_path):
    (gin_file := tmp_path / "my run.gin").write_text(SETTINGS)
    directory, processes = RunDirectory(tmp_path / "run"), {}
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(reserve_port()).getsockname()[1] for _ in range(2)]
        replay = f"--replay_buffer_server_address=localhost:{ports[0]}"
        variables = f"--variable_container_server_address=localhost:{ports[1]}"
        root = f"--root_dir={directory.root}"

        def start(name, *flags):
            module = f"distributed.binaries.{name.partition('-')[0]}"
            command = [sys.executable, "-m", module, f"--gin_files={gin_file}", *flags]
            log = stack.enter_context((tmp_path / f"{name}.log").open("w"))
            processes[name] = stack.enter_context(subprocess.Popen(command, stderr=log))
            stack.callback(processes[name].kill)

        def logged(name):
            return (tmp_path / f"{name}.log").read_text()

        patient = f"--server_timeout={TIMEOUT_S}"
        start("collector-first", replay, variables, patient)
        start("learner", root, replay, variables, patient)
        wait_for("the learner to miss a server", lambda: "waiting up to" in logged("learner"))
        start("variable_server", f"--port={ports[1]}")
        start("replay_server", f"--port={ports[0]}")
        wait_for("an update", lambda: directory.read_summary().get("updates"))
        start("collector-midway", replay, variables)
        wait_for("it to join", lambda: "joined" in logged("collector-midway"))
        roles = wait_for(
            "both in the summary",
            lambda: (found := directory.read_summary()["roles"])[1:] and found,
        )
        start("evaluator", root, variables)  # Only its scores can end the run.
        statuses = {name: process.wait(TIMEOUT_S) for name, process in processes.items()}

    assert set(statuses.values()) == {0}, statuses
    assert directory.outcome() == "finished"
    assert directory.read_summary()["best_eval_return"] >= 200
    assert max(role["memory_mb"] for role in roles) < 700
    assert "PPO.n_steps = 2048" in logged("learner")
    assert flaws_in_records(directory) == []


def test_eight_collectors_leave_under_five_percent_of_the_steps_stale(new_cluster):
    cluster = new_cluster(
        "Run.total_timesteps = 100_000_000",
        "Evaluation.episodes = 1",
        "Evaluation.video = False",
        base=(),
        flags=["--gin_files=cartpole_ppo.gin"],
    )
    cluster.start_all(collectors=8)
    wait_for("all eight", lambda: cluster.summary().get("gauges", {}).get("collectors") == 8)
    before = cluster.summary()["steps"]
    summary = cluster.train_on(updates=50)
    stale, received = (summary["steps"][name] - before[name] for name in ("stale", "received"))
    print(f"{stale} of {received} steps were stale.")

    assert stale < 0.05 * received
    assert summary["gauges"]["most_collectors"] == 4
    assert summary["gauges"]["n_steps_for_all_collectors"] == 4096
    assert set(cluster.finish().values()) == {0}
