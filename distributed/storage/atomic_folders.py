"""Replaces the files of a folder together, so that a kill leaves all the old or all the new."""

import ctypes
import errno
import glob
import os
import re
import secrets
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from distributed.storage.atomic_files import PARTIAL_SUFFIX, write_atomically
from distributed.storage.own_files import files_in

_COMPLETE = ".complete"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
DRAFT = "new" + PARTIAL_SUFFIX
# Each says how far a replacement has come, so that one that was killed can be finished.
_CLEARING = ".clearing"
_MOVING = ".moving"
# These vouch for the other files.
_MOVED_LAST = ("checkpoints", "sweep.json", "finished", "pruned", "failed")


def replace_files(folder: Path, files: Mapping[str, bytes], ours: str, manifest: str) -> None:
    """Puts `files` in place of the files whose relative names match `ours`, and keeps the others.

    Where two folders can be exchanged, that is one step. Elsewhere, as on NFS or a bucket mount,
    the files are copied in with `manifest` last, and `whole_folder` finds a whole copy meanwhile.
    """
    draft = folder.with_name(f"{folder.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    if (unfinished := whole_folder(folder)) != folder:
        _copy_in(unfinished, folder, ours, manifest)
    for leftover in _drafts(folder):
        remove_path(leftover)
    try:
        for name, content in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(draft / name, content, durable=True)
        try:
            _exchange(draft, folder, ours)
        except OSError:
            (draft / _COMPLETE).touch()
            _copy_in(draft, folder, ours, manifest)
    finally:
        if not (draft / _COMPLETE).exists():
            shutil.rmtree(draft, ignore_errors=True)


def whole_folder(folder: Path) -> Path:
    """Returns where to read from: `folder`, unless its files are being copied in."""
    return next((draft for draft in _drafts(folder) if (draft / _COMPLETE).exists()), folder)


def _drafts(folder: Path) -> list[Path]:
    return list(folder.parent.glob(f"{glob.escape(folder.name)}.{'[0-9a-f]' * 8}{PARTIAL_SUFFIX}"))


def _exchange(draft: Path, folder: Path, ours: str) -> None:
    if folder.is_symlink():
        raise OSError(errno.EINVAL, "The link itself would be exchanged.")
    if not folder.exists():
        draft.rename(folder)
        return

    def skipped(parent: str, names: list[str]) -> list[str]:
        paths = (Path(parent, name) for name in names)
        files = (path for path in paths if path.is_symlink() or not path.is_dir())
        return [path.name for path in files if _matches(ours, str(path.relative_to(folder)))]

    # The user's own files are in both folders, wherever a kill leaves the two.
    shutil.copytree(folder, draft, True, skipped, copy_function=os.link, dirs_exist_ok=True)
    paths = (_AT_FDCWD, bytes(draft), _AT_FDCWD, bytes(folder))
    if ctypes.CDLL(None, use_errno=True).renameat2(*paths, _RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), "The folders cannot be exchanged.")


def _copy_in(draft: Path, folder: Path, ours: str, manifest: str) -> None:
    folder.mkdir(exist_ok=True)
    (folder / manifest).unlink(missing_ok=True)
    for old in list(files_in(folder)):
        if _matches(ours, old):
            (folder / old).unlink()
    names = [path.relative_to(draft) for path in draft.rglob("*") if path.is_file()]
    for name in sorted(names, key=lambda name: name == Path(manifest)):
        if _matches(ours, str(name)):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / name, (draft / name).read_bytes(), durable=True)
    (draft / _COMPLETE).unlink()


def _matches(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(pattern, name.removesuffix(PARTIAL_SUFFIX)))


def remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def promote_draft(root: Path, clear: Callable[[], None]) -> None:
    """Has `clear` remove the old work, and moves the files of the draft into its place."""
    (root / DRAFT / _CLEARING).touch()
    finish_promotion(root, clear)


def is_promoting(root: Path) -> bool:
    return any((root / DRAFT / marker).exists() for marker in (_CLEARING, _MOVING))


def finish_promotion(root: Path, clear: Callable[[], None]) -> None:
    """Does what is left of a `promote_draft`, if one has begun."""
    draft = root / DRAFT
    if (draft / _CLEARING).exists():
        clear()
        (draft / _CLEARING).rename(draft / _MOVING)
    if not (draft / _MOVING).exists():
        return
    names = {entry.name for entry in draft.iterdir()} - {_MOVING}
    last = [name for name in _MOVED_LAST if name in names]
    for name in [*sorted(names.difference(last)), *last]:
        _move(draft / name, root / name)
    (draft / _MOVING).unlink()
    shutil.rmtree(draft, ignore_errors=True)


def _move(source: Path, target: Path) -> None:
    """Merges folders, since the user's files may have stayed in them."""
    if source.is_dir() and target.is_dir():
        for entry in sorted(source.iterdir()):
            _move(entry, target / entry.name)
    else:
        shutil.move(source, target)  # A folder of the run may be a link to another disk.
