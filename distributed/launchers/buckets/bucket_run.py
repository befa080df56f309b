"""A run whose directory is in a bucket: it is leased, restored to this disk, and copied back."""

import contextlib
import dataclasses
import functools
import io
import json
import logging
import os
import shutil
import signal
import tempfile
import threading
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from distributed.config.errors import Interrupted, SettingsError, option
from distributed.config.settings.options import ResultExporters, Start
from distributed.launchers.buckets import stores, sync
from distributed.launchers.buckets.stores import StorageRefusal, Store, retried_at_start
from distributed.process.threads import start_thread
from distributed.storage.atomic_files import PARTIAL_SUFFIX
from distributed.storage.atomic_folders import remove_path, whole_folder
from distributed.storage.checkpoints import is_checkpoint_folder, list_checkpoints
from distributed.storage.directory import RunDirectory
from distributed.storage.leases import LIVE_STATES, LeaseRenewed, wait_out_lease
from distributed.storage.own_files import own_names

_SETTINGS = ("run.json", "config.gin")
LEASE_FILE = "job.json"
# A job that writes through a bucket's mount renews only its learner's lease, in one of these.
_LEARNER_FILES = ("lease.json", "summary.json")
_RENEW_S = 15.0
_EXPIRY_S = 45.0
_log = logging.getLogger(__name__)


def bucket_path(location: str | os.PathLike[str] | None, flag: str) -> stores.BucketPath | None:
    """Reads a gs:// URL, or a path in Vertex AI's mount of the buckets. Others give None."""
    text = os.fspath(location or "")
    if not text.startswith(("gs://", "/gcs/")):
        return None
    return stores.BucketPath.parse(text.removeprefix("/gcs/"), flag)


def second_copy(root: stores.BucketPath, folder: str | os.PathLike[str] | None) -> str | None:
    """Returns `--artifact_folder` for a run in `root`, which needs no second copy there."""
    if not (path := bucket_path(folder, "--artifact_folder")):
        return os.fspath(folder) if folder else None
    if path.url.startswith(f"{root.url}/"):
        raise SettingsError(f"--artifact_folder must be outside of the run directory, {root.url}.")
    return None if path == root else path.url


@contextlib.contextmanager
def run_from_bucket(
    root: stores.BucketPath, start: Start, exporters: ResultExporters
) -> Iterator[tuple[RunDirectory, Start]]:
    """Yields the restored directory, and `start` with its `--init_from` on this disk too."""
    folder = second_copy(root, exporters.artifact_folder)
    exporters = dataclasses.replace(exporters, artifact_folder=folder)
    place = f"--root_dir={root.url}"
    disk = Path(tempfile.gettempdir(), "rollcast")
    directory = RunDirectory(disk.joinpath("runs", *root))
    store = stores.retried_at_start(lambda: stores.open_store(root.url, "--root_dir"), place)
    sync.refuse_users_files(store, stores.retried_at_start(store.names, place), place)
    lease = BucketLease(store, place)
    with lease.held(on_lost=functools.partial(os.kill, os.getpid(), signal.SIGTERM)):
        held = usable_files(stores.retried_at_start(store.sizes, place), place)
        held.pop(LEASE_FILE, None)
        restored = []
        if not is_current(directory, store, held, place):
            restored = restore_run(directory, store, held, place)
            _end_copied_lease(directory)
        copy = sync.Copy(
            directory.root, store, root.url, held, is_forced=start.force, confirm=lease.confirm
        )
        copy.mark_sent(restored)
        if start.force:
            copy.pass_over_present_run()
        finish_exports(directory)
        start = _with_local_origin(start, directory, disk / "init_from")
        _log.info("%s is copied to %s at each checkpoint.", directory.root, root.url)

        def finish(fault: BaseException | None) -> None:
            if isinstance(fault, Interrupted | KeyboardInterrupt):
                copy.refresh()
            else:  # This disk ends with the job, so an outage is worth waiting for.
                stores.retried(copy.refresh, place)

        # In this order, the little time after a SIGTERM goes to the copy that a restart reads.
        with (
            sync.exporting(exporters, directory, start),
            copy.following(finish, "The same job goes on from the last checkpoint there."),
        ):
            yield directory, start


def _end_copied_lease(directory: RunDirectory) -> None:
    """Ends the lease in a restored directory, whose learner has no access to this disk."""
    if (lease := directory.read_lease()).get("state") in LIVE_STATES:
        directory.write_lease("interrupted", lease.get("learner", {}))


def _with_local_origin(start: Start, directory: RunDirectory, parent: Path) -> Start:
    if not (source := bucket_path(start.init_from, "--init_from")):
        return start
    if start.resume and list_checkpoints(directory.checkpoints):
        return dataclasses.replace(start, init_from=None)  # It may be gone, and is not needed.
    folder = download_origin(source, parent)
    return dataclasses.replace(start, init_from=str(folder))


def usable_files(sizes: Mapping[str, int], place: str) -> dict[str, int]:
    """Leaves out the objects whose names no file inside a directory can have."""
    folders = {str(folder) for name in sizes for folder in PurePosixPath(name).parents}
    usable = {}
    for name, size in sizes.items():
        if {"", ".", ".."} & set(name.split("/")) or "\0" in name or name in folders:
            _log.warning("%s holds %r, which is no file's name, and is left alone.", place, name)
        else:
            usable[name] = size
    return usable


def is_current(
    directory: RunDirectory, store: stores.Store, held: Collection[str], place: str
) -> bool:
    """Whether the directory has the store's run, at its newest checkpoint or beyond."""
    if not directory.description.exists():
        return False
    if sync.held_uid(store, held, place) not in (None, directory.described()["uid"]):
        return False
    saved = filter(is_checkpoint_folder, list_checkpoints(directory.checkpoints))
    ours = max((str(folder.relative_to(directory.root)) for folder in saved), default="")
    return ours >= max(sync.complete_checkpoints(held), default="")


def restore_run(
    directory: RunDirectory, store: stores.Store, sizes: Mapping[str, int], place: str
) -> list[str]:
    """Replaces the directory's run with the store's complete files, and returns their names.

    The user's own files, in either place, stay where they are.
    """
    complete = {"", *sync.complete_checkpoints(sizes, with_best=True)}
    wanted = {
        name: sizes[name]
        for name in own_names(sizes, with_wandb=True)
        if sync.checkpoint_of(name) in complete and not name.endswith(PARTIAL_SUFFIX)
    }
    directory.check_usable(resume=True, force=False)
    _download(store, wanted, directory.new_draft().root, place)
    directory.promote_draft()
    return list(wanted)


def finish_exports(directory: RunDirectory) -> None:
    """Completes an export that was being replaced, through a mount, when its job was killed."""
    for folder in (directory.policy, directory.best_model):
        if (draft := whole_folder(folder)) != folder:
            shutil.copytree(draft, folder, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
            remove_path(draft)


def download_origin(source: stores.BucketPath, parent: Path) -> Path:
    """Downloads a run's settings and checkpoints, or one checkpoint, and returns its folder."""
    place = f"--init_from={source.url}"
    folder = parent.joinpath(*source)
    store = _opened(source, place)
    sizes = usable_files(stores.retried_at_start(store.sizes, place), place)
    remove_path(parent)
    if "checkpoint.json" in sizes:
        _download(store, sizes, folder, place)
        for above in PurePosixPath(source.folder).parents[:3]:
            run = source._replace(folder="/".join(above.parts))
            _download_settings(_opened(run, place), parent.joinpath(*run), place)
    elif complete := sync.complete_checkpoints(sizes, with_best=True):
        wanted = {
            n: x for n, x in sizes.items() if n in _SETTINGS or sync.checkpoint_of(n) in complete
        }
        _download(store, wanted, folder, place)
    else:
        raise SettingsError(f"--init_from needs a checkpoint, and {source.url} has none.")
    return folder


def _opened(source: stores.BucketPath, place: str) -> stores.Store:
    return stores.retried_at_start(lambda: stores.open_store(source.url, "--init_from"), place)


def _download_settings(store: stores.Store, folder: Path, place: str) -> None:
    for name in _SETTINGS:
        content = stores.retried_at_start(functools.partial(store.read_if_there, name), place)
        if content is not None:
            (folder / name).write_bytes(content)


def _download(store: stores.Store, sizes: Mapping[str, int], folder: Path, place: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    needed = sum(sizes.values())
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise SettingsError(
            f"{place} holds {needed / 1e9:.1f} GB, and {folder.parent} has room for "
            f"{free / 1e9:.1f} GB. Give the job a larger --boot_disk_gb."
        )
    for name, size in sizes.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        stores.retried_at_start(
            functools.partial(_download_file, store, name, size, folder / name), place
        )


def _download_file(store: stores.Store, name: str, size: int, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(store.read_parts(name, size))


class BucketLease:
    """A job's lease on a folder in a bucket. `place` names that in messages."""

    def __init__(self, store: Store, place: str) -> None:
        self._store, self._place = store, place
        self._holder = uuid.uuid4().hex
        self._beat = 0
        self._is_lost = False

    @contextlib.contextmanager
    def held(self, on_lost: Callable[[], None]) -> Iterator[None]:
        """Renews on a thread of its own, which calls `on_lost` if another job takes over.

        Raises:
            SettingsError: Before the block: another job is live, or the store cannot be written.
        """
        self._wait_for_expiry()
        # Replacing an object needs the right to delete one, so that is tried too.
        retried_at_start(lambda: self._store.remove(LEASE_FILE), self._place)
        retried_at_start(lambda: self._write("running"), self._place)
        ended = threading.Event()
        thread = start_thread("bucket-lease", self._renew, ended, on_lost)
        try:
            yield
        finally:
            ended.set()
            thread.join()  # Each of its requests has a deadline.
            with contextlib.suppress(OSError):  # Then the next job waits for it to expire.
                self.confirm()
                self._write("ended")

    def confirm(self) -> None:
        """Raises `OSError` unless the lease is known to be this job's still."""
        if self._is_lost or self._read(LEASE_FILE).get("holder", self._holder) != self._holder:
            self._is_lost = True
            raise StorageRefusal("another job has taken over the run")

    def _wait_for_expiry(self) -> None:
        read = functools.partial(retried_at_start, self._last_lease, self._place)
        first = read()
        if first.get("state") in LIVE_STATES:
            _log.warning("Waiting up to %g s for the last job's lease on the run.", _EXPIRY_S)
        try:
            wait_out_lease(first, read, lambda lease: lease.get("state") in LIVE_STATES, _EXPIRY_S)
        except LeaseRenewed:
            raise SettingsError(
                f"Another job is training in {self._place}. Cancel it, or use another "
                f"{option('run_id')}."
            ) from None

    def _last_lease(self) -> dict[str, Any]:
        return next(filter(None, map(self._read, (LEASE_FILE, *_LEARNER_FILES))), {})

    def _renew(self, ended: threading.Event, on_lost: Callable[[], None]) -> None:
        while not ended.wait(_RENEW_S):
            with contextlib.suppress(OSError):  # The next copy reports an outage.
                self.confirm()
                self._write("running")
            if self._is_lost:
                _log.error("Another job has taken over %s, so this one stops.", self._place)
                on_lost()
                return

    def _read(self, name: str) -> dict[str, Any]:
        try:
            lease = json.loads(self._store.read_if_there(name) or b"{}")
        except ValueError:
            return {}
        return lease if isinstance(lease, dict) else {}

    def _write(self, state: str) -> None:
        self._beat += 1
        content = json.dumps({"state": state, "holder": self._holder, "beat": self._beat}).encode()
        self._store.write(LEASE_FILE, io.BytesIO(content), len(content))
