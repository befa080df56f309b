"""One run on the cluster, which is driven by the commands of the guide."""

import contextlib
import re
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

from tests.deploy.cluster import guide
from tests.deploy.cluster.kubectl import get, kubectl, running_pods, scrape

RUN = "app.kubernetes.io/instance=maze"
_PATIENCE_S = 600
_RATE_WINDOW_S = 15
_STARTED_AT = time.monotonic()


def say(text):
    print(f"[{time.monotonic() - _STARTED_AT:5.0f} s] {text}", flush=True)


def wait_for(condition, what):
    deadline = time.monotonic() + _PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited {_PATIENCE_S} s for {what}."
        time.sleep(1)
    return result


def shell(lines, *, succeeds=True):
    command = ["bash", "-euo", "pipefail", "-c", "\n".join(lines)]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=_PATIENCE_S
    )
    assert (done.returncode == 0) == succeeds, f"{lines} gave {done.returncode}:\n{done.stdout}"
    return done.stdout


@contextlib.contextmanager
def in_background(line):
    """Runs a command that a user would end with Ctrl-C. Yields what reads its output."""
    with tempfile.NamedTemporaryFile() as output:
        process = subprocess.Popen(["bash", "-c", f"exec {line}"], stdout=output)
        try:
            yield Path(output.name).read_text
        finally:
            process.kill()
            process.wait(_PATIENCE_S)


class GuidedRun:
    """`flags` come after the guide's own, and so override them."""

    def __init__(self, *flags):
        self.flags = list(flags)

    def step(self, number, *more_flags, succeeds=True):
        (given,) = [line for line in guide.commands(2) if line.startswith("FLAGS=")]
        ours = "FLAGS+=" + shlex.quote(" " + " ".join([*self.flags, *more_flags]))
        lines = [line for line in guide.commands(number) if line != given]
        return shell([given, ours, *lines], succeeds=succeeds)

    def scale(self, count):
        shell([re.sub(r"--replicas=\d+", f"--replicas={count}", x) for x in guide.commands(4)])
        self.wait_for_collectors(count)

    def wait_for_collectors(self, count):
        wait_for(lambda: self.metric("collectors") == count, f"{count} collectors to be alive")

    def pods(self, component):
        return running_pods(f"{RUN},app.kubernetes.io/component={component}")

    def metric(self, name):
        pods = self.pods("learner")
        return scrape(pods[0]).get(f"rollcast_{name}") if pods else None

    def replicas(self):
        return get("deployment/maze-collector")["spec"]["replicas"]

    def job(self):
        return get("job/maze-learner")["status"]

    def learner_log(self):
        return kubectl("logs", "job/maze-learner", "--container=learner")

    def steps(self):
        return wait_for(lambda: self.metric("env_steps_total"), "the first update")

    def wait_for_training(self, more_steps=1):
        wanted = self.steps() + more_steps
        return wait_for(lambda: (steps := self.steps()) >= wanted and steps, "training to go on")

    def rate(self):
        """Returns the steps per second, from one update to a later one."""
        self.wait_for_training()  # That one holds steps from before a change.
        first, began = self.wait_for_training(), time.monotonic()
        time.sleep(_RATE_WINDOW_S)
        return (self.wait_for_training() - first) / (time.monotonic() - began)

    def restarted_containers(self):
        return [
            (pod["metadata"]["name"], container["name"], container["lastState"])
            for pod in get("pods", f"--selector={RUN}")["items"]
            for kind in ("containerStatuses", "initContainerStatuses")
            for container in pod["status"].get(kind, [])
            if container["restartCount"]
        ]
