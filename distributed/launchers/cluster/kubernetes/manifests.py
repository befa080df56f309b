"""The manifests of one run, for `rollcast deploy` and so for docker/kubernetes too."""

import base64
import functools
import hashlib
import math
from collections.abc import Sequence
from typing import Any

from distributed.config.errors import SettingsError
from distributed.config.settings.config import Config
from distributed.config.settings.registry import has_light_collectors
from distributed.launchers.cluster import replay_memory
from distributed.launchers.cluster.kubernetes import pods
from distributed.launchers.cluster.kubernetes.options import (
    KubernetesOptions,
    check_form,
)
from distributed.launchers.cluster.remote_run import RemoteRun, without_empty
from distributed.launchers.cluster.resources import (
    REQUESTS,
    size_in_bytes,
)
from distributed.launchers.local.children import as_flags, deadline_flags
from distributed.reporting.trackers.prometheus import USEFUL_COLLECTORS
from distributed.transport.tls import SECRET, Certificates

_PORTS = {"replay_server": 8008, "variable_server": 8009, "weights_relay": 8010}
_METRICS_PORT = 9090
_MEMORY_WITHOUT_TENSORFLOW = "768Mi"
_USUAL_STORAGE_GIB = 10
_SPARE_STORAGE_GIB = 5
_REFUSED_STATUS, _SIGTERM_STATUS = 2, 143
_SPOT_TAINTS = (
    "cloud.google.com/gke-spot",
    "cloud.google.com/gke-preemptible",
    "kubernetes.azure.com/scalesetpriority",
)
_RUN_LABEL = "app_kubernetes_io_instance"  # The pods' label, as Prometheus spells it.
_LONGEST_RISE_WINDOW_S = 60  # Two of the windows over which the learner makes its estimate.


class KubernetesRun:
    def __init__(
        self, run: RemoteRun, options: KubernetesOptions, metrics_port: int | None = None
    ) -> None:
        self._run = run
        self._options = options
        self._config = run.remote_config.config
        _check(run, metrics_port)
        check_autoscaler(options, self._config)
        self._pods = pods.PodFactory(run, options)
        self._metrics_port = metrics_port or _METRICS_PORT
        self._gin = "\n".join(run.remote_config.statements) + "\n"
        self._root_dir = run.root_dir or f"{pods.RUNS_FOLDER}/{run.run_id}"
        self._shards = list(range(run.replay_shards)) if run.replay_shards > 1 else [None]

    def notes(self) -> list[str]:
        notes = self._run.notes() + autoscaler_notes(self._options, self._config)
        why_unknown = self._replay_memory.why_unknown
        if why_unknown and "replay_server_memory" not in self._options.resources:
            notes.append(
                f"Each replay server requests {REQUESTS['replay_server']['memory']}, which may be "
                "too little: give --replay_server_memory. The buffer's size depends on the "
                f"environment, which could not be opened here. {why_unknown}"
            )
        if has_light_collectors(self._config.run.algorithm) and not self._run.collector_image:
            notes.append("With --collector_image, collectors get a small image without TensorFlow.")
        if self._run.tls_dir:
            notes.append("The manifests hold the private key of --tls_dir. Keep them secret.")
        return notes

    def manifests(self) -> list[pods.Manifest]:
        objects = [
            self._object("v1", "ConfigMap", "gin", immutable=True, data={pods.GIN_FILE: self._gin})
        ]
        if self._run.tls:
            objects += [self._tls_secret()] if self._run.tls_dir else self._secret_from_cluster()
        objects += [self._volume_claim(), self._network_policy()]
        for shard in self._shards:
            objects += self._replay_server(shard)
        objects += self._variable_server()
        if self._run.weights_relays:
            objects += self._relays()
        objects += [self._learner(), self._collectors()]
        if self._options.max_collectors:
            spec = autoscaler_spec(self._options, self._run.run_id, self._pods.name("collector"))
            kind = "HorizontalPodAutoscaler"
            objects.append(self._object("autoscaling/v2", kind, "collector", spec=spec))
        return objects

    def results_pod(self) -> pods.Manifest:
        """Returns a pod that only mounts the volume, for `kubectl cp` after the run's end."""
        container = self._pods.container("results", ["3600"], has_runs=True)
        container |= {"command": ["sleep"], "resources": {"requests": {"memory": "64Mi"}}}
        spec = self._pods.pod(container, grace_s=0, restartPolicy="Never")
        return self._object("v1", "Pod", "results", spec=spec)

    @functools.cached_property
    def _tls_files(self) -> dict[str, bytes]:
        return Certificates(self._run.tls_dir).stored if self._run.tls_dir else {}

    @functools.cached_property
    def _replay_memory(self) -> replay_memory.ReplayMemory:
        return replay_memory.estimate_replay_memory(
            self._run.remote_config, self._run.replay_shards
        )

    @functools.cached_property
    def _settings_label(self) -> dict[str, str]:
        """A digest of what the roles must agree on.

        It is in each workload's selector, which cannot be changed, like a Job's pod. So the API
        server refuses other settings for every role of a run, and not for the learner alone.
        """
        run = self._run
        flags = [*deadline_flags(run), *self._learner_flags()]
        secrets = self._options.secret, run.tls, self._tls_files
        settings = (
            self._gin,
            run.image,
            run.collector_image,
            flags,
            secrets,
            bool(run.weights_relays),
        )
        return {"rollcast/settings": hashlib.sha256(repr(settings).encode()).hexdigest()[:16]}

    def _tls_secret(self) -> pods.Manifest:
        data = {name: base64.b64encode(file).decode() for name, file in self._tls_files.items()}
        kind = "Opaque" if SECRET in data else "kubernetes.io/tls"
        return self._object("v1", "Secret", "tls", immutable=True, type=kind, data=data)

    def _secret_from_cluster(self) -> list[pods.Manifest]:
        """Has the cluster make the run's secret, as the token of an account with no role.

        So the manifests hold no key, and applying them again leaves the secret as it is.
        """
        account = self._object("v1", "ServiceAccount", "tls", automountServiceAccountToken=False)
        secret = self._object("v1", "Secret", "tls", type="kubernetes.io/service-account-token")
        owner = {"kubernetes.io/service-account.name": account["metadata"]["name"]}
        secret["metadata"]["annotations"] = owner
        return [account, secret]

    def _volume_claim(self) -> pods.Manifest:
        saved = self._replay_memory.saved_bytes
        enough = f"{max(_USUAL_STORAGE_GIB, math.ceil(saved / 2**30) + _SPARE_STORAGE_GIB)}Gi"
        size = self._options.storage_size or enough
        if size_in_bytes(size) < saved:
            raise SettingsError(
                f"--storage_size={size} cannot hold the saved replay. Give {enough}, a smaller "
                "buffer_size, or save_replay = False."
            )
        spec = without_empty(
            accessModes=["ReadWriteOnce"],
            storageClassName=self._options.storage_class,
            resources={"requests": {"storage": size}},
        )
        return self._object("v1", "PersistentVolumeClaim", "runs", spec=spec)

    def _network_policy(self) -> pods.Manifest:
        ours = {"matchLabels": self._pods.labels()}
        ingress: list[pods.Manifest] = [{"from": [{"podSelector": ours}]}]
        if namespace := self._options.monitoring_namespace:
            theirs = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
            ports = [{"port": self._metrics_port}]
            ingress.append({"from": [{"namespaceSelector": theirs}], "ports": ports})
        spec = {"podSelector": ours, "policyTypes": ["Ingress"], "ingress": ingress}
        return self._object("networking.k8s.io/v1", "NetworkPolicy", "private", spec=spec)

    def _replay_server(self, shard: int | None) -> list[pods.Manifest]:
        given = self._options.resources.get("replay_server_memory")
        requests = {"memory": self._replay_memory.request(given)}
        container = self._serving("replay_server", [], requests=requests)
        return self._served("replay_server", container, shard=shard)

    def _variable_server(self) -> list[pods.Manifest]:
        container = self._serving("variable_server", as_flags(metrics_port=self._metrics_port))
        container["ports"].append({"name": "metrics", "containerPort": self._metrics_port})
        return self._served("variable_server", container, annotations=self._scraping())

    def _relays(self) -> list[pods.Manifest]:
        container = self._serving("weights_relay", [self._variables_flag()])
        return self._served("weights_relay", container, replicas=self._run.weights_relays)

    def _serving(self, role: str, flags: Sequence[str], **more: Any) -> pods.Manifest:
        port = _PORTS[role]
        flags = [*as_flags(port=port, listen="all", when_done="idle"), *flags]
        probes = pods.probed("reverb", port, {"tcpSocket": {"port": port}})
        return self._pods.role(role, flags, **more) | probes

    def _served(
        self,
        role: str,
        container: pods.Manifest,
        *,
        shard: int | None = None,
        replicas: int = 1,
        annotations: dict[str, str] | None = None,
    ) -> list[pods.Manifest]:
        """Returns a Service, and the Deployment behind it."""
        labels = self._pods.labels(role) | ({} if shard is None else {"rollcast/shard": str(shard)})
        service = {"selector": labels, "ports": [{"name": "reverb", "port": _PORTS[role]}]}
        deployment = {
            "replicas": replicas,
            # Two servers behind one Service would each get a part of the run.
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": labels | self._settings_label},
            "template": self._template(labels, self._pods.pod(container), annotations),
        }
        return [
            self._object("v1", "Service", role, shard, spec=service),
            self._object("apps/v1", "Deployment", role, shard, spec=deployment),
        ]

    def _learner_flags(self) -> list[str]:
        run = self._run
        flags = [*run.learner_flags(self._root_dir), self._replay_flag(), self._variables_flag()]
        return flags + as_flags(
            collector_timeout=f"{self._options.collector_timeout:g}",
            metrics_port=self._metrics_port,
            metrics_listen="all",
            tpu=run.tpu,
            use_gpu=run.use_gpu,
        )

    def _learner(self) -> pods.Manifest:
        run = self._run
        port = self._metrics_port
        learner = self._pods.role("learner", self._learner_flags(), has_runs=True)
        learner |= pods.probed("metrics", port, {"httpGet": {"path": "/metrics", "port": port}})
        # Ready means that `rollcast status` has something to show.
        del learner["readinessProbe"]["httpGet"]
        has_begun = ["test", "-e", pods.literal(f"{self._root_dir}/summary.json")]
        learner["readinessProbe"]["exec"] = {"command": has_begun}
        devices, placement = pods.accelerators(run)
        if devices:
            learner["resources"]["limits"] = learner["resources"].get("limits", {}) | devices
        if run.use_gpu:  # NCCL needs more than a container's 64 MB.
            learner["volumeMounts"].append({"name": "shm", "mountPath": "/dev/shm"})
        sidecars = [self._evaluator()] if self._config.evaluation.freq else []
        pod = self._pods.pod(learner, restartPolicy="Never", initContainers=sidecars, **placement)
        annotations = self._scraping() | {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
        evicted = [{"type": "DisruptionTarget", "status": "True"}]
        rules = [
            {"action": "Ignore", "onPodConditions": evicted},
            {"action": "Ignore", "onExitCodes": _learner_exited_with(_SIGTERM_STATUS)},
            {"action": "FailJob", "onExitCodes": _learner_exited_with(_REFUSED_STATUS)},
        ]
        spec = {
            "backoffLimit": run.max_restarts,
            "podFailurePolicy": {"rules": rules},
            "template": self._template(self._pods.labels("learner"), pod, annotations),
        }
        return self._object("batch/v1", "Job", "learner", spec=spec)

    def _evaluator(self) -> pods.Manifest:
        """Returns a sidecar, which is restarted alone and never keeps the Job from ending."""
        flags = [*as_flags(root_dir=self._root_dir, when_done="idle"), self._variables_flag()]
        return self._pods.role("evaluator", flags, has_runs=True) | {"restartPolicy": "Always"}

    def _collectors(self) -> pods.Manifest:
        relay = self._address("weights_relay") if self._run.weights_relays else None
        flags = [self._replay_flag(), self._variables_flag()]
        flags += as_flags(weights_address=relay, when_done="idle")
        requests = {"cpu": str(max(1, self._config.env.workers))}
        if self._run.collector_image and has_light_collectors(self._config.run.algorithm):
            requests["memory"] = _MEMORY_WITHOUT_TENSORFLOW
        container = self._pods.role("collector", flags, requests=requests)
        spot = [{"key": k, "operator": "Exists", "effect": "NoSchedule"} for k in _SPOT_TAINTS]
        labels = self._pods.labels("collector")
        spec = without_empty(
            # With a number here, applying again would undo the autoscaler's work.
            replicas=None if self._options.max_collectors else self._config.collectors,
            selector={"matchLabels": labels | self._settings_label},
            template=self._template(labels, self._pods.pod(container, tolerations=spot)),
        )
        if not self._config.run.deterministic:
            return self._object("apps/v1", "Deployment", "collector", spec=spec)
        index = {"fieldRef": {"fieldPath": "metadata.labels['apps.kubernetes.io/pod-index']"}}
        container["env"].append({"name": "TASK", "valueFrom": index})
        container["args"].append("--task=$(TASK)")
        spec |= {"serviceName": self._pods.name("collector"), "podManagementPolicy": "Parallel"}
        return self._object("apps/v1", "StatefulSet", "collector", spec=spec)

    def _replay_flag(self) -> str:
        addresses = ",".join(self._address("replay_server", shard) for shard in self._shards)
        return f"--replay_buffer_server_address={addresses}"

    def _variables_flag(self) -> str:
        return f"--variable_container_server_address={self._address('variable_server')}"

    def _address(self, role: str, shard: int | None = None) -> str:
        return f"{self._name(role, shard)}:{_PORTS[role]}"

    def _name(self, part: str, shard: int | None) -> str:
        return self._pods.name(part if shard is None else f"{part}-{shard}")

    def _scraping(self) -> dict[str, str]:
        return {"prometheus.io/scrape": "true", "prometheus.io/port": str(self._metrics_port)}

    def _template(
        self, labels: dict[str, str], pod: pods.Manifest, annotations: dict[str, str] | None = None
    ) -> pods.Manifest:
        metadata = without_empty(labels=labels | self._settings_label, annotations=annotations)
        return {"metadata": metadata, "spec": pod}

    def _object(
        self, version: str, kind: str, part: str, shard: int | None = None, **content: Any
    ) -> pods.Manifest:
        metadata = without_empty(
            name=self._name(part, shard),
            namespace=self._options.namespace,
            labels=self._pods.labels(part),
        )
        return {"apiVersion": version, "kind": kind, "metadata": metadata, **content}


def _learner_exited_with(status: int) -> pods.Manifest:
    return {"containerName": "learner", "operator": "In", "values": [status]}


def _check(run: RemoteRun, metrics_port: int | None) -> None:
    run.require_image()
    if metrics_port == _PORTS["variable_server"]:
        raise SettingsError(
            f"The variable server uses --metrics_port={metrics_port}. Give another."
        )
    check_form("service_account", run.service_account, "name")
    if run.root_dir and not (run.root_dir.startswith("/") and run.root_dir.strip("/")):
        raise SettingsError("--root_dir is where the pods mount the volume: give an absolute path.")
    if run.artifact_folder and not run.artifact_folder.startswith("gs://"):
        raise SettingsError("A pod's folders end with it. Give --artifact_folder a gs:// URL.")


def check_autoscaler(options: KubernetesOptions, config: Config) -> None:
    if options.max_collectors and config.run.deterministic:
        raise SettingsError(
            "A deterministic run must keep its number of collectors. Leave out --max_collectors "
            "or --deterministic."
        )


def autoscaler_spec(options: KubernetesOptions, run_id: str, deployment: str) -> pods.Manifest:
    """Returns an autoscaler that rises to one window's lowest value, and falls to another's top."""
    metric = {"name": USEFUL_COLLECTORS, "selector": {"matchLabels": {_RUN_LABEL: run_id}}}
    one_pod_each = {"type": "AverageValue", "averageValue": "1"}
    window_s = options.autoscale_window
    return {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment},
        "minReplicas": options.min_collectors or 1,
        "maxReplicas": options.max_collectors,
        "metrics": [{"type": "External", "external": {"metric": metric, "target": one_pod_each}}],
        "behavior": {
            "scaleUp": {"stabilizationWindowSeconds": min(window_s, _LONGEST_RISE_WINDOW_S)},
            "scaleDown": {"stabilizationWindowSeconds": window_s},
        },
    }


def autoscaler_notes(options: KubernetesOptions, config: Config) -> list[str]:
    if not (most := options.max_collectors):
        return []
    notes = [f"The autoscaler needs {USEFUL_COLLECTORS} as an external metric."]
    if not options.monitoring_namespace:
        notes.append("The network policy keeps Prometheus out. Give --monitoring_namespace.")
    if n_steps := config.algorithm.n_steps_for(most, config):
        notes.append(
            f"The autoscaler will stay below --max_collectors={most}. That many collectors have "
            f"work only with --n_steps={n_steps} and unrolls of the same length."
        )
    return notes
