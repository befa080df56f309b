"""The flags of `train` and `deploy` that send a run to other machines."""

from typing import Any

from absl import flags

from distributed.binaries.common import flag_values
from distributed.binaries.common.train_command import TrainFlags
from distributed.launchers.cluster.kubernetes_options import REQUESTS, KubernetesOptions
from distributed.launchers.cluster.remote_config import resolve_remote_config
from distributed.launchers.cluster.remote_run import SERVER_TIMEOUT_S, RemoteRun, new_run_id
from distributed.launchers.cluster.vertex import VertexOptions
from distributed.run.errors import SettingsError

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

    def run(self, train: TrainFlags) -> RemoteRun:
        start, options = train.start(), train.options()
        if start.force:
            raise SettingsError(
                "--force would wipe the run whenever its learner is restarted. Give a new --run_id."
            )
        if start.resume and not (start.run_id or train.root.value):
            raise SettingsError("--resume needs the run's --run_id.")
        is_default = flag_values.FLAGS["server_timeout"].using_default_value
        artifact_folder = train.exporters().artifact_folder
        return RemoteRun(
            resolve_remote_config(train.sources()),
            run_id=new_run_id() if start.run_id is None else start.run_id,
            root_dir=train.root.value,
            init_from=start.init_from,
            artifact_folder=str(artifact_folder) if artifact_folder else None,
            tpu=options.tpu,
            use_gpu=options.use_gpu,
            server_timeout=SERVER_TIMEOUT_S if is_default else options.server_timeout,
            peer_timeout=options.peer_timeout,
            max_restarts=options.max_restarts,
            **_given(self._flags),
        )


class VertexFlags:
    def __init__(self) -> None:
        default = VertexOptions
        self._flags = _texts(
            project="Vertex AI: the project's id.",
            region=f"Vertex AI: the region; by default {default.region}.",
            bucket="Vertex AI: the run directory is <bucket>/<run_id>.",
            machine_type=f"Vertex AI: the learner's machine; by default {default.machine_type}.",
            collector_machine_type="Vertex AI: give each collector such a machine of its own.",
        )
        doc = "Vertex AI: the job's time limit."
        self._flags["max_hours"] = flag_values.DEFINE_float(
            "max_hours", default.max_hours, doc, 0.01, 24 * 365
        )

    def options(self) -> VertexOptions:
        return VertexOptions(**_given(self._flags))


class KubernetesFlags:
    def __init__(self) -> None:
        self._flags = _texts(
            namespace="Kubernetes: the namespace; by default that of kubectl's context.",
            storage_class="Kubernetes: the volume's storage class.",
            storage_size=f"Kubernetes: its size; by default {KubernetesOptions.storage_size}.",
            secret="Kubernetes: a Secret whose keys become environment variables.",
            monitoring_namespace="Kubernetes: let this namespace's pods read the metrics.",
        )
        self._resources = _texts(
            **{
                f"{role}_{kind}": f"Kubernetes: request and limit; else {usual} is requested."
                for role, requests in REQUESTS.items()
                for kind, usual in requests.items()
            }
        )

    def options(self) -> KubernetesOptions:
        return KubernetesOptions(**_given(self._flags), resources=_given(self._resources))


def _texts(**docs: str) -> _Holders:
    return {name: flag_values.DEFINE_string(name, None, d) for name, d in docs.items()}


def _given(holders: _Holders) -> dict[str, Any]:
    """An empty value, as an unset shell variable leaves, counts as not given."""
    return {name: flag.value for name, flag in holders.items() if flag.value not in (None, "")}
