import json
import os
import subprocess

import pytest
import yaml

from distributed.config.gin.loading import Sources, load_config
from tests.support.commands import ROOT
from tests.support.google_cloud import JOB

WORKFLOWS = {p.name: yaml.safe_load(p.read_text()) for p in ROOT.glob(".github/workflows/*.yml")}
TRAINING = WORKFLOWS["train-agent.yml"]
INPUTS = TRAINING[True]["workflow_dispatch"]["inputs"]  # YAML reads the key `on` as true.
DEFAULTS = {name: each["default"] for name, each in INPUTS.items()}
REPOSITORY = {"GCP_PROJECT": "p", "IMAGE": "a/b:1"}


@pytest.fixture
def run_job(tmp_path, gcloud):
    """Runs a job's script as the runner would, with its expressions filled in."""
    (tmp_path / "scripts").symlink_to(ROOT / "scripts")

    def run(job, inputs, status=0):
        (step,) = (step for step in TRAINING["jobs"][job]["steps"] if "run" in step)
        context = {"github.run_id": "7", "github.run_attempt": "1"}
        given = DEFAULTS | {"training_location": job} | inputs
        context |= {f"inputs.{name}": value for name, value in given.items()}
        context |= {f"vars.{name}": value for name, value in REPOSITORY.items()}
        variables = {"PATH": f"{gcloud.folder}:{os.environ['PATH']}"}
        for name, text in (TRAINING["env"] | step.get("env", {})).items():
            first, *others = text.split("${{ ")
            parts = (part.split(" }}") for part in others)
            variables[name] = first + "".join(context.get(key, "") + rest for key, rest in parts)
        done = subprocess.run(
            ["bash", "-e", "-c", step["run"]],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=280,
        )
        assert done.returncode == status, done.stderr
        return done

    return run


def submitted_config(call):
    arguments = call["config"]["workerPoolSpecs"][0]["containerSpec"]["args"]
    bindings = [each.partition("=")[2] for each in arguments if each.startswith("--gin_bindings")]
    return load_config(Sources(gin_bindings=bindings))


def test_no_script_has_an_expression_pasted_into_it():
    jobs = [job for workflow in WORKFLOWS.values() for job in workflow["jobs"].values()]
    scripts = [step["run"] for job in jobs for step in job["steps"] if "run" in step]
    assert scripts
    assert not [script for script in scripts if "${{" in script]


def test_the_defaults_are_the_presets():
    shorthands = dict(DEFAULTS)
    assert shorthands.pop("training_location") == "local"
    n_envs = shorthands.pop("n_envs")
    with_defaults = load_config(Sources(["mario_ppo.gin"], [], shorthands, n_envs=n_envs))
    assert with_defaults == load_config(Sources(["mario_ppo.gin"]))


def test_local_trains_with_inputs_that_hold_spaces_and_quotes(run_job, tmp_path):
    inputs = {
        "n_envs": "1",
        "n_steps": "16",
        "total_timesteps": "16",
        "eval_freq": "0",
        "env_kwargs": '{"stages": ["1-2"], "size": 42, "frame_skip": 30}',
        "policy_kwargs": "{'net_arch': [8], 'activation_fn': \"relu\", 'features_dim': 8}",
    }
    run_job("local", inputs)
    run = tmp_path / "results" / "mario-7-1"
    config = load_config(Sources([str(run / "config.gin")]))
    assert (run / "finished").exists()
    assert (config.env.kwargs["stages"], config.policy.net_arch) == (["1-2"], (8,))


@pytest.mark.parametrize(("buckets", "verb"), [("other", "create"), ("a\np-rollcast", "update")])
def test_gcp_makes_sure_of_a_private_bucket_and_submits(run_job, gcloud, tmp_path, buckets, verb):
    gcloud.answer(list=[buckets], create=[""] * (verb == "create") + [{"name": JOB}])
    odd = {"note": 'it\'s "$(touch made)" `touch made`; * $HOME'}
    inputs = {"env_kwargs": json.dumps(odd), "gamma": "0.5", "save_freq": "7", "n_envs": "6"}
    assert run_job("gcp", inputs).stdout == f"{JOB}\n"
    _, bucket, job = gcloud.calls()
    assert bucket["words"][:4] == ["storage", "buckets", verb, "gs://p-rollcast"]
    assert {"--public-access-prevention", "--uniform-bucket-level-access"} <= set(bucket["words"])
    config = submitted_config(job)
    assert config.env.kwargs["note"] == odd["note"]
    assert (config.algorithm.gamma, config.run.save_freq) == (0.5, 7)
    assert config.collectors * config.envs_per_collector == 6
    assert not (tmp_path / "made").exists()


def test_a_bad_input_is_refused_before_the_bucket_is_made(run_job, gcloud):
    assert "--env_kwargs" in run_job("gcp", {"env_kwargs": "{oops"}, status=2).stderr
    assert not gcloud.calls()
