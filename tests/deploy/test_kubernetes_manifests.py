import re
import runpy
import shlex

import pytest
import yaml

from distributed.launchers.cluster.kubernetes import KubernetesRun, to_yaml
from distributed.launchers.cluster.kubernetes_options import KubernetesOptions
from distributed.launchers.cluster.remote_config import resolve_remote_config
from distributed.launchers.cluster.remote_run import RemoteRun
from distributed.run.errors import SettingsError
from distributed.run.gin_config.loading import Sources, load_config
from tests.support.commands import ROOT

AMD64 = {"kubernetes.io/arch": "amd64"}
DEPLOY = ("deploy", "--target=kubernetes", "--env=CartPole-v1", "--image=a/b:1", "--run_id=r")


def manifests(options=None, shorthands=None, **flags):
    shipped = resolve_remote_config(Sources(shorthands={"env": "CartPole-v1"} | (shorthands or {})))
    run = RemoteRun(shipped, **{"run_id": "r", "image": "a/b:1"} | flags)
    return by_name(KubernetesRun(run, KubernetesOptions(**options or {})).manifests())


def by_name(objects):
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


def pods(objects):
    specs = {name: each.get("spec", {}) for name, each in objects.items()}
    return {name: spec["template"] for name, spec in specs.items() if "template" in spec}


def containers(objects):
    specs = [pod["spec"] for pod in pods(objects).values()]
    return {c["name"]: c for s in specs for c in s["containers"] + s.get("initContainers", [])}


def selected(objects, labels):
    return [
        n for n, p in pods(objects).items() if labels.items() <= p["metadata"]["labels"].items()
    ]


def test_every_flag_reaches_the_manifests(rollcast):
    flags = """--collectors=5 --namespace=rl --storage_class=fast --storage_size=1Ti --secret=keys
        --service_account=sa --collector_cpu=250m --learner_memory=9Gi --metrics_port=9100
        --monitoring_namespace=watch --artifact_folder=gs://bucket/r --server_timeout=60
        --use_gpu --accelerator_type=nvidia-l4 --accelerator_count=2 --max_restarts=7"""
    objects = by_name(yaml.safe_load_all(rollcast(*DEPLOY, *flags.split()).stdout))
    assert {each["metadata"]["namespace"] for each in objects.values()} == {"rl"}
    assert objects["Deployment/r-collector"]["spec"]["replicas"] == 5
    assert objects["Job/r-learner"]["spec"]["backoffLimit"] == 7
    assert objects["PersistentVolumeClaim/r-runs"]["spec"] == {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "fast",
        "resources": {"requests": {"storage": "1Ti"}},
    }
    roles, pod = containers(objects), pods(objects)["Job/r-learner"]["spec"]
    assert roles["collector"]["resources"]["requests"]["cpu"] == "250m"
    assert roles["collector"]["resources"]["limits"] == {"cpu": "250m"}
    assert roles["learner"]["resources"]["limits"] == {"memory": "9Gi", "nvidia.com/gpu": 2}
    assert roles["learner"]["envFrom"] == [{"secretRef": {"name": "keys"}}]
    assert {"--use_gpu", "--artifact_folder=gs://bucket/r", "--server_timeout=60"} <= {
        *roles["learner"]["args"]
    }
    assert pod["serviceAccountName"] == "sa"
    assert pod["nodeSelector"] == AMD64 | {"cloud.google.com/gke-accelerator": "nvidia-l4"}
    assert objects["NetworkPolicy/r-private"]["spec"]["ingress"][1]["ports"] == [{"port": 9100}]


def test_the_learner_resumes_after_eviction_and_fails_at_once_when_refused():
    job = manifests()["Job/r-learner"]["spec"]
    evicted, refused = job["podFailurePolicy"]["rules"]
    assert (evicted["action"], evicted["onPodConditions"][0]["type"]) == (
        "Ignore",
        "DisruptionTarget",
    )
    assert (refused["action"], refused["onExitCodes"]["values"]) == ("FailJob", [2])
    (learner,), (evaluator,) = (
        job["template"]["spec"][k] for k in ("containers", "initContainers")
    )
    assert "--resume" in learner["args"]
    assert evaluator["restartPolicy"] == "Always"


def test_only_the_learner_exits_when_done_and_only_its_pod_has_storage():
    roles = containers(manifests())
    assert [name for name, c in roles.items() if "--when_done=idle" not in c["args"]] == ["learner"]
    stored = {name for name, c in roles.items() for m in c["volumeMounts"] if m["name"] == "runs"}
    assert stored == {"learner", "evaluator"}


def test_every_pod_is_restricted_and_asks_for_resources():
    objects = manifests()
    for pod in pods(objects).values():
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert pod["spec"]["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    for container in containers(objects).values():
        assert container["securityContext"]["allowPrivilegeEscalation"] is False
        assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        assert container["resources"]["requests"].keys() == {"cpu", "memory"}


def test_selectors_pick_their_own_pods_and_never_another_runs():
    objects = manifests() | manifests(run_id="other")
    for role in ("replay-server", "variable-server"):
        labels = objects[f"Service/r-{role}"]["spec"]["selector"]
        assert selected(objects, labels) == [f"Deployment/r-{role}"]
    policy = objects["NetworkPolicy/r-private"]["spec"]
    assert policy["ingress"] == [{"from": [{"podSelector": policy["podSelector"]}]}]
    assert selected(objects, policy["podSelector"]["matchLabels"]) == list(pods(manifests()))


def test_only_collectors_tolerate_spot_nodes_and_only_the_learner_gets_accelerators():
    objects = manifests(tpu="local", accelerator_type="tpu-v5-lite-podslice", tpu_topology="2x4")
    assert [name for name, p in pods(objects).items() if "spot" in str(p)] == [
        "Deployment/r-collector"
    ]
    limits = {name: c["resources"].get("limits") for name, c in containers(objects).items()}
    assert {name: x for name, x in limits.items() if x} == {"learner": {"google.com/tpu": 8}}


def test_every_pod_asks_for_the_architecture_of_the_image():
    assert [pod["spec"]["nodeSelector"] for pod in pods(manifests()).values()] == [AMD64] * 4


@pytest.mark.parametrize("role", ["learner", "collector"])
def test_a_role_that_starts_threads_is_told_its_cpu_request(role):
    request = {"resourceFieldRef": {"resource": "requests.cpu"}}
    assert {"name": "ROLLCAST_CORES", "valueFrom": request} in containers(manifests())[role]["env"]


def test_a_gpu_learner_has_the_shared_memory_that_nccl_needs():
    objects = manifests(use_gpu=True)
    mounts = containers(objects)["learner"]["volumeMounts"]
    assert {"name": "shm", "mountPath": "/dev/shm"} in mounts
    volume = {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}}
    assert volume in pods(objects)["Job/r-learner"]["spec"]["volumes"]


def test_without_periodic_scores_there_is_no_evaluator():
    assert "evaluator" not in containers(manifests(shorthands={"eval_freq": 0}))


def test_a_deterministic_run_numbers_its_collectors():
    objects = manifests(shorthands={"deterministic": True})
    assert "StatefulSet/r-collector" in objects
    assert "--task=$(TASK)" in containers(objects)["collector"]["args"]


def test_self_play_reaches_every_role_with_no_shared_storage(rollcast):
    game = "--env=pettingzoo.classic.tictactoe_v3:env", "--self_play", "--opponent=random"
    objects = by_name(yaml.safe_load_all(rollcast(*DEPLOY, *game).stdout))
    (texts,) = [each["data"].values() for each in objects.values() if each["kind"] == "ConfigMap"]
    self_play = load_config(Sources([], list(texts))).self_play
    assert (self_play.enabled, self_play.opponent) == (True, "random")
    claiming = [name for name, pod in pods(objects).items() if "persistentVolumeClaim" in str(pod)]
    assert claiming == ["Job/r-learner"]


def test_the_longest_run_id_fits_every_name():
    assert max(len(each["metadata"]["name"]) for each in manifests(run_id="r" * 40).values()) <= 63


@pytest.mark.parametrize("word", ["y", "n", "no", "on", "null", "1e3", "0o7", "2"])
def test_text_that_yaml_could_misread_is_quoted(word):
    assert to_yaml([[word]]) == f"- '{word}'\n"


def test_the_advice_on_too_many_collectors_can_be_followed(rollcast):
    advice = rollcast(*DEPLOY, "--collectors=16").stderr
    flags = shlex.split(re.search(r"(--n_steps=.*)\.", advice)[1])
    followed = rollcast(*DEPLOY, "--collectors=16", *flags)
    gin = by_name(yaml.safe_load_all(followed.stdout))["ConfigMap/r-gin"]["data"]["run.gin"]
    config = load_config(Sources(gin_bindings=[gin]))
    assert config.algorithm.max_tickets(config) >= 16
    assert "--n_steps=" not in followed.stderr


def test_the_results_pod_mounts_the_runs_volume(rollcast):
    (pod,) = yaml.safe_load_all(rollcast(*DEPLOY, "--results_pod").stdout)
    assert {"name": "runs", "persistentVolumeClaim": {"claimName": "r-runs"}} in (
        pod["spec"]["volumes"]
    )


@pytest.mark.parametrize(
    "flags",
    [
        *({"run_id": name} for name in ("", "Run", "a_b", "1st", "a-", "a.b", "a\n", "r" * 41)),
        *({"image": name} for name in ("", "a b", "https://a/b", "a/b:")),
        {"root_dir": "relative"},
        {"artifact_folder": "/tmp/copy"},
        {"artifact_folder": "s3://bucket"},
        {"accelerator_count": 2},
        {"tpu": "local"},
        {"tpu": "node", "use_gpu": True},
        {"service_account": "A B"},
        {"options": {"namespace": "a.b"}},
        {"options": {"storage_size": "10GB"}},
        *({"options": {"resources": {"learner_cpu": x}}} for x in ("0", "-1", "two", "0.0001")),
        *({"options": {"resources": {"learner_memory": x}}} for x in ("4", "4m", "0Gi")),
    ],
    ids=str,
)
def test_what_kubernetes_could_not_run_is_refused(flags):
    with pytest.raises(SettingsError, match="--"):
        manifests(**flags)


@pytest.mark.parametrize(
    "flag", ["--run_id=My_Run", "--collectors=0", "--image=", "--force", "--target=nomad"]
)
def test_a_refusal_names_the_flag_and_prints_no_manifest(rollcast, flag):
    done = rollcast(*DEPLOY, flag, status=2)
    assert flag.partition("=")[0] in done.stderr
    assert not done.stdout


def test_the_kustomize_files_are_what_deploy_prints():
    folder = ROOT / "docker" / "kubernetes"
    stored = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.yaml")}
    wanted = runpy.run_path(str(folder / "generate.py"))["files"]()
    assert stored == wanted, "Run: .venv/bin/python docker/kubernetes/generate.py"
