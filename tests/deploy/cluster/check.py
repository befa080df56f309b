"""Follows docs/operations/kubernetes.md on a real cluster. `scripts/check_deploy cluster` runs it.

CLUSTER_RUNS names the runs to make, with spaces between them; by default all.
"""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

from tests.deploy.cluster import guide
from tests.deploy.cluster.guided_run import RUN, GuidedRun, in_background, say, shell, wait_for
from tests.deploy.cluster.kubectl import get, kubectl, read_metrics
from tests.deploy.cluster.maze import STEP_S
from tests.deploy.cluster.metrics_adapter import metrics_adapter

MAX_RESTARTS, PEER_TIMEOUT_S, FEWEST, MOST = 1, 60, 2, 5
ROLES = ("learner", "evaluator", "collector", "replay_server", "variable_server", "weights_relay")
SMALL = (
    *(f"--{role}_{size}" for role in ROLES for size in ("cpu=50m", "memory=500Mi")),
    "--limits=none",
    "--collectors=2",
    "--n_envs=2",
    "--eval_episodes=2",
    "--total_timesteps=1000000",
    f"--max_restarts={MAX_RESTARTS}",
    f"--peer_timeout={PEER_TIMEOUT_S}",
    "--gin_bindings=Evaluation.video=False",
    "--gin_bindings=Collection.unroll_length=32",
)
PPO = ("--n_steps=256",)
DQN = ("--algorithm=dqn", "--gin_bindings=DQN.updates_per_step=0.125")
DQN += ("--gin_bindings=DQN.priority_exponent=0.6",)
AUTOSCALER = (f"--min_collectors={FEWEST}", f"--max_collectors={MOST}", "--autoscale_window=20")


def start_and_watch(run):
    run.step(2)
    *at_once, follow, forward = guide.commands(3)
    assert "learner" in shell(at_once)
    with in_background(follow) as log, in_background(forward):
        url = "http://127.0.0.1:9090/metrics"
        wait_for(lambda: read_metrics(url).get("rollcast_env_steps_total"), "forwarded metrics")
        wait_for(lambda: re.search(r"learner: +\d+% .* steps/s", log()), "a progress line")
    in_a_collector = "exec", "deployment/maze-collector", "--"
    assert kubectl(*in_a_collector, "printenv", "ROLLCAST_CORES") == "1\n"
    assert "rollcast-collector" in kubectl(*in_a_collector, "rollcast", "--version")
    say("The status, the progress lines and the metrics can be read straight after `apply`.")


def scale(run):
    rates = {}
    for count in (2, 6, 3):
        run.scale(count)
        for _ in range(3):  # Other work on the machine can only slow it.
            rates[count] = max(rates.get(count, 0), run.rate())
            if rates[count] > 0.85 * count / STEP_S:
                break
        say(f"{count} collectors give {rates[count]:.0f} steps/s.")
    assert rates[6] > 2 * rates[2] and 1.2 * rates[2] < rates[3] < 0.75 * rates[6], rates


def apply_again(run):
    def live_settings():
        objects = get("deployment,job,configmap,secret", f"--selector={RUN}")["items"]
        return [(each["metadata"]["name"], each.get("spec"), each.get("data")) for each in objects]

    before = live_settings()
    assert ".spec.replicas" in run.step(2, succeeds=False)
    assert "immutable" in run.step(2, "--seed=5", succeeds=False)
    assert "immutable" in shell(["kubectl apply -f maze.yaml"], succeeds=False)
    assert live_settings() == before
    assert run.replicas() == 3
    say("Applying again changed nothing, with the same settings or with others.")


def lose_all_collectors(run):
    (learner,) = run.pods("learner")
    run.scale(0)
    time.sleep(PEER_TIMEOUT_S + 10)
    run.scale(2)
    run.wait_for_training(512)
    assert [pod["metadata"]["uid"] for pod in run.pods("learner")] == [learner["metadata"]["uid"]]
    say("The learner waited for collectors for longer than --peer_timeout, and went on.")


def delete_the_learner(run):
    for _ in range(MAX_RESTARTS + 1):
        (pod,), steps, began = run.pods("learner"), run.steps(), time.monotonic()
        kubectl("delete", "pod", pod["metadata"]["name"])
        run.wait_for_training()
        log = run.learner_log()
        resumed = int(re.search(r"Restored .*step-(\d+)", log)[1])
        assert resumed >= steps, (resumed, steps)
        say(f"The deleted learner trained on from step {resumed} after {since(began)}.")
        run.wait_for_training(1024)
        log = run.learner_log()
        assert "pending" not in log.lower(), log
    assert not run.job().get("failed"), run.job()


def delete_each_server(run):
    for component in ("replay-server", "variable-server", "weights-relay"):
        for pod in run.pods(component):
            name, count, began = pod["metadata"]["name"], len(run.pods(component)), time.monotonic()
            kubectl("delete", "pod", name)
            wait_for(lambda c=component, n=count: len(ready(run.pods(c))) == n, "a new server")
            run.wait_for_training(1024)  # More than can have been under way.
            say(f"Training was 1,024 steps further {since(began)} after deleting {name}.")
    assert not run.job().get("failed"), run.job()
    assert not run.restarted_containers(), run.restarted_containers()


def go_on_with_a_budget(run, more_steps):
    """The run had no end in sight, so that no step of the check races it."""
    budget = int(run.steps()) + more_steps
    shell(guide.commands(6)[:1])
    run.flags.append(f"--total_timesteps={budget}")
    run.step(2)
    shell(guide.commands(3)[:1])
    return budget


def fetch_results(run, budget):
    shutil.rmtree("results", ignore_errors=True)
    run.step(5)
    assert run.job().get("succeeded") == 1, run.job()
    results = Path("results/maze")
    summary = json.loads((results / "summary.json").read_text())
    assert summary["state"] == "finished" and summary["env_steps"] >= budget, summary
    assert (results / "policy" / "policy.onnx").stat().st_size
    assert "Restored " in run.learner_log()
    assert not run.restarted_containers(), run.restarted_containers()
    say(f"It finished at step {summary['env_steps']}, with a return of {summary['eval_return']}.")


def tear_down(run):
    run.step(6)
    left = get("all,configmap,secret,serviceaccount,networkpolicy,pvc", f"--selector={RUN}")[
        "items"
    ]
    assert not left, left
    say("Nothing is left.")


def require_certificates(*shards):
    status = "kubectl exec deployment/maze-collector -- rollcast status"
    status += " --variable_container_server_address=maze-variable-server:8009"
    status += f" --replay_buffer_server_address={','.join(f'{name}:8008' for name in shards)}"
    shown = shell([f"{status} --tls_dir=/etc/rollcast-tls --server_timeout=60"])
    assert shards[-1] in shown, shown
    assert "no answer" in (refusal := shell([status], succeeds=False)), refusal
    say("`status` reaches the servers with the certificates, and not without them.")


def rise(run):
    run.wait_for_collectors(MOST)
    assert run.replicas() == MOST
    say(f"The autoscaler rose to {MOST}; {run.metric('useful_collectors'):.0f} would be useful.")


def hold_and_fall(run, budget):
    def has_ended():
        replicas, steps = run.replicas(), run.metric("env_steps_total")
        is_training = steps is not None and steps < budget
        assert replicas == MOST or not is_training, f"{replicas} collectors at step {steps}."
        return (steps or 0) >= budget or run.job().get("succeeded")

    assert not has_ended(), "The run ended before the autoscaler could be watched."
    wait_for(has_ended, "the last update")
    began = time.monotonic()
    wait_for(lambda: run.replicas() == FEWEST, "the autoscaler to fall")
    say(f"It stayed at {MOST} until the last update, and fell to {FEWEST} {since(began)} later.")


def ready(pods):
    return [pod for pod in pods if all(c["ready"] for c in pod["status"]["containerStatuses"])]


def since(began):
    return f"{time.monotonic() - began:.0f} s"


def check_refused():
    run = GuidedRun(*SMALL, *PPO, "--init_from=/absent", "--collectors=1", "--n_envs=1")
    run.step(2)
    shell(guide.commands(5)[:2])
    assert run.job()["conditions"][0]["reason"] == "PodFailurePolicy", run.job()
    assert "Error: " in run.learner_log()
    time.sleep(PEER_TIMEOUT_S + 10)
    assert not run.restarted_containers(), run.restarted_containers()
    say("The wait ended on a failed Job, and the other roles idled past --peer_timeout.")
    tear_down(run)


def check_ppo():
    run = GuidedRun(*SMALL, *PPO)
    start_and_watch(run)
    require_certificates("maze-replay-server")
    scale(run)
    apply_again(run)
    delete_the_learner(run)
    delete_each_server(run)
    lose_all_collectors(run)
    fetch_results(run, go_on_with_a_budget(run, 2048))
    tear_down(run)


def check_dqn():
    shell(["rollcast certificates --tls_dir=tls"])
    run = GuidedRun(*SMALL, *DQN, "--tls_dir=tls", "--replay_shards=2", "--weights_relays=1")
    start_and_watch(run)
    require_certificates("maze-replay-server-0", "maze-replay-server-1")
    scale(run)
    apply_again(run)
    lose_all_collectors(run)
    with metrics_adapter():
        run.flags += AUTOSCALER
        run.step(2)
        rise(run)
        delete_each_server(run)
        assert run.replicas() == MOST
        delete_the_learner(run)
        # At the lower bound these would take far longer than the autoscaler needs.
        budget = go_on_with_a_budget(run, round(90 * MOST / STEP_S))
        rise(run)
        hold_and_fall(run, budget)
        fetch_results(run, budget)
        tear_down(run)


def show_the_cluster():
    subprocess.run(["kubectl", "get", "all", "--output=wide"], timeout=60)
    logs = ["logs", f"--selector={RUN}", "--all-containers", "--prefix", "--ignore-errors"]
    subprocess.run(["kubectl", *logs, "--tail=40"], timeout=120)


def main():
    checks = {"refused": check_refused, "ppo": check_ppo, "dqn": check_dqn}
    names = os.environ.get("CLUSTER_RUNS", "").split() or list(checks)
    if not set(names) <= set(checks):
        raise SystemExit(f"CLUSTER_RUNS takes some of: {' '.join(checks)}.")
    for name in names:
        say(f"== {name}")
        try:
            checks[name]()
        except Exception:
            show_the_cluster()
            raise


if __name__ == "__main__":
    main()
