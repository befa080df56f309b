"""One replica of a Vertex AI job, which takes its role and addresses from CLUSTER_SPEC."""

import dataclasses
import os
import sys

from distributed.api.callbacks import is_in_hook
from distributed.api.hooks import UserHooks
from distributed.api.training import train_here
from distributed.binaries.common import flag_values
from distributed.binaries.common.entry_point import run_binary
from distributed.binaries.common.train_command import TrainFlags, train_on_this_host
from distributed.config.errors import SettingsError
from distributed.config.gin.loading import load_config
from distributed.config.settings.options import LaunchOptions
from distributed.launchers.buckets.bucket_run import bucket_path, run_from_bucket
from distributed.launchers.cluster.vertex.cluster_spec import Place, read_cluster_spec
from distributed.launchers.local.children import as_flags, deadline_flags
from distributed.process.shutdown import enforce_shutdown_deadline

_TRAIN = TrainFlags()
_COLLECTOR_POOL = flag_values.DEFINE_bool(
    "collector_pool", False, "The collectors are the replicas of the second worker pool."
)


def main() -> None:
    text = os.environ.get("CLUSTER_SPEC")
    options = _TRAIN.options()
    if not _COLLECTOR_POOL.value:
        if text and read_cluster_spec(text).collector is not None:
            raise SettingsError("CLUSTER_SPEC makes this a collector. Give --collector_pool.")
        _train(options)
    elif (place := read_cluster_spec(text)).collector is None:
        ports = place.replay.port, place.variables.port
        _train(dataclasses.replace(options, open_ports=ports))
    else:
        _become_collector(place)


def _train(options: LaunchOptions) -> None:
    if not (root := bucket_path(_TRAIN.root.value, "--root_dir")):
        train_on_this_host(_TRAIN, options)
        return
    enforce_shutdown_deadline(is_stuck=is_in_hook)
    with run_from_bucket(root, _TRAIN.start(), _TRAIN.exporters()) as (directory, start):
        result = train_here(directory, _TRAIN.sources(), start, options, UserHooks())
    print(f"The run in {root.url} is {result.state}, with a fitness of {result.fitness:g}.")


def _become_collector(place: Place) -> None:
    options = _TRAIN.options()
    arguments = as_flags(
        gin_bindings=load_config(_TRAIN.sources()).to_gin(keep_credentials=True),
        task=place.collector,
        replay_buffer_server_address=place.replay,
        variable_container_server_address=place.variables,
        tls_dir=options.tls_dir,
    )
    arguments += deadline_flags(options)
    os.execv(sys.executable, [sys.executable, "-m", "distributed.binaries.collector", *arguments])


if __name__ == "__main__":
    run_binary(main)
