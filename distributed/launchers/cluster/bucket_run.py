"""A run whose directory is in a bucket: it trains on this machine's disk, and is copied back."""

import contextlib
import dataclasses
import functools
import logging
import os
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

from distributed.config.errors import Interrupted, SettingsError
from distributed.config.settings.options import ResultExporters, Start
from distributed.launchers import artifact_restore
from distributed.launchers.artifact_lease import LEASE_FILE, BucketLease
from distributed.launchers.artifact_retries import retried, retried_at_start
from distributed.launchers.artifact_stores import BucketPath, open_store
from distributed.launchers.artifact_sync import Copy, exporting, refuse_users_files
from distributed.storage.checkpoints import list_checkpoints
from distributed.storage.directory import RunDirectory
from distributed.storage.leases import LIVE_STATES

_log = logging.getLogger(__name__)


def bucket_path(location: str | os.PathLike[str] | None, flag: str) -> BucketPath | None:
    """Reads a gs:// URL, or a path in Vertex AI's mount of the buckets. Others give None."""
    text = os.fspath(location or "")
    if not text.startswith(("gs://", "/gcs/")):
        return None
    return BucketPath.parse(text.removeprefix("/gcs/"), flag)


def second_copy(root: BucketPath, folder: str | os.PathLike[str] | None) -> str | None:
    """Returns `--artifact_folder` for a run in `root`, which needs no second copy there."""
    if not (path := bucket_path(folder, "--artifact_folder")):
        return os.fspath(folder) if folder else None
    if path.url.startswith(f"{root.url}/"):
        raise SettingsError(f"--artifact_folder must be outside of the run directory, {root.url}.")
    return None if path == root else path.url


@contextlib.contextmanager
def run_from_bucket(
    root: BucketPath, start: Start, exporters: ResultExporters
) -> Iterator[tuple[RunDirectory, Start]]:
    """Yields the restored directory, and `start` with its `--init_from` on this disk too."""
    folder = second_copy(root, exporters.artifact_folder)
    exporters = dataclasses.replace(exporters, artifact_folder=folder)
    place, disk = f"--root_dir={root.url}", Path(tempfile.gettempdir(), "rollcast")
    directory = RunDirectory(disk.joinpath("runs", *root))
    store = retried_at_start(lambda: open_store(root.url, "--root_dir"), place)
    refuse_users_files(store, retried_at_start(store.names, place), place)
    lease = BucketLease(store, place)
    with lease.held(on_lost=functools.partial(os.kill, os.getpid(), signal.SIGTERM)):
        held = artifact_restore.usable_files(retried_at_start(store.sizes, place), place)
        held.pop(LEASE_FILE, None)
        restored = []
        if not artifact_restore.is_current(directory, store, held, place):
            restored = artifact_restore.restore_run(directory, store, held, place)
            _end_copied_lease(directory)
        copy = Copy(
            directory.root, store, root.url, held, is_forced=start.force, confirm=lease.confirm
        )
        copy.mark_sent(restored)
        if start.force:
            copy.pass_over_present_run()
        artifact_restore.finish_exports(directory)
        start = _with_local_origin(start, directory, disk / "init_from")
        _log.info("%s is copied to %s at each checkpoint.", directory.root, root.url)

        def finish(fault: BaseException | None) -> None:
            if isinstance(fault, Interrupted | KeyboardInterrupt):
                copy.refresh()
            else:  # This disk ends with the job, so an outage is worth waiting for.
                retried(copy.refresh, place)

        # In this order, the little time after a SIGTERM goes to the copy that a restart reads.
        with (
            exporting(exporters, directory, start),
            copy.following(finish, "The same job goes on from the last checkpoint there."),
        ):
            yield directory, start


def _end_copied_lease(directory: RunDirectory) -> None:
    """Its learner has no access to this disk, so there is no reason to wait for it."""
    if (lease := directory.read_lease()).get("state") in LIVE_STATES:
        directory.write_lease("interrupted", lease.get("learner", {}))


def _with_local_origin(start: Start, directory: RunDirectory, parent: Path) -> Start:
    if not (source := bucket_path(start.init_from, "--init_from")):
        return start
    if start.resume and list_checkpoints(directory.checkpoints):
        return dataclasses.replace(start, init_from=None)  # It may be gone, and is not needed.
    folder = artifact_restore.download_origin(source, parent)
    return dataclasses.replace(start, init_from=str(folder))
