"""Downloads a run, or the part of one that `--init_from` reads, from a bucket."""

import functools
import logging
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

from distributed.config.errors import SettingsError
from distributed.launchers.artifact_retries import retried_at_start
from distributed.launchers.artifact_stores import BucketPath, Store, open_store
from distributed.launchers.artifact_sync import checkpoint_of, complete_checkpoints, held_uid
from distributed.storage.atomic_files import PARTIAL_SUFFIX
from distributed.storage.atomic_folders import remove_path, whole_folder
from distributed.storage.checkpoints import is_checkpoint_folder, list_checkpoints
from distributed.storage.directory import RunDirectory
from distributed.storage.own_files import own_names

_SETTINGS = ("run.json", "config.gin")
_log = logging.getLogger(__name__)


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


def is_current(directory: RunDirectory, store: Store, held: Collection[str], place: str) -> bool:
    """Whether the directory has the store's run, at its newest checkpoint or beyond."""
    if not directory.description.exists():
        return False
    if held_uid(store, held, place) not in (None, directory.described()["uid"]):
        return False
    saved = filter(is_checkpoint_folder, list_checkpoints(directory.checkpoints))
    ours = max((str(folder.relative_to(directory.root)) for folder in saved), default="")
    return ours >= max(complete_checkpoints(held), default="")


def restore_run(
    directory: RunDirectory, store: Store, sizes: Mapping[str, int], place: str
) -> list[str]:
    """Replaces the directory's run with the store's complete files, and returns their names.

    The user's own files, in either place, stay where they are.
    """
    complete = {"", *complete_checkpoints(sizes, with_best=True)}
    wanted = {
        name: sizes[name]
        for name in own_names(sizes, with_wandb=True)
        if checkpoint_of(name) in complete and not name.endswith(PARTIAL_SUFFIX)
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


def download_origin(source: BucketPath, parent: Path) -> Path:
    """Downloads a run's settings and checkpoints, or one checkpoint, and returns its folder."""
    place, folder = f"--init_from={source.url}", parent.joinpath(*source)
    store = _opened(source, place)
    sizes = usable_files(retried_at_start(store.sizes, place), place)
    remove_path(parent)
    if "checkpoint.json" in sizes:
        _download(store, sizes, folder, place)
        for above in PurePosixPath(source.folder).parents[:3]:
            run = source._replace(folder="/".join(above.parts))
            _download_settings(_opened(run, place), parent.joinpath(*run), place)
    elif complete := complete_checkpoints(sizes, with_best=True):
        wanted = {n: x for n, x in sizes.items() if n in _SETTINGS or checkpoint_of(n) in complete}
        _download(store, wanted, folder, place)
    else:
        raise SettingsError(f"--init_from needs a checkpoint, and {source.url} has none.")
    return folder


def _opened(source: BucketPath, place: str) -> Store:
    return retried_at_start(lambda: open_store(source.url, "--init_from"), place)


def _download_settings(store: Store, folder: Path, place: str) -> None:
    for name in _SETTINGS:
        content = retried_at_start(functools.partial(store.read_if_there, name), place)
        if content is not None:
            (folder / name).write_bytes(content)


def _download(store: Store, sizes: Mapping[str, int], folder: Path, place: str) -> None:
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
        retried_at_start(functools.partial(_download_file, store, name, size, folder / name), place)


def _download_file(store: Store, name: str, size: int, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(store.read_parts(name, size))
