"""The flags and the local body of `train`, which `deploy`, `sweep` and `replica` share."""

import dataclasses

from distributed.api.callbacks import is_in_hook
from distributed.api.hooks import UserHooks
from distributed.api.training import run_directory, train_here
from distributed.binaries.common import flag_values, shared_flags
from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources
from distributed.config.settings.options import LaunchOptions, ResultExporters, Start
from distributed.launchers.buckets.sync import exporting
from distributed.launchers.cluster import remote_run
from distributed.launchers.cluster.resources import REQUESTS
from distributed.launchers.local.launch import OnClaimed
from distributed.process.shutdown import enforce_shutdown_deadline


class TrainFlags:
    def __init__(self) -> None:
        self.sources = shared_flags.ConfigFlags(shape=True).sources
        self.root = shared_flags.RootFlag(
            "The run directory; by default results/<run_id>.",
            "The run's name; by default its directory's, or else one from the date and time.",
        )
        self.exporters = flag_values.SectionFlags(ResultExporters).made
        self._start = flag_values.SectionFlags(Start)
        self._options = flag_values.SectionFlags(LaunchOptions)
        self._tls = shared_flags.TlsFlag()

    def start(self) -> Start:
        return self._start.made(run_id=self.root.run_id.value)

    def options(self) -> LaunchOptions:
        return self._options.made(tls_dir=self._tls.value)


def train_on_this_host(
    train: TrainFlags, options: LaunchOptions, on_claimed: OnClaimed | None = None
) -> None:
    enforce_shutdown_deadline(is_stuck=is_in_hook)
    start = train.start()
    directory = run_directory(train.root.value, start)
    with exporting(train.exporters(), directory, start):
        result = train_here(
            directory, train.sources(), start, options, UserHooks(), on_claimed=on_claimed
        )
    print(f"The run in {result.root_dir} is {result.state}, with a fitness of {result.fitness:g}.")


class RemoteFlags:
    def __init__(self) -> None:
        self._flags = flag_values.SectionFlags(remote_run.RemoteRun, base=LaunchOptions)

    def run(
        self, train: TrainFlags, *, on_vertex: bool = True, sources: Sources | None = None
    ) -> remote_run.RemoteRun:
        """Returns the run that the flags describe. `sources` replace those of its settings."""
        start = train.start()
        options = train.options()
        if on_vertex and options.tls_dir:
            raise SettingsError(
                "A Vertex AI job does not take --tls_dir, and makes certificates of its own."
            )
        if start.force:
            raise SettingsError(
                "--force would wipe the run whenever its learner is restarted. Give a new --run_id."
            )
        if start.resume and not (start.run_id or train.root.value):
            raise SettingsError("--resume needs the run's --run_id.")
        if flag_values.FLAGS["server_timeout"].using_default_value:
            options = dataclasses.replace(options, server_timeout=remote_run.SERVER_TIMEOUT_S)
        remote_config = remote_run.resolve_remote_config(sources or train.sources())
        options.check(remote_config.config)
        return remote_run.RemoteRun(
            remote_config=remote_config,
            run_id=remote_run.new_run_id() if start.run_id is None else start.run_id,
            root_dir=train.root.value,
            init_from=start.init_from,
            artifact_folder=train.exporters().artifact_folder,
            **vars(options) | self._flags.values(),
        )


class RequestFlags:
    """Those such as --learner_cpu."""

    def __init__(self) -> None:
        usual = {f"{role}_{kind}": x for role in REQUESTS for kind, x in REQUESTS[role].items()}
        self._requests = {
            name: flag_values.DEFINE_string(name, None, _request_doc(name, request))
            for name, request in usual.items()
        }

    def given(self) -> dict[str, str]:
        return {name: flag.value for name, flag in self._requests.items() if flag.value}


def _request_doc(flag: str, usual: str) -> str:
    more = {"collector_cpu": " a worker", "replay_server_memory": " or what the buffer needs"}
    return f"Kubernetes and Slurm: by default {usual}{more.get(flag, '')}."
