import base64
import re
import runpy
import shlex

import pytest
import yaml

from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.launchers.cluster.kubernetes.manifests import KubernetesRun
from distributed.launchers.cluster.kubernetes.options import KubernetesOptions
from distributed.launchers.cluster.kubernetes.pods import to_yaml
from distributed.launchers.cluster.remote_run import RemoteRun, resolve_remote_config
from distributed.launchers.cluster.replay_memory import estimate_replay_memory
from distributed.transport.tls import Certificates, make_certificates
from tests.support.commands import ROOT

AMD64 = {"kubernetes.io/arch": "amd64"}
DEPLOY = ("deploy", "--target=kubernetes", "--env=CartPole-v1", "--image=a/b:1", "--run_id=r")


def manifests(options=None, shorthands=None, **flags):
    shipped = resolve_remote_config(Sources(shorthands={"env": "CartPole-v1"} | (shorthands or {})))
    run = RemoteRun(remote_config=shipped, **{"run_id": "r", "image": "a/b:1"} | flags)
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
        --use_gpu --accelerator_type=nvidia-l4 --accelerator_count=2 --max_restarts=7
        --collector_timeout=99"""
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
    assert "--collector_timeout=99" in roles["learner"]["args"]
    assert pod["serviceAccountName"] == "sa"
    assert pod["nodeSelector"] == AMD64 | {"cloud.google.com/gke-accelerator": "nvidia-l4"}
    assert objects["NetworkPolicy/r-private"]["spec"]["ingress"][1]["ports"] == [{"port": 9100}]


def test_the_learner_resumes_after_eviction_or_deletion_and_fails_at_once_when_refused():
    job = manifests()["Job/r-learner"]["spec"]
    evicted, deleted, refused = job["podFailurePolicy"]["rules"]
    assert (evicted["action"], evicted["onPodConditions"][0]["type"]) == (
        "Ignore",
        "DisruptionTarget",
    )
    assert (deleted["action"], deleted["onExitCodes"]["values"]) == ("Ignore", [143])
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


@pytest.mark.parametrize(
    ("limits", "limited"), [("all", {"cpu", "memory"}), ("memory", {"memory"}), ("none", set())]
)
def test_a_request_need_not_be_a_limit(limits, limited):
    options = {"resources": {"learner_cpu": "3", "learner_memory": "9Gi"}, "limits": limits}
    resources = containers(manifests(options))["learner"]["resources"]
    assert resources["requests"] == {"cpu": "3", "memory": "9Gi"}
    assert resources.get("limits", {}).keys() == limited


def immutable_parts(objects):
    selectors = {n: o["spec"]["selector"] for n, o in objects.items() if o["kind"] == "Deployment"}
    return selectors | {"job": objects["Job/r-learner"]["spec"]["template"]}


@pytest.mark.parametrize(
    "change", [{"shorthands": {"seed": 7}}, {"image": "a/b:2"}, {"weights_relays": 1}], ids=str
)
def test_other_settings_cannot_be_applied_to_any_role_of_a_live_run(change):
    before, after = immutable_parts(manifests()), immutable_parts(manifests(**change))
    assert [name for name in before if before[name] == after[name]] == []
    assert manifests()["ConfigMap/r-gin"]["immutable"]


def test_the_autoscaler_and_a_collectors_resources_can_be_changed_in_a_live_run():
    options = {"max_collectors": 9, "resources": {"collector_memory": "9Gi"}}
    assert immutable_parts(manifests(options)) == immutable_parts(manifests())


def test_the_autoscaler_owns_the_number_of_collectors(rollcast):
    done = rollcast(*DEPLOY, "--min_collectors=2", "--max_collectors=50", "--autoscale_window=90")
    objects = by_name(yaml.safe_load_all(done.stdout))
    spec = objects["HorizontalPodAutoscaler/r-collector"]["spec"]
    assert (spec["minReplicas"], spec["maxReplicas"]) == (2, 50)
    assert "replicas" not in objects["{kind}/{name}".format_map(spec["scaleTargetRef"])]["spec"]
    windows = {way: each["stabilizationWindowSeconds"] for way, each in spec["behavior"].items()}
    assert windows == {"scaleUp": 60, "scaleDown": 90}
    scraped = [name for name, pod in pods(objects).items() if "prometheus.io/scrape" in str(pod)]
    assert scraped == ["Deployment/r-variable-server", "Job/r-learner"]
    assert "--monitoring_namespace" in done.stderr
    assert "stay below --max_collectors=50" in done.stderr


def test_each_shard_has_an_address_of_its_own_and_the_relays_share_one():
    objects = manifests(replay_shards=2, weights_relays=3)
    for name in ("r-replay-server-0", "r-replay-server-1", "r-weights-relay"):
        labels = objects[f"Service/{name}"]["spec"]["selector"]
        assert selected(objects, labels) == [f"Deployment/{name}"]
    assert objects["Deployment/r-weights-relay"]["spec"]["replicas"] == 3
    roles = containers(objects)
    shards = "--replay_buffer_server_address=r-replay-server-0:8008,r-replay-server-1:8008"
    assert shards in roles["learner"]["args"]
    assert {shards, "--weights_address=r-weights-relay:8010"} <= {*roles["collector"]["args"]}


def test_every_role_gets_the_certificates_from_a_secret(tmp_path):
    make_certificates(tmp_path, days=1)
    objects = manifests(tls_dir=str(tmp_path), weights_relays=1)
    files = {name: base64.b64decode(text) for name, text in objects["Secret/r-tls"]["data"].items()}
    assert files == Certificates(tmp_path).stored
    assert len(containers(objects)) == 6
    for container in containers(objects).values():
        (mount,) = [each for each in container["volumeMounts"] if each["name"] == "tls"]
        assert f"--tls_dir={mount['mountPath']}" in container["args"]
    volume = {"name": "tls", "secret": {"secretName": "r-tls", "defaultMode": 0o440}}
    assert all(volume in pod["spec"]["volumes"] for pod in pods(objects).values())


def test_by_default_the_cluster_makes_the_secret_and_every_printing_is_the_same(rollcast):
    printed = rollcast(*DEPLOY).stdout
    assert rollcast(*DEPLOY).stdout == printed
    objects = by_name(yaml.safe_load_all(printed))
    secret = objects["Secret/r-tls"]
    assert secret["type"] == "kubernetes.io/service-account-token" and "data" not in secret
    # The cluster would delete a token whose account is not there yet.
    assert list(objects).index("ServiceAccount/r-tls") < list(objects).index("Secret/r-tls")
    assert all("--tls_dir=/etc/rollcast-tls" in c["args"] for c in containers(objects).values())

    declined = rollcast(*DEPLOY, "--notls")
    assert "tls" not in declined.stdout
    assert "whoever reaches the servers" in declined.stderr
    assert "not both" in rollcast(*DEPLOY, "--notls", "--tls_dir=tls", status=2).stderr


def test_only_the_collectors_get_the_collector_image():
    roles = containers(manifests(collector_image="a/light:1", weights_relays=1))
    assert [name for name, each in roles.items() if each["image"] != "a/b:1"] == ["collector"]


def test_vertex_refuses_certificates_from_this_machine(rollcast):
    flags = "--training_location=gcp", "--project=p", "--bucket=results", "--tls_dir=tls"
    assert "does not take --tls_dir" in rollcast("train", *DEPLOY[2:], *flags, status=2).stderr


WIDE_ENV = """
import gymnasium as gym

class Wide(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (1000,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        print("not: [yaml")
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}
"""
WIDE_RUN = ("--env=wide:Wide", "--algorithm=dqn", "--total_timesteps=2000000")
WIDE_RUN += ("--gin_bindings=DQN.buffer_size = 2000000",)


def replay_memory(done):
    server = containers(by_name(yaml.safe_load_all(done.stdout)))["replay-server"]
    return server["resources"]["requests"]["memory"]


def test_a_replay_server_requests_its_share_of_the_buffer(rollcast, tmp_path):
    (tmp_path / "wide.py").write_text(WIDE_ENV)
    share = 2_000_000 * 2 * 4_000 / 4  # A transition has two observations.
    done = rollcast(*DEPLOY, *WIDE_RUN, "--replay_shards=4")
    volume = by_name(yaml.safe_load_all(done.stdout))["PersistentVolumeClaim/r-runs"]
    assert int(volume["spec"]["resources"]["requests"]["storage"][:-2]) * 2**30 > 4 * share
    mebibytes = replay_memory(done).removesuffix("Mi")
    assert share < int(mebibytes) * 2**20 < 2 * share
    refused = rollcast(*DEPLOY, *WIDE_RUN, "--replay_server_memory=8Gi", status=2)
    assert "cannot hold" in refused.stderr


def test_an_environment_that_is_only_in_the_image_leaves_the_usual_request(rollcast):
    done = rollcast(*DEPLOY, *WIDE_RUN)
    assert replay_memory(done) == "2Gi"
    assert re.search("give --replay_server_memory.*Cannot import wide", done.stderr)


def test_the_estimate_of_the_buffer_has_a_deadline():
    shipped = resolve_remote_config(Sources(["cartpole_dqn.gin"]))
    assert "none after 0.001 s" in estimate_replay_memory(shipped, 1, timeout_s=0.001).why_unknown


def test_the_help_gives_the_defaults_of_a_cluster(rollcast):
    usage = " ".join(rollcast("deploy", "--help").stdout.split())
    assert re.search(r"--server_timeout [^:]*Default: 600\.", usage)
    assert "/runs/<run_id>" in usage
    assert "On Slurm it is a shared folder; by default results/<run_id>" in usage


def test_kubernetes_expands_nothing_in_a_users_path():
    learner = containers(manifests(root_dir="/runs/$(HOME)$$"))["learner"]
    assert "--root_dir=/runs/$$(HOME)$$$$" in learner["args"]
    assert learner["readinessProbe"]["exec"]["command"][-1] == "/runs/$$(HOME)$$$$/summary.json"
    assert "/runs/$(HOME)$$" in [mount["mountPath"] for mount in learner["volumeMounts"]]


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
    objects = manifests(run_id="r" * 40, replay_shards=101, weights_relays=1)
    assert max(len(each["metadata"]["name"]) for each in objects.values()) <= 63


@pytest.mark.parametrize("word", ["y", "n", "no", "on", "null", "1e3", "0o7", "2"])
def test_text_that_yaml_could_misread_is_quoted(word):
    assert to_yaml([[word]]) == f"- '{word}'\n"


def test_the_advice_on_too_many_collectors_can_be_followed(rollcast):
    advice = rollcast(*DEPLOY, "--collectors=16").stderr
    flags = shlex.split(re.search(r"(--n_steps=.*)\.", advice)[1])
    followed = rollcast(*DEPLOY, "--collectors=16", *flags)
    gin = by_name(yaml.safe_load_all(followed.stdout))["ConfigMap/r-gin"]["data"]["run.gin"]
    config = load_config(Sources(gin_bindings=[gin]))
    assert config.algorithm.most_unrolls_ahead(config) >= 16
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
        {"tls_dir": "/no/such/folder"},
        {"options": {"min_collectors": 2}},
        {"options": {"min_collectors": 5, "max_collectors": 4}},
        {"options": {"max_collectors": 4}, "shorthands": {"deterministic": True}},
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


@pytest.mark.parametrize(
    "shorthands",
    [
        {"env_kwargs": {"api_key": "hunter2"}},
        {"env_kwargs": {"url": "https://sim.invalid/v1?key=hunter2"}},
        {"env": None, "env_executable": "/app/sim", "env_args": "--password hunter2"},
    ],
)
def test_a_secret_in_the_settings_is_refused(shorthands):
    with pytest.raises(SettingsError, match="holds a password or token"):
        manifests(shorthands=shorthands)


def test_a_placeholder_is_filled_from_the_secret_of_every_role():
    referring = {"env_kwargs": {"api_key": "${env:SIM_KEY}"}}
    with pytest.raises(SettingsError, match=r"SIM_KEY.*--from-env-file=FILE.*\(--secret\)"):
        manifests(shorthands=referring)
    objects = manifests({"secret": "sim"}, referring)
    assert "${env:SIM_KEY}" in objects["ConfigMap/r-gin"]["data"]["run.gin"]
    for pod in pods(objects).values():
        assert pod["spec"]["containers"][0]["envFrom"] == [{"secretRef": {"name": "sim"}}]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"tpu_topology": "4x4"}, "no slice of one machine"),
        ({"tpu_topology": "2x2x1"}, "has 2 axes"),
        ({"accelerator_count": 2}, "all 4 chips"),
        ({"accelerator_type": "nvidia-l4"}, "needs the node's"),
        ({"tpu": "my-tpu"}, "remote TPU"),
        ({"tpu": None, "use_gpu": True}, "not both"),
    ],
)
def test_a_tpu_that_one_pod_cannot_have_is_refused(flags, message):
    usual = {"tpu": "local", "accelerator_type": "tpu-v5-lite-podslice", "tpu_topology": "2x2"}
    with pytest.raises(SettingsError, match=message):
        manifests(**usual | flags)


def test_gpus_that_cannot_share_a_minibatch_are_refused():
    with pytest.raises(SettingsError, match="over 3 accelerators"):
        manifests(use_gpu=True, accelerator_count=3)


def test_the_guide_gives_the_tolerance_that_the_autoscaler_is_left_with():
    spec = manifests({"max_collectors": 30})["HorizontalPodAutoscaler/r-collector"]["spec"]
    assert not any("tolerance" in rules for rules in spec["behavior"].values())
    assert (
        "within 10% of the present number" in (ROOT / "docs/operations/kubernetes.md").read_text()
    )
