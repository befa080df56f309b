import json

import pytest

from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.launchers.cluster.remote_run import RemoteRun, resolve_remote_config
from distributed.launchers.cluster.vertex.cluster_spec import read_cluster_spec
from distributed.launchers.cluster.vertex.job import VertexOptions, custom_job
from tests.support.commands import ROOT
from tests.support.google_cloud import JOB

FLAGS = ("--env=absent:World-v0", "--image=a/b:1", "--run_id=r", "--project=p", "--bucket=results")
A2 = {"machine_type": "a2-highgpu-1g"}
TRAIN = ("train", "--training_location=gcp", *FLAGS)


def pools(options=None, **flags):
    shipped = resolve_remote_config(Sources(shorthands={"env": "CartPole-v1"}, collectors=3))
    options = VertexOptions(**{"project": "p", "bucket": "results"} | (options or {}))
    return custom_job(
        RemoteRun(remote_config=shipped, run_id="r", image="a/b:1", **flags), options
    )["jobSpec"]["workerPoolSpecs"]


def states(*names):
    return [{"state": f"JOB_STATE_{name}", "error": {"message": "Exit 2."}} for name in names]


def cluster_spec(pool="workerpool1", index=1, **cluster):
    cluster = {"workerpool0": ["a:2222"], "workerpool1": ["b:2222", "c:2222"]} | cluster
    return json.dumps({"cluster": cluster, "job": {}, "task": {"type": pool, "index": index}})


def test_train_submits_the_job_that_deploy_prints(rollcast, gcloud, tmp_path):
    flags = [
        "--region=europe-west4",
        "--machine_type=g2-standard-8",
        "--accelerator_type=nvidia-l4",
        "--boot_disk_gb=500",
    ]
    assert rollcast(*TRAIN, *flags).stdout == f"{JOB}\n"
    job = json.loads(rollcast("deploy", "--target=vertex", *TRAIN[1:], *flags).stdout)
    (call,) = gcloud.calls()
    assert call["config"] == job["jobSpec"]
    assert call["words"][:3] == ["ai", "custom-jobs", "create"]
    assert {"--project=p", "--region=europe-west4", "--display-name=r"} <= set(call["words"])
    (pool,) = job["jobSpec"]["workerPoolSpecs"]
    assert pool["machineSpec"] == {
        "machineType": "g2-standard-8",
        "acceleratorType": "NVIDIA_L4",
        "acceleratorCount": 1,
    }
    assert pool["diskSpec"] == {"bootDiskSizeGb": 500}
    assert {"--use_gpu", "--root_dir=gs://results/r"} <= set(pool["containerSpec"]["args"])
    assert [path.name for path in tmp_path.iterdir()] == ["bin"]


def test_no_argument_has_anything_that_could_be_expanded():
    kwargs = {"path": "$(HOME) \\$$"}
    shipped = resolve_remote_config(Sources(shorthands={"env": "a:b", "env_kwargs": kwargs}))
    job = custom_job(
        RemoteRun(remote_config=shipped, run_id="r", image="a/b:1"), VertexOptions("p", "results")
    )
    args = job["jobSpec"]["workerPoolSpecs"][0]["containerSpec"]["args"]
    assert "$" not in "".join(args)
    bindings = [arg.partition("=")[2] for arg in args if arg.startswith("--gin_bindings=")]
    assert load_config(Sources([], bindings)).env.kwargs == kwargs
    with pytest.raises(SettingsError, match="might expand"):
        pools(root_dir="gs://results/$(HOME)")


def test_waiting_outlasts_a_failed_look(rollcast, gcloud):
    gcloud.answer(describe=[*states("PENDING"), "ERROR: 503", *states("SUCCEEDED")])
    assert "succeeded" in rollcast(*TRAIN, "--wait").stderr
    assert [call["words"][2:4] for call in gcloud.calls()[1:]] == [["describe", JOB]] * 3


@pytest.mark.parametrize("state", ["FAILED", "CANCELLED"])
def test_waiting_returns_a_bad_outcome(rollcast, gcloud, state):
    gcloud.answer(describe=states(state))
    assert f"{state}. Exit 2." in rollcast(*TRAIN, "--wait", status=1).stderr


@pytest.mark.parametrize("answer", ["ERROR: PERMISSION_DENIED", "no JSON"])
def test_a_failed_submission_is_told_and_not_repeated(rollcast, gcloud, answer):
    gcloud.answer(create=[answer])
    assert answer in rollcast(*TRAIN, status=1).stderr
    assert len(gcloud.calls()) == 1


@pytest.mark.parametrize("flag", ["--project=", "--image=", "--bucket=", "--collectors=0"])
def test_bad_input_submits_nothing(rollcast, gcloud, flag):
    assert flag.partition("=")[0] in rollcast(*TRAIN, flag, status=2).stderr
    assert not gcloud.calls()


def test_a_missing_gcloud_is_named(rollcast, tmp_path):
    assert "`gcloud`" in rollcast(*TRAIN, status=2, PATH=str(tmp_path)).stderr


def test_collectors_get_a_pool_of_their_own_without_accelerators():
    first, second = pools({"collector_machine_type": "e2-standard-4"}, accelerator_type="NVIDIA_L4")
    assert (first["replicaCount"], second["replicaCount"]) == (1, 3)
    assert first["machineSpec"]["acceleratorCount"] == 1
    assert second["machineSpec"] == {"machineType": "e2-standard-4"}


@pytest.mark.parametrize("topology", [None, "2x2"])
def test_a_machine_with_tpus_puts_them_to_work(topology):
    (pool,) = pools({"machine_type": "ct5lp-hightpu-4t"}, tpu_topology=topology)
    assert pool["machineSpec"] == {"machineType": "ct5lp-hightpu-4t", "tpuTopology": "2x2"}
    assert "--tpu=local" in pool["containerSpec"]["args"]


def test_folders_of_the_mount_become_urls():
    flags = {"init_from": "/gcs/results/old", "artifact_folder": "/gcs/results/team/r2"}
    (pool,) = pools({"bucket": "gs://results/team/"}, **flags)
    assert {
        "--root_dir=gs://results/team/r",
        "--init_from=gs://results/old",
        "--artifact_folder=gs://results/team/r2",
    } <= set(pool["containerSpec"]["args"])


@pytest.mark.parametrize(
    ("kind", "count", "machine", "wanted"),
    [
        (None, None, None, ("n1-standard-8", None)),
        ("NVIDIA_TESLA_T4", 2, None, ("n1-standard-8", 2)),
        ("NVIDIA_L4", None, None, ("g2-standard-8", 1)),
        ("NVIDIA_L4", 4, None, ("g2-standard-48", 4)),
        ("NVIDIA_L4", None, "g2-standard-24", ("g2-standard-24", 2)),
        ("NVIDIA_TESLA_A100", 2, None, ("a2-highgpu-2g", 2)),
        ("NVIDIA_A100_80GB", None, None, ("a2-ultragpu-1g", 1)),
        ("NVIDIA_H100_80GB", 8, None, ("a3-highgpu-8g", 8)),
        ("NVIDIA_H200_141GB", None, "a3-ultragpu-8g", ("a3-ultragpu-8g", 8)),
        ("NVIDIA_B200", 8, None, ("a4-highgpu-8g", 8)),
        ("TPU_V3", None, None, ("cloud-tpu", 8)),
    ],
)
def test_the_machine_fits_the_accelerator(kind, count, machine, wanted):
    (pool,) = pools({"machine_type": machine}, accelerator_type=kind, accelerator_count=count)
    spec = pool["machineSpec"]
    assert (spec["machineType"], spec.get("acceleratorCount")) == wanted


@pytest.mark.parametrize(
    "flags",
    [
        {"use_gpu": True},
        {"accelerator_count": 2},
        {"accelerator_type": "T4"},
        {"accelerator_type": "NVIDIA_L4", "options": {"machine_type": "n1-standard-8"}},
        {"accelerator_type": "NVIDIA_L4", "accelerator_count": 3},
        {"accelerator_type": "NVIDIA_H100_80GB"},
        {"accelerator_type": "TPU_V5_LITEPOD"},
        {"tpu_topology": "2x2"},
        {"tpu": "local"},
        {"tpu": "my-tpu"},
        {"accelerator_type": "NVIDIA_TESLA_T4", "accelerator_count": 8},
        {"accelerator_type": "NVIDIA_TESLA_P100"},
        {"accelerator_type": "NVIDIA_TESLA_A100", "accelerator_count": 2, "options": A2},
        {"accelerator_type": "TPU_V3", "options": {"collector_machine_type": "e2-standard-4"}},
        {"tpu_topology": "4x4", "options": {"machine_type": "ct5lp-hightpu-4t"}},
        {"tpu_topology": "2x4", "options": {"machine_type": "ct5lp-hightpu-4t"}},
        {"options": A2},
        {"options": {"machine_type": "t2a-standard-8"}},
        {"options": {"collector_machine_type": "g2-standard-8"}},
        {"artifact_folder": "gs://results/r/copy"},
        {"root_dir": "/tmp/run"},
        {"artifact_folder": "copy"},
        {"options": {"bucket": "gs://"}},
        {"options": {"bucket": "s3://results"}},
        {"options": {"region": "us-central1-a"}},
        {"options": {"machine_type": "big"}},
    ],
    ids=str,
)
def test_a_job_that_could_not_run_or_would_lose_its_results_is_refused(flags):
    with pytest.raises(SettingsError, match="--"):
        pools(**flags)


def test_a_replica_finds_its_role_and_the_servers():
    collector = read_cluster_spec(cluster_spec())
    assert (collector.collector, *map(str, collector.servers)) == (1, "a:2222", "a:2223")
    assert read_cluster_spec(cluster_spec("workerpool0", 0)).collector is None


def with_open_ports(ports):
    return json.dumps(json.loads(cluster_spec()) | {"open_ports": ports})


@pytest.mark.parametrize(
    ("opened", "taken"),
    [([3333, 3334, 3335], [3333, 3334]), ([2222, 4000], [4000, 2223]), ([], [2223, 2224])],
)
def test_further_servers_take_the_ports_that_the_job_has_opened(opened, taken):
    servers = read_cluster_spec(with_open_ports(opened), servers=3).servers
    assert [each.port for each in servers] == [2222, *taken]


def test_a_pool_has_its_own_image_and_tls_unless_that_is_declined(rollcast):
    def containers(*flags):
        pool = "--collector_machine_type=e2-standard-4"
        job = json.loads(rollcast("deploy", "--target=vertex", *FLAGS, pool, *flags).stdout)
        return [pool["containerSpec"] for pool in job["jobSpec"]["workerPoolSpecs"]]

    primary, collector = containers("--collector_image=light:1")
    assert (collector["imageUri"], collector["args"]) == ("light:1", primary["args"])
    assert primary["imageUri"] != "light:1"
    assert "--notls" not in primary["args"]
    assert all("--notls" in each["args"] for each in containers("--notls"))


@pytest.mark.parametrize(("kind", "is_warned"), [("TPU_V3", True), ("NVIDIA_TESLA_T4", False)])
def test_a_tpu_job_is_told_what_its_image_needs(rollcast, kind, is_warned):
    told = rollcast("deploy", "--target=vertex", *FLAGS, f"--accelerator_type={kind}").stderr
    assert ("--target=tpu" in told) == is_warned


@pytest.mark.parametrize(
    "text",
    [
        *(None, "", "{", "[]", "7", "{}", '{"cluster": 1, "task": 1}'),
        *map(with_open_ports, (3333, ["3333"], [0])),
        *(cluster_spec(index=index) for index in (2, -1, "0", None)),
        *(cluster_spec(pool) for pool in ("workerpool2", None, [])),
        *(
            cluster_spec(workerpool0=x)
            for x in ([], ["a"], ["a:1", "b:1"], "a:1", [1], ["a:65535"])
        ),
    ],
)
def test_a_malformed_cluster_spec_is_refused(text):
    with pytest.raises(SettingsError, match=r"^CLUSTER_SPEC "):
        read_cluster_spec(text)


@pytest.mark.parametrize(
    ("flags", "text"), [(["--collector_pool"], ""), ([], "{"), ([], cluster_spec())]
)
def test_a_replica_that_cannot_tell_its_role_writes_nothing(rollcast, tmp_path, flags, text):
    command = ("replica", "--env=CartPole-v1", "--root_dir=run", *flags)
    assert "CLUSTER_SPEC" in rollcast(*command, status=2, CLUSTER_SPEC=text).stderr
    assert not (tmp_path / "run").exists()


def test_a_job_on_one_machine_resumes_a_released_run_and_copies_it(rollcast, storage, tmp_path):
    stored = ROOT / "tests/compatibility/releases/7075f6c/runs/ppo_vector"
    for path in stored.rglob("*"):  # A mount leaves an empty object for each folder.
        name, content = ("/", b"") if path.is_dir() else ("", path.read_bytes())
        storage.objects[f"r/{path.relative_to(stored)}{name}"] = content
    flags = f"""--gin_files={stored}/config.gin --env=CartPole-v1 --total_timesteps=1024
        --eval_freq=0 --artifact_folder=gs://results/copy"""
    job = json.loads(rollcast("deploy", "--target=vertex", *FLAGS, *flags.split()).stdout)
    (pool,) = job["jobSpec"]["workerPoolSpecs"]
    arguments, spec = pool["containerSpec"]["args"], cluster_spec("workerpool0", 0)
    told = rollcast(*arguments, CLUSTER_SPEC=spec, TMPDIR=str(tmp_path)).stderr
    assert f"{max(stored.glob('checkpoints/step-*')).name}." in told.partition("Starting from")[2]
    assert json.loads(storage.objects["r/summary.json"])["env_steps"] >= 1024
    for name in ("finished", "summary.json", "train_fitness.txt", "policy/policy.onnx"):
        content = (tmp_path / "rollcast/runs/results/r" / name).read_bytes()
        assert storage.objects[f"r/{name}"] == storage.objects[f"copy/{name}"] == content

    storage.log.clear()
    (tmp_path / "new").mkdir()
    again = rollcast(*arguments, CLUSTER_SPEC=spec, TMPDIR=str(tmp_path / "new"))
    assert "spent its budget" in again.stderr
    changed = {name for _, name in storage.log if name.startswith("r/")}
    assert changed == {"r/job.json", "r/train_fitness.txt"}


def test_a_job_takes_a_secret_from_a_file_and_not_from_a_variable():
    def job(placeholder):
        shorthands = {"env": "CartPole-v1", "env_kwargs": {"api_key": placeholder}}
        run = RemoteRun(
            remote_config=resolve_remote_config(Sources(shorthands=shorthands)),
            run_id="r",
            image="a/b:1",
        )
        return custom_job(run, VertexOptions("p", "results"))

    (pool,) = job("${file:/gcs/private/key}")["jobSpec"]["workerPoolSpecs"]
    assert r"\x24{file:/gcs/private/key}" in " ".join(pool["containerSpec"]["args"])
    with pytest.raises(SettingsError, match=r"SIM_KEY.*\$\{file:/gcs/"):
        job("${env:SIM_KEY}")
