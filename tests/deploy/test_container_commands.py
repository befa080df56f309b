"""The commands of the manifests and of the Vertex job, word for word, each on its own machine."""

import collections
import contextlib
import json
import re
import secrets
import socket
import ssl
import urllib.request

import pytest
import yaml

from tests.support.commands import read_json, wait_until
from tests.support.containers import Cluster
from tests.support.google_cloud import storage_emulator
from tests.support.namespaces import why_unavailable

pytestmark = [
    pytest.mark.skipif(bool(why_unavailable()), reason=str(why_unavailable())),
    pytest.mark.timeout(900),
]
STEPS = 61_440
CARTPOLE = (
    "--gin_files=cartpole_ppo.gin",
    "--gin_bindings=Evaluation.video = False",
    "--eval_episodes=3",
    "--image=rollcast",
    "--run_id=r",
    f"--total_timesteps={STEPS}",
)


class Kubelet:
    """Starts a workload's containers with the volumes that its manifest gives them."""

    def __init__(self, cluster, manifests):
        self._cluster = cluster
        self._objects = {(each["kind"], each["metadata"]["name"]): each for each in manifests}
        self.claim = cluster.volume()
        self._token = secrets.token_urlsafe()

    def start(self, kind, name, machine=None, part="containers"):
        pod = self._objects[kind, name]["spec"]["template"]["spec"]
        (container,) = pod[part]
        volumes = {each["name"]: self._volume(each) for each in pod["volumes"]}
        return self._cluster.start(
            machine or name,
            container["command"] + container["args"],
            {each["mountPath"]: volumes[each["name"]] for each in container["volumeMounts"]},
            {each["name"]: self._value(each, container) for each in container["env"]},
        )

    def _value(self, variable, container):
        if "value" in variable:
            return variable["value"]
        part, resource = variable["valueFrom"]["resourceFieldRef"]["resource"].split(".")
        return container["resources"][part][resource]

    def _volume(self, volume):
        if "persistentVolumeClaim" in volume:
            return self.claim
        folder = self._cluster.volume()
        if "configMap" in volume:
            files = self._objects["ConfigMap", volume["configMap"]["name"]]["data"]
            for name, text in files.items():
                (folder / name).write_text(text)
        for item in volume.get("secret", {}).get("items", ()):
            (folder / item["path"]).write_text(self._token)
        return folder


def summary(run):
    return read_json(run / "summary.json") if (run / "summary.json").exists() else {}


def while_running(container, condition, what):
    wait_until(lambda: condition() or not container.is_running, what)
    assert container.is_running, container.log


def scrape(cluster, machine, url):
    with cluster.machines[machine].entered():
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return opener.open(url, timeout=60).read().decode()


def assert_demands_a_certificate(host, port):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    client = context.wrap_socket(socket.create_connection((host, port), 60))
    with client, contextlib.suppress(ssl.SSLError, ConnectionError):
        assert client.recv(1) == b""  # Reverb would begin with its settings.


def assert_learnt(run):
    assert (run / "finished").exists()
    assert (run / "policy" / "policy.onnx").exists()
    assert (run / "best_model" / "policy.onnx").exists()
    assert summary(run)["env_steps"] >= STEPS
    assert summary(run)["eval_return"] > 100  # Random play scores about 22.


@pytest.mark.slow
def test_the_manifests_train_through_an_eviction_and_then_rest(rollcast, tmp_path):
    manifests = list(
        yaml.safe_load_all(rollcast("deploy", "--target=kubernetes", *CARTPOLE).stdout)
    )
    services = [each["metadata"]["name"] for each in manifests if each["kind"] == "Service"]
    with Cluster(tmp_path, [*services, "r-learner", "spot-1", "spot-2"]) as cluster:
        kubelet = Kubelet(cluster, manifests)
        run = kubelet.claim / "r"
        resting = [kubelet.start("Deployment", name) for name in services]
        learner = kubelet.start("Job", "r-learner")
        resting.append(kubelet.start("Job", "r-learner", part="initContainers"))
        while_running(learner, lambda: summary(run).get("state") == "running", "the learner")
        metrics = scrape(cluster, "spot-1", f"http://{cluster.addresses['r-learner']}:9090/metrics")
        assert "\nrollcast_useful_collectors " in metrics

        resting.append(kubelet.start("Deployment", "r-collector", "spot-1"))
        while_running(learner, lambda: summary(run)["updates"], "an update")
        learner.terminate()
        learner.expect(143)
        evicted_at = summary(run)["env_steps"]
        learner = kubelet.start("Job", "r-learner")
        resting.append(kubelet.start("Deployment", "r-collector", "spot-2"))
        learner.expect(0)

        assert f"step-{evicted_at:012d}" in learner.log
        assert re.search(r"learner: 100% .* steps/s \| return .* finished after", learner.log)
        assert_learnt(run)
        for container in resting:
            assert container.is_running, container.log
            container.terminate()
            container.expect(143)


def test_the_vertex_job_trains_with_a_pool_and_goes_on_from_the_bucket(rollcast, tmp_path):
    flags = ("--project=p", "--bucket=results", "--collector_machine_type=e2-standard-4")
    flags += ("--replay_shards=2", "--weights_relays=1")
    deployed = rollcast("deploy", "--target=vertex", *CARTPOLE, *flags, "--save_freq=16384")
    specs = json.loads(deployed.stdout)["jobSpec"]["workerPoolSpecs"]
    pools = {f"workerpool{n}": pool for n, pool in enumerate(specs)}
    tasks = [(name, index) for name in pools for index in range(pools[name]["replicaCount"])]
    hosts = {name: [f"{n}-{index}:2222" for n, index in tasks if n == name] for name in pools}
    with Cluster(tmp_path, [f"{name}-{index}" for name, index in tasks]) as cluster:
        with cluster.machines["workerpool0-0"].entered():
            storage = cluster.enter_context(storage_emulator(cluster.addresses["workerpool0-0"]))

        def start_on_a_new_disk(name, index):
            container = pools[name]["containerSpec"]
            spec = {"cluster": hosts, "task": {"type": name, "index": index}}
            command = container["command"] + container["args"]
            variables = {"CLUSTER_SPEC": json.dumps(spec), "STORAGE_EMULATOR_HOST": storage.url}
            disk = {"/tmp": cluster.volume()}
            return cluster.start(f"{name}-{index}", command, disk, variables | {"HOME": "/tmp"})

        def saves():
            return [name for _, name in storage.log if name.endswith("checkpoint.json")]

        primary, *collectors = (start_on_a_new_disk(*task) for task in tasks)
        while_running(primary, saves, "a checkpoint in the bucket")
        with cluster.machines["workerpool1-0"].entered():
            for port in range(2222, 2226):
                assert_demands_a_certificate(cluster.addresses["workerpool0-0"], port)
        primary.terminate()
        primary.expect(143)
        stopped = json.loads(storage.objects["r/summary.json"])
        assert stopped["state"] == "interrupted"
        primary = start_on_a_new_disk(*tasks[0])
        for replica in (primary, *collectors):
            replica.expect(0)
    assert re.search(rf"Starting from .*step-{stopped['env_steps']:012d}", primary.log)
    for name, content in storage.objects.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert_learnt(tmp_path / "r")
    assert not list(tmp_path.glob("r/logs/collector*"))
    assert len(storage.objects["r/tls.secret"]) == 32
    writes = collections.Counter(name for change, name in storage.log if change == "write")
    del writes["r/job.json"]  # That is renewed by the clock.
    assert max(writes.values()) <= len(set(saves())) + 2  # Once a save, and as each job ends.
    assert {count for name, count in writes.items() if "/checkpoints/" in name} == {1}
