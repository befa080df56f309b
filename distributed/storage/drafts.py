"""Keeps new work in a folder of its own, until it is fit to replace the old work around it."""

import shutil
from collections.abc import Callable
from pathlib import Path

from distributed.storage.atomic_files import PARTIAL_SUFFIX

DRAFT = "new" + PARTIAL_SUFFIX
# Each says how far a replacement has come, so that one that was killed can be finished.
_CLEARING = ".clearing"
_MOVING = ".moving"
# These vouch for the other files.
_MOVED_LAST = ("checkpoints", "sweep.json", "finished", "pruned", "failed")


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
