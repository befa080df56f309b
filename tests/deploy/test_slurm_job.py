"""The script for `sbatch`, with stand-ins for Slurm's commands. check_deploy has a real cluster."""

import contextlib
import json
import os
import shlex
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from distributed.config.gin.loading import Sources, load_config
from tests.support.commands import ROOT, read_json, wait_until

DEPLOY = ("deploy", "--target=slurm", "--env=CartPole-v1", "--run_id=r")
SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do shift; done
for task in $(seq 0 $((TASKS - 1))); do SLURM_PROCID=$task "$@" & done
wait
"""


def parts(script):
    """Returns the options of each part of the job."""
    lines = [line.removeprefix("#SBATCH ") for line in script.splitlines() if "#SBATCH" in line]
    return [set(part.split("\n")) for part in "\n".join(lines).split("\nhetjob\n")]


def programs(folder, **texts):
    (folder / "slurm").mkdir()
    for name, text in texts.items():
        (folder / "slurm" / name).write_text(text)
        (folder / "slurm" / name).chmod(0o755)
    return f"{folder}/slurm:{Path(sys.executable).parent}:{os.environ['PATH']}"


def test_each_part_has_its_own_resources_and_only_the_learner_gpus(rollcast):
    flags = "--use_gpu --accelerator_type=a100 --accelerator_count=2 --partition=gpu --collectors=5"
    flags += " --learner_cpu=8 --learner_memory=10Gi --gin_bindings=Env.workers=4 --max_hours=1.5"
    own = "--sbatch_options=--qos=long --comment='a b'"
    primary, collectors = parts(rollcast(*DEPLOY, *flags.split(), own).stdout)
    assert primary >= {"--gres=gpu:a100:2", "--partition=gpu", "--qos=long", '--comment="a b"'}
    # With the evaluator and two servers: 9.5 cores and 14.5 GiB.
    assert primary >= {"--cpus-per-task=10", "--mem-per-cpu=1485M", "--signal=B:USR1@60"}
    assert collectors >= {"--ntasks=5", "--cpus-per-task=4", "--mem-per-cpu=1536M"}
    assert not [each for each in collectors if each.startswith(("--gres", "--partition", "--qos"))]
    assert primary & collectors >= {"--requeue", "--time=90", "--open-mode=append"}


def test_the_users_text_reaches_the_roles_as_text(rollcast, tmp_path):
    text = 'it\'s $(touch owned) `touch owned` "$HOME" \\ \n#SBATCH --qos=x %j'
    root = f"--root_dir=a b/{text}"
    script = rollcast(*DEPLOY, f"--env_kwargs={json.dumps({'text': text})}", root).stdout
    echo = f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))"
    path = programs(tmp_path, rollcast=echo, srun="#!/bin/sh\n")
    run = {"cwd": tmp_path, "env": {"PATH": path}, "text": True, "timeout": 60}
    words = json.loads(subprocess.check_output(["/bin/bash"], input=script, **run))
    bindings = [word.partition("=")[2] for word in words if word.startswith("--gin_bindings=")]
    assert load_config(Sources([], bindings)).env.kwargs == {"text": text}
    assert root in words
    assert not (tmp_path / "owned").exists()
    assert "--qos" not in script.partition("\n\n")[0]  # sbatch stops at the first command.


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--image=a/b", "Leave out --image"),
        ("--tpu=local", "no TPUs"),
        ("--accelerator_count=2", "Give --use_gpu"),
        ("--use_gpu --accelerator_count=3", "over 3 accelerators"),
        ("--use_gpu --accelerator_type='a b'", "--accelerator_type"),
        ("--partition='a\n#SBATCH --qos=x'", "--partition"),
        ("--max_hours=0.02", "no time to train"),
        ("--learner_memory=8", "--learner_memory"),
        ("--sbatch_options=--mem=4G", "the run settles that"),
        ("--sbatch_options=-N2", "such as --qos=long"),
        ("--root_dir=gs://results/r", "nodes share"),
        ("--add_collectors=2", "No run has begun"),
        ("--algorithm=dqn --env=absent:World-v0", "--replay_server_memory"),
    ],
)
def test_a_job_that_could_not_run_is_refused(rollcast, flags, message):
    done = rollcast(*DEPLOY, *shlex.split(flags), status=2)
    assert message in done.stderr
    assert not done.stdout


def test_the_job_saves_and_requeues_at_its_limit_and_added_collectors_follow(rollcast, tmp_path):
    path = programs(tmp_path, srun=SRUN, scontrol='#!/bin/sh\necho "$@" >> requeued')
    run = tmp_path / "results" / "r"
    flags = "--env=benchmarks.sleeping_env:Sleeping --max_episode_steps=20 --collectors=1"
    flags += ' --env_kwargs={"step_s":[0.002]} --n_steps=256 --eval_freq=0 --eval_episodes=1'
    flags += " --gin_bindings=Collection.unroll_length=8 --total_timesteps=8192"
    script = rollcast(*DEPLOY, *flags.split()).stdout

    def submit(script, stack):
        variables = {"PATH": path, "PYTHONPATH": str(ROOT), "SLURM_JOB_ID": "7", "TASKS": "1"}
        options = {"cwd": tmp_path, "env": os.environ | variables, "start_new_session": True}
        job = stack.enter_context(subprocess.Popen(["bash", "-c", script], **options))
        stack.callback(end, job)
        return job

    def end(job):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)

    def summary():
        return read_json(run / "summary.json") if (run / "summary.json").exists() else {}

    def collectors():
        return summary().get("gauges", {}).get("collectors")

    with contextlib.ExitStack() as stack:
        first = submit(script, stack)
        wait_until(lambda: summary().get("updates"), "an update")
        added = submit(rollcast(*DEPLOY[:2], "--run_id=r", "--add_collectors=1").stdout, stack)
        wait_until(lambda: collectors() == 2, "the added collector")
        assert stat.S_IMODE((run / ".slurm").stat().st_mode) == 0o700
        assert "with TLS" in (run / "logs/variable_server.log").read_text()

        first.send_signal(signal.SIGUSR1)
        assert first.wait(60) == 143
        end(first)
        assert (tmp_path / "requeued").read_text() == "requeue 7\n"
        saved = summary()["env_steps"]
        assert summary()["state"] == "interrupted" and not (run / ".slurm").exists()

        second = submit(script, stack)
        wait_until(lambda: summary()["env_steps"] > saved and collectors() == 2, "both again")
        assert (second.wait(200), added.wait(60)) == (0, 0)
    assert f"step-{saved:012d}" in (run / "logs/learner.log").read_text()
    assert (run / "finished").exists()
    assert (tmp_path / "requeued").read_text() == "requeue 7\n"
