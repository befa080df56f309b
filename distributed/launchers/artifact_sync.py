"""Keeps a copy of the run directory in `--artifact_folder`, fresh at each save and at the end."""

import contextlib
import json
import logging
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from distributed.launchers.artifact_stores import Store, open_store
from distributed.process.threads import start_thread
from distributed.run.errors import RollcastError, SettingsError
from distributed.run.storage.atomic_files import PARTIAL_SUFFIX
from distributed.run.storage.directory import OUTCOMES, RunDirectory

_POLL_S = 0.2
_CHECKPOINT = "checkpoints/step-"
_CHECKPOINT_MARKER = "checkpoint.json"
_EXPORT_MARKERS = {"policy/policy.json", "best_model/policy.json"}
_log = logging.getLogger(__name__)


@contextlib.contextmanager
def copying_results(
    directory: RunDirectory, location: str, *, resume: bool, force: bool
) -> Iterator[None]:
    """Copies on a thread of its own, so that training never waits, and once more at the end.

    Raises:
        SettingsError: Before the block: the place cannot be used, or holds another run.
        RollcastError: After a block that went well: the last copy failed.
    """
    copy = _checked_copy(directory, location, resume=resume, force=force)
    ended = threading.Event()
    thread = start_thread("artifact-sync", copy.follow, ended)
    fault: BaseException | None = None
    try:
        yield
    except BaseException as error:
        fault = error
        raise
    finally:
        ended.set()
        thread.join()  # Each of its requests has a deadline.
        was_refused = isinstance(fault, SettingsError)
        if not was_refused and (failure := copy.refresh()):
            if not fault:
                raise RollcastError(f"{failure} The results are complete in {directory.root}.")
            _log.warning("%s", failure)


def _checked_copy(directory: RunDirectory, location: str, *, resume: bool, force: bool) -> "_Copy":
    if Path(location).expanduser().resolve().is_relative_to(directory.root.resolve()):
        raise SettingsError("--artifact_folder must be outside of --root_dir.")
    description = directory.description.name
    try:
        store = open_store(location)
        held = store.names()
        theirs = json.loads(store.read(description))["uid"] if description in held else None
    except (OSError, ValueError, KeyError, TypeError) as error:
        if isinstance(error, SettingsError):
            raise
        raise SettingsError(f"Cannot use --artifact_folder={location}: {error}") from error
    ours = directory.described()["uid"] if resume and directory.description.exists() else None
    if theirs not in (None, ours) and not force:
        raise SettingsError(
            f"{location} already holds a run. Give another --artifact_folder, or --force to "
            "overwrite it."
        )
    markers = {*OUTCOMES, *_EXPORT_MARKERS}
    outdated = {name for name in held if name in markers or name.startswith(_CHECKPOINT)}
    return _Copy(directory.root, store, location, outdated if theirs else set(), force)


class _Copy:
    """Sends what has changed, and removes only what a copy of a run has put there."""

    def __init__(
        self, root: Path, store: Store, location: str, held: set[str], is_forced: bool
    ) -> None:
        self._root, self._store, self._location, self._is_forced = root, store, location, is_forced
        self._sent: dict[str, tuple[int, int] | None] = dict.fromkeys(held)
        self._saves = self._listed_saves()

    def follow(self, ended: threading.Event) -> None:
        while not ended.wait(_POLL_S):
            before, self._saves = self._saves, self._listed_saves()
            if self._saves - before and (failure := self.refresh()):
                _log.warning("%s It is tried again at the next save.", failure)

    def refresh(self) -> str | None:
        """Returns why it failed, if it did."""
        try:
            names = self._listed_files()
            gone = sorted(self._sent.keys() - names, key=_rank, reverse=True)
            # An old outcome goes first; old checkpoints stay until a newer one is complete.
            self._remove([name for name in gone if name in OUTCOMES])
            exports = {name: self._stamp(name) for name in names & _EXPORT_MARKERS}
            self._remove([n for n, stamp in exports.items() if self._sent.get(n, stamp) != stamp])
            for name in sorted(names, key=_rank):
                # An export that was replaced meanwhile is of two policies, until the next copy.
                if name not in exports or exports[name] == self._stamp(name):
                    self._send(name)
            newest = max((name for name in names if name.startswith(_CHECKPOINT)), default="")
            self._remove([name for name in gone if self._may_remove(name, newest)])
        except OSError as error:
            return f"Cannot copy the results to {self._location}: {error}."
        return None

    def _may_remove(self, name: str, newest_checkpoint: str) -> bool:
        """A checkpoint that the directory has lost, and not pruned, may be the only one left."""
        if name.startswith(_CHECKPOINT):
            return self._is_forced or name < newest_checkpoint
        return name not in OUTCOMES

    def _stamp(self, name: str) -> tuple[int, int] | None:
        with contextlib.suppress(FileNotFoundError):
            status = (self._root / name).stat()
            return status.st_size, status.st_mtime_ns
        return None

    def _listed_saves(self) -> set[tuple[Path, int]]:
        saves = set()
        with contextlib.suppress(OSError):
            for marker in self._root.glob(f"{_CHECKPOINT}*/{_CHECKPOINT_MARKER}"):
                saves.add((marker.parent, marker.stat().st_mtime_ns))
        return saves

    def _listed_files(self) -> set[str]:
        complete = {folder for folder, _ in self._listed_saves()}
        names = set()
        for folder, folders, files in os.walk(self._root):
            folders[:] = [name for name in folders if not name.endswith(PARTIAL_SUFFIX)]
            relative = Path(folder).relative_to(self._root)
            if Path(folder) in complete or not str(relative).startswith(_CHECKPOINT):
                names |= {str(relative / f) for f in files if not f.endswith(PARTIAL_SUFFIX)}
        return names

    def _send(self, name: str) -> None:
        path = self._root / name
        # The learner may have removed it since it was listed.
        with contextlib.suppress(FileNotFoundError):
            if path.is_file():
                with path.open("rb") as file:
                    status = os.fstat(file.fileno())
                    if self._sent.get(name) != (stamp := (status.st_size, status.st_mtime_ns)):
                        self._store.write(name, file, status.st_size)
                        self._sent[name] = stamp

    def _remove(self, names: list[str]) -> None:
        for name in names:
            self._store.remove(name)
            del self._sent[name]


def _rank(name: str) -> tuple[bool, bool, str]:
    """Markers vouch for other files, so they are written after them and removed before them."""
    return name in OUTCOMES, name.endswith(_CHECKPOINT_MARKER) or name in _EXPORT_MARKERS, name
