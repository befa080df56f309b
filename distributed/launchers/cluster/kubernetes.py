"""The manifests of one run, for `rollcast deploy` and so for docker/kubernetes too."""

import hashlib
import math
import re
from collections.abc import Sequence
from typing import Any

import yaml

from distributed.launchers.cluster.kubernetes_options import REQUESTS, KubernetesOptions, check_form
from distributed.launchers.cluster.remote_run import RemoteRun, as_flags, without_empty
from distributed.process.resources import CORES_VARIABLE
from distributed.run.errors import SettingsError
from distributed.run.settings import Hooks

Manifest = dict[str, Any]

GIN_FILE = "run.gin"
_GIN_FOLDER = "/etc/rollcast"
_RUNS_FOLDER = "/runs"
_PORTS = {"replay_server": 8008, "variable_server": 8009}
_METRICS_PORT = 9090
_USER = 10001
_LEARNER_GRACE_S = 120  # It finishes its update and saves.
_USUAL_GRACE_S = 15
_ARCHITECTURE = {"kubernetes.io/arch": "amd64"}  # Reverb has no other wheels.
_SPOT_TAINTS = (
    "cloud.google.com/gke-spot",
    "cloud.google.com/gke-preemptible",
    "kubernetes.azure.com/scalesetpriority",
)


class KubernetesRun:
    def __init__(
        self, run: RemoteRun, options: KubernetesOptions, metrics_port: int | None = None
    ) -> None:
        _check(run)
        self._run, self._options, self._config = run, options, run.remote_config.config
        self._metrics_port = metrics_port or _METRICS_PORT
        self._gin = "\n".join(run.remote_config.statements) + "\n"
        self._root_dir = run.root_dir or f"{_RUNS_FOLDER}/{run.run_id}"

    def notes(self) -> list[str]:
        notes = self._run.notes()
        if self._config.hooks != Hooks():
            notes.append("Hooks run inside `train`, so on Kubernetes they are not called.")
        return notes

    def manifests(self) -> list[Manifest]:
        return [
            self._object("v1", "ConfigMap", "gin", data={GIN_FILE: self._gin}),
            self._volume_claim(),
            self._network_policy(),
            *(each for role in _PORTS for each in (self._service(role), self._server(role))),
            self._learner(),
            self._collectors(),
        ]

    def results_pod(self) -> Manifest:
        """A pod that only mounts the volume, so that `kubectl cp` works once the run has ended."""
        container = self._container("results", ["3600"], has_runs=True)
        container |= {"command": ["sleep"], "resources": {"requests": {"memory": "64Mi"}}}
        pod = self._pod("results", [container], grace_s=0, restartPolicy="Never")
        return self._object("v1", "Pod", "results", spec=pod["spec"])

    def _volume_claim(self) -> Manifest:
        spec = without_empty(
            accessModes=["ReadWriteOnce"],
            storageClassName=self._options.storage_class,
            resources={"requests": {"storage": self._options.storage_size}},
        )
        return self._object("v1", "PersistentVolumeClaim", "runs", spec=spec)

    def _network_policy(self) -> Manifest:
        ours = {"matchLabels": self._labels()}
        ingress: list[Manifest] = [{"from": [{"podSelector": ours}]}]
        if namespace := self._options.monitoring_namespace:
            theirs = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
            ports = [{"port": self._metrics_port}]
            ingress.append({"from": [{"namespaceSelector": theirs}], "ports": ports})
        spec = {"podSelector": ours, "policyTypes": ["Ingress"], "ingress": ingress}
        return self._object("networking.k8s.io/v1", "NetworkPolicy", "private", spec=spec)

    def _service(self, role: str) -> Manifest:
        ports = [{"name": "reverb", "port": _PORTS[role]}]
        spec = {"selector": self._labels(role), "ports": ports}
        return self._object("v1", "Service", role, spec=spec)

    def _server(self, role: str) -> Manifest:
        port = _PORTS[role]
        container = self._role(role, as_flags(port=port, listen="all", when_done="idle"))
        container |= _probed("reverb", port, {"tcpSocket": {"port": port}})
        spec = {
            "replicas": 1,
            # Two servers behind one Service would each get a part of the run.
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": self._labels(role)},
            "template": self._pod(role, [container]),
        }
        return self._object("apps/v1", "Deployment", role, spec=spec)

    def _learner(self) -> Manifest:
        run, port = self._run, self._metrics_port
        flags = [*run.learner_flags(self._root_dir), *self._addresses()]
        flags += as_flags(metrics_port=port, metrics_listen="all", tpu=run.tpu, use_gpu=run.use_gpu)
        learner = self._role("learner", flags, has_runs=True)
        learner |= _probed("metrics", port, {"httpGet": {"path": "/metrics", "port": port}})
        devices, placement = _accelerators(run)
        if devices:
            learner["resources"]["limits"] = learner["resources"].get("limits", {}) | devices
        if run.use_gpu:  # NCCL needs more than a container's 64 MB.
            learner["volumeMounts"].append({"name": "shm", "mountPath": "/dev/shm"})
        pod = self._pod(
            "learner",
            [learner],
            grace_s=_LEARNER_GRACE_S,
            restartPolicy="Never",
            initContainers=[self._evaluator()] if self._config.evaluation.freq else [],
            **placement,
        )
        pod["metadata"]["annotations"] |= {
            "prometheus.io/scrape": "true",
            "prometheus.io/port": str(port),
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        }
        evicted = [{"type": "DisruptionTarget", "status": "True"}]
        refused = {"containerName": "learner", "operator": "In", "values": [2]}
        rules = [
            {"action": "Ignore", "onPodConditions": evicted},
            {"action": "FailJob", "onExitCodes": refused},
        ]
        spec = {
            "backoffLimit": run.max_restarts,
            "podFailurePolicy": {"rules": rules},
            "template": pod,
        }
        return self._object("batch/v1", "Job", "learner", spec=spec)

    def _evaluator(self) -> Manifest:
        """A sidecar: it is restarted alone, and never keeps the Job from ending."""
        flags = [*as_flags(root_dir=self._root_dir, when_done="idle"), self._addresses()[1]]
        return self._role("evaluator", flags, has_runs=True) | {"restartPolicy": "Always"}

    def _collectors(self) -> Manifest:
        container = self._role("collector", [*self._addresses(), "--when_done=idle"])
        spot = [{"key": k, "operator": "Exists", "effect": "NoSchedule"} for k in _SPOT_TAINTS]
        spec = {
            "replicas": self._config.collectors,
            "selector": {"matchLabels": self._labels("collector")},
            "template": self._pod("collector", [container], tolerations=spot),
        }
        if not self._config.run.deterministic:
            return self._object("apps/v1", "Deployment", "collector", spec=spec)
        index = {"fieldRef": {"fieldPath": "metadata.labels['apps.kubernetes.io/pod-index']"}}
        container["env"].append({"name": "TASK", "valueFrom": index})
        container["args"].append("--task=$(TASK)")
        spec |= {"serviceName": self._name("collector"), "podManagementPolicy": "Parallel"}
        return self._object("apps/v1", "StatefulSet", "collector", spec=spec)

    def _addresses(self) -> list[str]:
        replay, variables = (f"{self._name(role)}:{port}" for role, port in _PORTS.items())
        return as_flags(
            replay_buffer_server_address=replay, variable_container_server_address=variables
        )

    def _role(self, role: str, flags: Sequence[str], *, has_runs: bool = False) -> Manifest:
        shared = [f"--gin_files={_GIN_FOLDER}/{GIN_FILE}", *self._run.deadline_flags()]
        container = self._container(role, [role, *shared, *flags], has_runs=has_runs)
        container["volumeMounts"].append(
            {"name": "gin", "mountPath": _GIN_FOLDER, "readOnly": True}
        )
        requests, limits = dict(REQUESTS[role]), self._options.limits(role)
        if role == "collector":
            requests["cpu"] = str(max(1, self._config.env.workers))
        if role in ("learner", "collector"):  # A request is no quota, so they cannot see it.
            request = {"resourceFieldRef": {"resource": "requests.cpu"}}
            container["env"].append({"name": CORES_VARIABLE, "valueFrom": request})
        secret = self._options.secret
        return container | without_empty(
            resources=without_empty(requests=requests | limits, limits=limits),
            envFrom=[{"secretRef": {"name": secret}}] if secret else [],
        )

    def _container(self, role: str, args: list[str], *, has_runs: bool) -> Manifest:
        mounts = [{"name": "tmp", "mountPath": "/tmp"}]
        if has_runs:
            mounts.append({"name": "runs", "mountPath": self._run.root_dir or _RUNS_FOLDER})
        return {
            "name": role.replace("_", "-"),
            "image": self._run.image,
            "command": ["rollcast"],
            "args": args,
            "env": [{"name": "HOME", "value": "/tmp"}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
            "volumeMounts": mounts,
        }

    def _pod(
        self, role: str, containers: list[Manifest], grace_s: int = _USUAL_GRACE_S, **more: Any
    ) -> Manifest:
        volumes: dict[str, Manifest] = {
            "tmp": {"emptyDir": {}},
            "shm": {"emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}},
            "runs": {"persistentVolumeClaim": {"claimName": self._name("runs")}},
            "gin": {"configMap": {"name": self._name("gin")}},
        }
        mounted = [mount["name"] for mount in containers[0]["volumeMounts"]]
        spec = without_empty(
            serviceAccountName=self._run.service_account,
            automountServiceAccountToken=False,
            enableServiceLinks=False,
            terminationGracePeriodSeconds=grace_s,
            securityContext={
                "runAsNonRoot": True,
                "runAsUser": _USER,
                "runAsGroup": _USER,
                "fsGroup": _USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            nodeSelector=_ARCHITECTURE | more.pop("nodeSelector", {}),
            **more,
            containers=containers,
            volumes=[{"name": name, **volumes[name]} for name in mounted],
        )
        # Pods read the config once, so a new one must replace them.
        digest = {"rollcast/gin-sha256": hashlib.sha256(self._gin.encode()).hexdigest()[:16]}
        return {"metadata": {"labels": self._labels(role), "annotations": digest}, "spec": spec}

    def _object(self, version: str, kind: str, part: str, **content: Any) -> Manifest:
        metadata = without_empty(
            name=self._name(part), namespace=self._options.namespace, labels=self._labels(part)
        )
        return {"apiVersion": version, "kind": kind, "metadata": metadata, **content}

    def _name(self, part: str) -> str:
        return f"{self._run.run_id}-{part.replace('_', '-')}"

    def _labels(self, part: str | None = None) -> dict[str, str]:
        labels = {"name": "rollcast", "instance": self._run.run_id}
        labels |= {"component": part.replace("_", "-")} if part else {}
        return {f"app.kubernetes.io/{key}": value for key, value in labels.items()}


def to_yaml(documents: Sequence[Any]) -> str:
    return str(yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=math.inf))


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> Any:
        # Kubernetes reads more plain words as booleans and numbers than PyYAML does.
        if tag.endswith(":str") and re.fullmatch(r"[yYnN]|\d[\d._]*[eE]\d+|0o\d+", value):
            style = "'"
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _check(run: RemoteRun) -> None:
    check_form("service_account", run.service_account, "name")
    if run.root_dir and not (run.root_dir.startswith("/") and run.root_dir.strip("/")):
        raise SettingsError("--root_dir is where the pods mount the volume: give an absolute path.")
    if run.artifact_folder and not run.artifact_folder.startswith("gs://"):
        raise SettingsError("A pod's folders end with it. Give --artifact_folder a gs:// URL.")
    wants_accelerator = run.accelerator_type or run.accelerator_count or run.tpu_topology
    if wants_accelerator and not (run.use_gpu or run.tpu):
        raise SettingsError("An accelerator would go unused. Give --use_gpu or --tpu=local too.")
    if run.tpu == "local" and not (run.accelerator_type and run.tpu_topology):
        raise SettingsError(
            "--tpu=local needs the node's --accelerator_type and --tpu_topology, such as "
            "tpu-v5-lite-podslice and 2x2."
        )
    if run.tpu_topology and not re.fullmatch(r"[1-9]\d*(x[1-9]\d*)+", run.tpu_topology):
        raise SettingsError(f"--tpu_topology must be like 2x2, not {run.tpu_topology!r}.")


def _accelerators(run: RemoteRun) -> tuple[dict[str, int], Manifest]:
    """Returns the learner's devices, and what places its pod on a node that has them."""
    if run.use_gpu:
        resource, count = "nvidia.com/gpu", run.accelerator_count or 1
        labels = {"accelerator": run.accelerator_type}
    elif run.tpu == "local":
        chips = math.prod(map(int, str(run.tpu_topology).split("x")))
        resource, count = "google.com/tpu", run.accelerator_count or chips
        labels = {"tpu-accelerator": run.accelerator_type, "tpu-topology": run.tpu_topology}
    else:
        return {}, {}
    return {resource: count}, {
        "nodeSelector": {f"cloud.google.com/gke-{k}": v for k, v in labels.items() if v},
        "tolerations": [{"key": resource, "operator": "Exists", "effect": "NoSchedule"}],
    }


def _probed(name: str, port: int, action: Manifest) -> Manifest:
    return {
        "ports": [{"name": name, "containerPort": port}],
        "startupProbe": action | {"periodSeconds": 2, "timeoutSeconds": 5, "failureThreshold": 150},
        "readinessProbe": action | {"periodSeconds": 10, "timeoutSeconds": 5},
        "livenessProbe": action
        | {"periodSeconds": 30, "timeoutSeconds": 10, "failureThreshold": 10},
    }
