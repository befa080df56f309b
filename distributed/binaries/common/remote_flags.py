"""The flags of `train` and `deploy` that send a run to other machines."""

import dataclasses
from typing import Any

from distributed.binaries.common import flag_values
from distributed.binaries.common.train_command import TrainFlags
from distributed.config.errors import SettingsError
from distributed.config.settings.options import LaunchOptions
from distributed.launchers.cluster.kubernetes_options import REQUESTS, KubernetesOptions
from distributed.launchers.cluster.remote_config import resolve_remote_config
from distributed.launchers.cluster.remote_run import SERVER_TIMEOUT_S, RemoteRun, new_run_id


class RemoteFlags:
    def __init__(self) -> None:
        self._flags = flag_values.SectionFlags(RemoteRun, base=LaunchOptions)

    def run(self, train: TrainFlags, *, on_vertex: bool = True) -> RemoteRun:
        start = train.start()
        options = train.options()
        if on_vertex:
            _refuse_on_vertex(options)
        if start.force:
            raise SettingsError(
                "--force would wipe the run whenever its learner is restarted. Give a new --run_id."
            )
        if start.resume and not (start.run_id or train.root.value):
            raise SettingsError("--resume needs the run's --run_id.")
        if flag_values.FLAGS["server_timeout"].using_default_value:
            options = dataclasses.replace(options, server_timeout=SERVER_TIMEOUT_S)
        remote_config = resolve_remote_config(train.sources())
        options.check(remote_config.config)
        return RemoteRun(
            remote_config=remote_config,
            run_id=new_run_id() if start.run_id is None else start.run_id,
            root_dir=train.root.value,
            init_from=start.init_from,
            artifact_folder=train.exporters().artifact_folder,
            **vars(options) | self._flags.values(),
        )


class KubernetesFlags:
    def __init__(self) -> None:
        self._flags = flag_values.SectionFlags(KubernetesOptions)
        usual = {f"{role}_{kind}": x for role in REQUESTS for kind, x in REQUESTS[role].items()}
        self._requests = {
            name: flag_values.DEFINE_string(name, None, _request_doc(name, request))
            for name, request in usual.items()
        }

    def options(self) -> Any:
        given = {name: flag.value for name, flag in self._requests.items() if flag.value}
        return self._flags.made(resources=given)


def _refuse_on_vertex(options: LaunchOptions) -> None:
    for name in ("replay_shards", "weights_relays", "tls_dir"):
        if getattr(options, name) != getattr(LaunchOptions, name):
            raise SettingsError(
                f"A Vertex AI job does not take --{name}. Leave it out, or use "
                "`rollcast deploy --target=kubernetes`."
            )


def _request_doc(flag: str, usual: str) -> str:
    more = {"collector_cpu": " a worker", "replay_server_memory": " or what the buffer needs"}
    return f"Kubernetes: the request, and see --limits; by default {usual}{more.get(flag, '')}."
