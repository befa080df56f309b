"""Follows docs/operations/slurm.md on a real cluster. Run: scripts/check_deploy slurm"""

import re
import stat
import subprocess
import time
from pathlib import Path

from tests.deploy.cluster import guide
from tests.support.commands import read_json

_PATIENCE_S = 400
_DEPLOY = "rollcast deploy --target=slurm --gin_files=cartpole_ppo.gin"


def shell(command):
    print(f"$ {command}", flush=True)
    return subprocess.check_output(["bash", "-euc", command], text=True, timeout=120)


def follow(step):
    return shell("\n".join(guide.commands(step, "slurm")))


def wait_for(what, condition):
    started = time.monotonic()
    while not condition():
        if time.monotonic() > started + _PATIENCE_S:
            logs = "".join(f"\n{path}:\n{path.read_text()}" for path in Path().glob("*.out"))
            raise SystemExit(f"This has not happened: {what}.\n{shell('squeue')}{logs}")
        time.sleep(0.2)
    print(f"ok: {what}, after {time.monotonic() - started:.0f} s", flush=True)


class Job:
    def __init__(self, submitted, name):
        self.number = submitted.split()[-1]
        self._name = name

    def field(self, name):
        """Returns its value in each part of the job."""
        shown = subprocess.check_output(["scontrol", "show", "job", self.number], text=True)
        return re.findall(rf"\b{name}=(\S*)", shown)

    def is_in(self, state):
        return self.field("JobState")[0] == state

    @property
    def output(self):
        path = Path(f"{self._name}-{self.number}.out")
        return path.read_text() if path.exists() else ""

    @property
    def summary(self):
        path = Path("results", self._name, "summary.json")
        return read_json(path) if path.exists() else {}

    def trains_beyond(self, steps):
        summary = self.summary
        return summary.get("state") == "running" and summary["env_steps"] > steps

    def saves_and_goes_on(self, cause):
        wait_for(f"{cause} stops the run", lambda: self.summary["state"] == "interrupted")
        saved = self.summary["env_steps"]
        wait_for(f"it goes on from {saved:,} steps", lambda: self.trains_beyond(saved))
        assert f"checkpoints/step-{saved:012d}" in self.output, self.output


def collectors(job):
    return job.summary["gauges"]["collectors"]


def check_the_guide():
    job = Job(follow(1), "lander")
    wait_for("the run trains", lambda: job.trains_beyond(0))
    print(follow(2))
    meeting = Path("results/lander/.slurm")
    assert stat.S_IMODE(meeting.stat().st_mode) == 0o700
    assert "with TLS" in Path("results/lander/logs/variable_server.log").read_text()
    own = collectors(job)
    added = Job(follow(3), "lander-collectors")
    wait_for("two more collectors join", lambda: collectors(job) == own + 2)
    follow(4)
    job.saves_and_goes_on("a requeue")
    wait_for("the added collectors are back", lambda: collectors(job) == own + 2)
    wait_for("both jobs end well", lambda: job.is_in("COMPLETED") and added.is_in("COMPLETED"))
    assert Path("results/lander/finished").exists()
    assert Path("results/lander/policy/policy.onnx").exists()
    assert not meeting.exists()
    assert job.summary["eval_return"] > 0, job.summary  # Random play scores about -180.
    print(job.output, added.output)


def check_that_only_the_learner_has_a_gpu():
    job = Job(shell(f"{_DEPLOY} --run_id=gpu --use_gpu | sbatch"), "gpu")
    assert job.field("TresPerNode") == ["gres:gpu:1"]
    wait_for("a learner whose GPU is not real fails its job", lambda: job.is_in("FAILED"))
    assert job.field("BatchHost")[0] == "gpu1"
    assert "finds no GPU" in job.output, job.output


def start_a_slow_run():
    """Its collectors are on the other node, and it has a limit of three minutes."""
    flags = (
        "--run_id=slow --partition=spare --max_hours=0.05 --total_timesteps=1e8 --n_steps=256 "
        "--gin_bindings=Collection.unroll_length=16 --eval_freq=0 "
        """--env=benchmarks.sleeping_env:Sleeping --env_kwargs='{"step_s": [0.01]}' """
        "--max_episode_steps=20 "
        "--sbatch_options=--nodelist=gpu1 --collector_sbatch_options=--nodelist=cpu1"
    )
    job = Job(shell(f"{_DEPLOY} {flags} | sbatch"), "slow")
    wait_for("a run trains across both nodes", lambda: job.trains_beyond(0))
    return job


def main():
    check_that_only_the_learner_has_a_gpu()
    slow = start_a_slow_run()
    shell("sbatch --nodelist=gpu1 --exclusive --wrap='sleep 1'")
    slow.saves_and_goes_on("a pre-emption")
    slow.saves_and_goes_on("the time limit")
    assert "the job is requeued" in slow.output
    assert slow.field("Restarts") == ["2", "2"]
    shell(f"scancel {slow.number}")
    wait_for("scancel ends it", lambda: slow.is_in("CANCELLED"))
    assert slow.summary["state"] == "interrupted"
    print(slow.output)
    check_the_guide()


if __name__ == "__main__":
    main()
