"""One process of a job on Vertex AI or on Slurm: its primary replica, or one of its collectors."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Sequence

from distributed.api.callbacks import is_in_hook
from distributed.api.hooks import UserHooks
from distributed.api.training import run_directory, train_here
from distributed.binaries.common import flag_values
from distributed.binaries.common.entry_point import run_binary
from distributed.binaries.common.train_command import TrainFlags, train_on_this_host
from distributed.config.errors import SettingsError
from distributed.config.settings.options import LaunchOptions
from distributed.launchers.buckets.bucket_run import bucket_path, run_from_bucket
from distributed.launchers.buckets.stores import BucketPath
from distributed.launchers.cluster.pool import Primary, keep_collecting
from distributed.launchers.cluster.remote_run import resolve_remote_config
from distributed.launchers.cluster.slurm.node import Meeting, requeued_at_time_limit
from distributed.launchers.cluster.vertex.cluster_spec import read_cluster_spec
from distributed.launchers.cluster.vertex.secret import tls_dir_from_bucket
from distributed.launchers.local.children import as_flags
from distributed.process.installation import check_platform
from distributed.process.shutdown import enforce_shutdown_deadline

_TRAIN = TrainFlags()
_SLURM = flag_values.DEFINE_enum(
    "slurm",
    None,
    ["primary", "collector", "added_collector"],
    "This process's part in a Slurm job.",
)
_COLLECTOR_POOL = flag_values.DEFINE_bool(
    "collector_pool", False, "Vertex AI: the collectors are the replicas of the second worker pool."
)
_TLS = flag_values.DEFINE_bool(
    "tls", True, "With collectors elsewhere: mutual TLS, by a secret that is kept with the run."
)
_PRIMARY_TIMEOUT = flag_values.DEFINE_float(
    "primary_timeout", 3600, "Seconds that a collector waits for the primary replica.", 1
)


def main() -> None:
    options = _TRAIN.options()
    if _SLURM.value == "primary":
        _train_on_slurm(options)
    elif _SLURM.value:
        _collect_on_slurm(options, is_added=_SLURM.value == "added_collector")
    else:
        _run_on_vertex(options)


def _train_on_slurm(options: LaunchOptions) -> None:
    check_platform()
    directory = run_directory(_TRAIN.root.value, _TRAIN.start())
    meeting = Meeting(directory)
    users_tls_dir = options.tls_dir and os.path.abspath(options.tls_dir)

    def invite(ports: Sequence[int]) -> None:
        meeting.open(ports, options.replay_shards, users_tls_dir, tls=_TLS.value)

    with (
        requeued_at_time_limit(directory),
        contextlib.closing(meeting),
        tempfile.TemporaryDirectory() as folder,
    ):
        tls_dir = users_tls_dir or (meeting.write_secret(folder) if _TLS.value else None)
        serving = dataclasses.replace(options, open_ports=(0,) * options.servers, tls_dir=tls_dir)
        train_on_this_host(_TRAIN, serving, invite)


def _collect_on_slurm(options: LaunchOptions, *, is_added: bool) -> None:
    meeting = Meeting(run_directory(_TRAIN.root.value, _TRAIN.start()))
    place = int(os.environ.get("SLURM_PROCID", 0))
    find = meeting.primary_until_over if is_added else meeting.primary
    keep_collecting(find, options, _PRIMARY_TIMEOUT.value, place, task=None if is_added else place)


def _run_on_vertex(options: LaunchOptions) -> None:
    text = os.environ.get("CLUSTER_SPEC")
    root = bucket_path(_TRAIN.root.value, "--root_dir")
    if not _COLLECTOR_POOL.value:
        if text and read_cluster_spec(text).collector is not None:
            raise SettingsError("CLUSTER_SPEC makes this a collector. Give --collector_pool.")
        _train_on_vertex(options, root, secret_in=None)
        return
    place = read_cluster_spec(text, options.servers)
    needs_secret = _TLS.value and not options.tls_dir
    if needs_secret and not root:
        raise SettingsError("A pool's TLS needs a gs:// --root_dir. Or give --tls_dir or --notls.")
    secret_in = root if needs_secret else None
    if place.collector is None:
        ports = tuple(address.port for address in place.servers)
        _train_on_vertex(dataclasses.replace(options, open_ports=ports), root, secret_in)
        return
    gin = "\n".join(resolve_remote_config(_TRAIN.sources()).statements)
    patience_s = _PRIMARY_TIMEOUT.value
    with contextlib.ExitStack() as stack:
        tls_dir = options.tls_dir
        if secret_in:
            tls_dir = stack.enter_context(tls_dir_from_bucket(secret_in, patience_s))
        flags = as_flags(gin_bindings=gin, tls_dir=tls_dir)
        primary = Primary(place.servers, options.replay_shards, flags)
        keep_collecting(lambda: primary, options, patience_s, place.collector, task=place.collector)


def _train_on_vertex(
    options: LaunchOptions, root: BucketPath | None, secret_in: BucketPath | None
) -> None:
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


if __name__ == "__main__":
    run_binary(main)
