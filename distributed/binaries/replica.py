"""One replica of a Vertex AI job, which takes its role and addresses from CLUSTER_SPEC."""

import contextlib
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
from distributed.config.settings.options import LaunchOptions
from distributed.launchers.buckets.bucket_run import bucket_path, run_from_bucket
from distributed.launchers.buckets.stores import BucketPath
from distributed.launchers.cluster.remote_run import resolve_remote_config
from distributed.launchers.cluster.vertex.cluster_spec import Place, read_cluster_spec
from distributed.launchers.cluster.vertex.secret import tls_dir_from_bucket
from distributed.launchers.local.children import as_flags, deadline_flags
from distributed.process.shutdown import enforce_shutdown_deadline
from distributed.process.startup import check_platform

_TRAIN = TrainFlags()
_COLLECTOR_POOL = flag_values.DEFINE_bool(
    "collector_pool", False, "The collectors are the replicas of the second worker pool."
)
_TLS = flag_values.DEFINE_bool(
    "tls", True, "With a pool: mutual TLS, by a secret that is kept in the run's bucket."
)


def main() -> None:
    text = os.environ.get("CLUSTER_SPEC")
    options = _TRAIN.options()
    root = bucket_path(_TRAIN.root.value, "--root_dir")
    if not _COLLECTOR_POOL.value:
        if text and read_cluster_spec(text).collector is not None:
            raise SettingsError("CLUSTER_SPEC makes this a collector. Give --collector_pool.")
        _train(options, root, secret_in=None)
        return
    place = read_cluster_spec(text, options.servers)
    needs_secret = _TLS.value and not options.tls_dir
    if needs_secret and not root:
        raise SettingsError("A pool's TLS needs a gs:// --root_dir. Or give --tls_dir or --notls.")
    secret_in = root if needs_secret else None
    if place.collector is None:
        ports = tuple(address.port for address in place.servers)
        _train(dataclasses.replace(options, open_ports=ports), root, secret_in)
    elif secret_in:
        with tls_dir_from_bucket(secret_in, options.server_timeout) as tls_dir:
            _become_collector(place, dataclasses.replace(options, tls_dir=tls_dir))
    else:
        _become_collector(place, options)


def _train(options: LaunchOptions, root: BucketPath | None, secret_in: BucketPath | None) -> None:
    check_platform()  # A collector's image may lack what this replica needs.
    if not root:
        train_on_this_host(_TRAIN, options)
        return
    enforce_shutdown_deadline(is_stuck=is_in_hook)
    with contextlib.ExitStack() as stack:
        bucket_run = run_from_bucket(root, _TRAIN.start(), _TRAIN.exporters())
        directory, start = stack.enter_context(bucket_run)
        if secret_in:
            tls_dir = stack.enter_context(tls_dir_from_bucket(secret_in))
            options = dataclasses.replace(options, tls_dir=tls_dir)
        result = train_here(directory, _TRAIN.sources(), start, options, UserHooks())
    print(f"The run in {root.url} is {result.state}, with a fitness of {result.fitness:g}.")


def _become_collector(place: Place, options: LaunchOptions) -> None:
    shards = place.servers[: options.replay_shards]
    variables, *relays = place.servers[options.replay_shards :]
    index = place.collector or 0
    arguments = as_flags(
        gin_bindings="\n".join(resolve_remote_config(_TRAIN.sources()).statements),
        task=index,
        replay_buffer_server_address=",".join(map(str, shards)),
        variable_container_server_address=variables,
        weights_address=relays[index % len(relays)] if relays else None,
        tls_dir=options.tls_dir,
    )
    arguments += deadline_flags(options)
    os.execv(sys.executable, [sys.executable, "-m", "distributed.binaries.collector", *arguments])


if __name__ == "__main__":
    run_binary(main)
