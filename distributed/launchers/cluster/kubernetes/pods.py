"""The names, labels, containers and pods of a run's workloads, and their form as YAML."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from distributed.config.errors import SettingsError
from distributed.launchers.cluster.kubernetes.options import KubernetesOptions
from distributed.launchers.cluster.remote_run import RemoteRun, without_empty
from distributed.launchers.cluster.resources import tpu_chips
from distributed.launchers.local.children import as_flags, deadline_flags
from distributed.process.resources import CORES_VARIABLE
from distributed.transport.tls import SECRET

GIN_FILE = "run.gin"
RUNS_FOLDER = "/runs"
_GIN_FOLDER = "/etc/rollcast"
_TLS_FOLDER = "/etc/rollcast-tls"
_USER = 10001
_GRACE_S = 30  # Every role exits within 10 s of SIGTERM.
_ARCHITECTURE = {"kubernetes.io/arch": "amd64"}  # Reverb has no other wheels.
_GKE_LABEL = r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?"
_TPUS_WITH_THREE_AXES = ("tpu-v4", "tpu-v5p", "tpu7")
Manifest = dict[str, Any]


class PodFactory:
    def __init__(self, run: RemoteRun, options: KubernetesOptions) -> None:
        self._run, self._options = run, options
        variables = run.remote_config.variables
        if variables and not options.secret:
            raise SettingsError(
                f"The settings refer to {', '.join(variables)}, which the pods get from a Secret. "
                "Put them in a file, run `kubectl create secret generic NAME "
                "--from-env-file=FILE`, and pass that name (--secret)."
            )

    def name(self, part: str) -> str:
        return f"{self._run.run_id}-{part.replace('_', '-')}"

    def labels(self, part: str | None = None) -> dict[str, str]:
        labels = {"name": "rollcast", "instance": self._run.run_id}
        labels |= {"component": part.replace("_", "-")} if part else {}
        return {f"app.kubernetes.io/{key}": value for key, value in labels.items()}

    def role(
        self,
        role: str,
        flags: Sequence[str],
        *,
        has_runs: bool = False,
        requests: Mapping[str, str] | None = None,
    ) -> Manifest:
        """Returns a role's container. `requests` replace its usual ones, but not the user's."""
        shared = [f"--gin_files={_GIN_FOLDER}/{GIN_FILE}", *deadline_flags(self._run)]
        folders = {"gin": _GIN_FOLDER}
        if self._run.tls:
            shared += as_flags(tls_dir=_TLS_FOLDER)
            folders["tls"] = _TLS_FOLDER
        container = self.container(role, [role, *shared, *flags], has_runs=has_runs)
        container["volumeMounts"] += [
            {"name": name, "mountPath": path, "readOnly": True} for name, path in folders.items()
        ]
        if role == "collector":
            container["image"] = self._run.collector_image or self._run.image
        if role in ("learner", "collector"):  # A request is no quota, so they cannot see it.
            request = {"resourceFieldRef": {"resource": "requests.cpu"}}
            container["env"].append({"name": CORES_VARIABLE, "valueFrom": request})
        secret = self._options.secret
        return container | without_empty(
            resources=self._options.resources_of(role, requests or {}),
            envFrom=[{"secretRef": {"name": secret}}] if secret else [],
        )

    def container(self, role: str, args: list[str], *, has_runs: bool) -> Manifest:
        mounts = [{"name": "tmp", "mountPath": "/tmp"}]
        if has_runs:
            mounts.append({"name": "runs", "mountPath": self._run.root_dir or RUNS_FOLDER})
        return {
            "name": role.replace("_", "-"),
            "image": self._run.image,
            "command": ["rollcast"],
            "args": [literal(arg) for arg in args],
            "env": [{"name": "HOME", "value": "/tmp"}],
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
            "volumeMounts": mounts,
        }

    def pod(self, container: Manifest, grace_s: int = _GRACE_S, **more: Any) -> Manifest:
        """Returns the spec of a pod, with the volumes that its container mounts."""
        volumes: dict[str, Manifest] = {
            "tmp": {"emptyDir": {}},
            "shm": {"emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}},
            "runs": {"persistentVolumeClaim": {"claimName": self.name("runs")}},
            "gin": {"configMap": {"name": self.name("gin")}},
            "tls": {"secret": self._tls_volume()},
        }
        mounted = [mount["name"] for mount in container["volumeMounts"]]
        return without_empty(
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
            containers=[container],
            volumes=[{"name": name, **volumes[name]} for name in mounted],
        )

    def _tls_volume(self) -> Manifest:
        # The files belong to root and to fsGroup, whose only member is our user.
        volume: Manifest = {"secretName": self.name("tls"), "defaultMode": 0o440}
        if not self._run.tls_dir:  # The pod then starts only once the cluster has made the token.
            volume["items"] = [{"key": "token", "path": SECRET}]
        return volume


def literal(text: str) -> str:
    """Escapes a container's command, argument or variable, in which Kubernetes expands $(NAME)."""
    return text.replace("$", "$$")


def accelerators(run: RemoteRun) -> tuple[dict[str, int], Manifest]:
    """Returns the learner's devices, and what places its pod on a node that has them."""
    kind = run.accelerator_type
    if kind and not re.fullmatch(_GKE_LABEL, kind):
        raise SettingsError(f"--accelerator_type must be like nvidia-l4, not {kind!r}.")
    if run.use_gpu:
        if run.has_tpu:
            raise SettingsError("Give a TPU's flags or --use_gpu, not both.")
        resource, count = "nvidia.com/gpu", run.accelerator_count or 1
        labels = {"accelerator": kind}
    elif run.tpu:
        resource, count = "google.com/tpu", _tpu_chips(run)
        labels = {"tpu-accelerator": kind, "tpu-topology": run.tpu_topology}
    elif kind or run.accelerator_count or run.tpu_topology:
        raise SettingsError("An accelerator would go unused. Give --use_gpu or --tpu=local too.")
    else:
        return {}, {}
    run.check_replicas(count)
    return {resource: count}, {
        "nodeSelector": {f"cloud.google.com/gke-{k}": v for k, v in labels.items() if v},
        "tolerations": [{"key": resource, "operator": "Exists", "effect": "NoSchedule"}],
    }


def _tpu_chips(run: RemoteRun) -> int:
    kind, topology = run.accelerator_type, run.tpu_topology
    if not (kind and kind.startswith("tpu") and topology):
        raise SettingsError(
            "--tpu=local needs the node's --accelerator_type and --tpu_topology, such as "
            "tpu-v5-lite-podslice and 2x2."
        )
    chips = tpu_chips(topology)
    axes = 3 if kind.startswith(_TPUS_WITH_THREE_AXES) else 2
    if len(topology.split("x")) != axes:
        raise SettingsError(f"The --tpu_topology of a {kind} has {axes} axes, unlike {topology}.")
    if run.accelerator_count not in (None, chips):
        raise SettingsError(f"A pod takes all {chips} chips. Leave out --accelerator_count.")
    return chips


def probed(name: str, port: int, action: Manifest) -> Manifest:
    return {
        "ports": [{"name": name, "containerPort": port}],
        "startupProbe": action | {"periodSeconds": 2, "timeoutSeconds": 5, "failureThreshold": 150},
        "readinessProbe": action | {"periodSeconds": 10, "timeoutSeconds": 5},
        "livenessProbe": action
        | {"periodSeconds": 30, "timeoutSeconds": 10, "failureThreshold": 10},
    }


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
