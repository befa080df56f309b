"""The flags of `train` and `deploy` that send a run to other machines."""

from typing import Any

from absl import flags

from distributed.binaries.common import flag_values
from distributed.binaries.common.train_command import TrainFlags
from distributed.config.errors import SettingsError
from distributed.launchers.cluster.kubernetes_options import LIMITS, REQUESTS, KubernetesOptions
from distributed.launchers.cluster.remote_config import resolve_remote_config
from distributed.launchers.cluster.remote_run import SERVER_TIMEOUT_S, RemoteRun, new_run_id
from distributed.launchers.cluster.vertex import VertexOptions
from distributed.launchers.local.launch import LocalOptions

_Holders = dict[str, flags.FlagHolder[Any]]


class RemoteFlags:
    def __init__(self) -> None:
        self._flags = _texts(
            image="The container image, as the cluster pulls it.",
            service_account="The identity that the run has there.",
            accelerator_type="The learner's GPU or TPU, by the cluster's name for it.",
            tpu_topology="The shape of the learner's TPU, such as 2x2.",
        )
        self._flags["accelerator_count"] = flag_values.DEFINE_integer(
            "accelerator_count", None, "How many the learner gets.", 1
        )

    def run(self, train: TrainFlags, *, on_vertex: bool = True) -> RemoteRun:
        start, options = train.start(), train.options()
        if on_vertex:
            _refuse_on_vertex(options)
        if start.force:
            raise SettingsError(
                "--force would wipe the run whenever its learner is restarted. Give a new --run_id."
            )
        if start.resume and not (start.run_id or train.root.value):
            raise SettingsError("--resume needs the run's --run_id.")
        is_default = flag_values.FLAGS["server_timeout"].using_default_value
        artifact_folder = train.exporters().artifact_folder
        remote_config = resolve_remote_config(train.sources())
        options.check(remote_config.config)
        return RemoteRun(
            remote_config,
            run_id=new_run_id() if start.run_id is None else start.run_id,
            root_dir=train.root.value,
            init_from=start.init_from,
            artifact_folder=str(artifact_folder) if artifact_folder else None,
            tpu=options.tpu,
            use_gpu=options.use_gpu,
            server_timeout=SERVER_TIMEOUT_S if is_default else options.server_timeout,
            peer_timeout=options.peer_timeout,
            max_restarts=options.max_restarts,
            replay_shards=options.replay_shards,
            weights_relays=options.weights_relays,
            tls_dir=options.tls_dir,
            **_given(self._flags),
        )


class VertexFlags:
    def __init__(self) -> None:
        default = VertexOptions
        self._flags = _texts(
            project="Vertex AI: the project's id.",
            region=f"Vertex AI: the region; by default {default.region}.",
            bucket="Vertex AI: the run directory is <bucket>/<run_id>.",
            machine_type="Vertex AI: the learner's machine; by default one for its accelerator.",
            collector_machine_type="Vertex AI: give each collector such a machine of its own.",
        )
        doc = "Vertex AI: the job's time limit."
        self._flags["max_hours"] = flag_values.DEFINE_float(
            "max_hours", default.max_hours, doc, 0.01, 24 * 365
        )
        doc = "Vertex AI: the learner's disk, which holds the run directory; by default 100."
        self._flags["boot_disk_gb"] = flag_values.DEFINE_integer("boot_disk_gb", None, doc, 100)

    def options(self) -> VertexOptions:
        return VertexOptions(**_given(self._flags))


class KubernetesFlags:
    def __init__(self) -> None:
        self._flags = _texts(
            namespace="Kubernetes: the namespace; by default that of kubectl's context.",
            storage_class="Kubernetes: the volume's storage class.",
            storage_size="Kubernetes: its size; by default 10Gi, or what the saved replay needs.",
            secret="Kubernetes: a Secret whose keys become environment variables.",
            monitoring_namespace="Kubernetes: let this namespace's pods read the metrics.",
        )
        default, integer = KubernetesOptions, flag_values.DEFINE_integer
        doc = "Kubernetes: seconds that the learner waits while no collector has a node."
        self._flags["collector_timeout"] = flag_values.DEFINE_float(
            "collector_timeout", default.collector_timeout, doc, 1
        )
        doc = "Kubernetes: add an autoscaler, which keeps at most this many collectors."
        self._flags["max_collectors"] = integer("max_collectors", None, doc, 1, 100_000)
        doc = "Kubernetes: the autoscaler keeps at least this many; by default 1."
        self._flags["min_collectors"] = integer("min_collectors", None, doc, 1)
        doc = "Kubernetes: seconds that collectors must be idle before the autoscaler removes them."
        self._flags["autoscale_window"] = integer(
            "autoscale_window", default.autoscale_window, doc, 0, 3600
        )
        doc = "Kubernetes: which of --ROLE_cpu and --ROLE_memory are limits as well as requests."
        self._flags["limits"] = flag_values.DEFINE_enum("limits", default.limits, [*LIMITS], doc)
        self._resources = _texts(
            **{
                f"{role}_{kind}": _request_doc(f"{role}_{kind}", usual)
                for role, requests in REQUESTS.items()
                for kind, usual in requests.items()
            }
        )

    def options(self) -> KubernetesOptions:
        return KubernetesOptions(**_given(self._flags), resources=_given(self._resources))


def _refuse_on_vertex(options: LocalOptions) -> None:
    for name in ("replay_shards", "weights_relays", "tls_dir"):
        if getattr(options, name) != getattr(LocalOptions, name):
            raise SettingsError(
                f"A Vertex AI job does not take --{name}. Leave it out, or use "
                "`rollcast deploy --target=kubernetes`."
            )


def _request_doc(flag: str, usual: str) -> str:
    more = {"collector_cpu": " a worker", "replay_server_memory": " or what the buffer needs"}
    return f"Kubernetes: the request, and see --limits; by default {usual}{more.get(flag, '')}."


def _texts(**docs: str) -> _Holders:
    return {name: flag_values.DEFINE_string(name, None, d) for name, d in docs.items()}


def _given(holders: _Holders) -> dict[str, Any]:
    """An empty value, as an unset shell variable leaves, counts as not given."""
    return {name: flag.value for name, flag in holders.items() if flag.value not in (None, "")}
