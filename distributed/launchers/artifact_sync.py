"""Keeps a copy of the run directory in `--artifact_folder`, fresh at each save and at the end."""

import contextlib
import json
import logging
import os
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from distributed.launchers.artifact_retries import retried_at_start
from distributed.launchers.artifact_stores import Store, open_store
from distributed.process.threads import start_thread
from distributed.run.errors import RollcastError, SettingsError
from distributed.run.storage.atomic_files import PARTIAL_SUFFIX
from distributed.run.storage.directory import OUTCOMES, RunDirectory

_POLL_S = 0.2
_BETWEEN_COPIES_S = 1.0  # Cloud Storage takes one write a second to an object.
_CHECKPOINT = "checkpoints/step-"
_REPLAY = "checkpoints/replay/"
_CHECKPOINT_MARKER = "checkpoint.json"
_EXPORT_MARKERS = {"policy/policy.json", "best_model/policy.json"}
_log = logging.getLogger(__name__)


@contextlib.contextmanager
def copying_results(
    directory: RunDirectory, location: str, *, resume: bool, force: bool
) -> Iterator[None]:
    """Copies on a thread of its own, so that training never waits, and once more at the end.

    Raises:
        SettingsError: Before the block: the place refuses, or holds another run.
        DeadlineError: Before the block: the place cannot be reached.
        RollcastError: After a block that went well: the last copy failed.
    """
    copy = _checked_copy(directory, location, resume=resume, force=force)

    def finish(fault: BaseException | None) -> None:
        if not isinstance(fault, SettingsError):
            copy.refresh()

    with copy.following(finish, f"The results are complete in {directory.root}."):
        yield


def _checked_copy(directory: RunDirectory, location: str, *, resume: bool, force: bool) -> "Copy":
    if Path(location).expanduser().resolve().is_relative_to(directory.root.resolve()):
        raise SettingsError("--artifact_folder must be outside of --root_dir.")
    place = f"--artifact_folder={location}"
    store = retried_at_start(lambda: open_store(location), place)
    held = retried_at_start(store.names, place)
    theirs = held_uid(store, held, place)
    ours = directory.described()["uid"] if resume and directory.description.exists() else None
    if theirs not in (None, ours) and not force:
        raise SettingsError(
            f"{location} already holds a run. Give another --artifact_folder, or --force to "
            "overwrite it."
        )
    return Copy(directory.root, store, location, held if theirs else (), is_forced=force)


def held_uid(store: Store, held: Collection[str], place: str) -> str | None:
    """Returns the identity of the run that the store holds, if it holds one."""
    if "run.json" not in held:
        return None
    content = retried_at_start(lambda: store.read("run.json"), place)
    try:
        return str(json.loads(content)["uid"])
    except (ValueError, KeyError, TypeError) as error:
        raise SettingsError(f"Cannot use {place}: its run.json is damaged: {error!r}") from error


def checkpoint_of(name: str) -> str:
    """Returns the checkpoint folder that a file is in, or "" if it is in none."""
    return "/".join(name.split("/")[:2]) if name.startswith(_CHECKPOINT) else ""


def complete_checkpoints(names: Collection[str]) -> set[str]:
    folders = set(filter(None, map(checkpoint_of, names)))
    return {folder for folder in folders if f"{folder}/{_CHECKPOINT_MARKER}" in names}


class Copy:
    """Sends what has changed, and removes only what a copy of a run has put there.

    `held` is what the store has from an earlier start of the run. `confirm` raises an `OSError`
    if this process may no longer write there.
    """

    def __init__(
        self,
        root: Path,
        store: Store,
        location: str,
        held: Collection[str],
        *,
        is_forced: bool,
        confirm: Callable[[], None] = lambda: None,
    ) -> None:
        self._root, self._store, self._location, self._is_forced = root, store, location, is_forced
        self._confirm = confirm
        markers = {*OUTCOMES, *_EXPORT_MARKERS}
        self._sent: dict[str, tuple[int, int] | None] = {
            name: None for name in held if name in markers or checkpoint_of(name)
        }
        # A file of the replay is large, and never changes once it has its name.
        self.mark_sent([name for name in held if name.startswith(_REPLAY)])
        self._saves = self._listed_saves()

    def mark_sent(self, names: Collection[str]) -> None:
        """Notes that the store has these files as they are now."""
        self._sent |= {name: self._stamp(name) for name in names}

    @contextlib.contextmanager
    def following(
        self, finish: Callable[[BaseException | None], None], consequence: str
    ) -> Iterator[None]:
        """Refreshes after each save. `finish` gets the block's error, and makes the last copy."""
        ended = threading.Event()
        thread = start_thread("artifact-sync", self._follow, ended)
        fault: BaseException | None = None
        try:
            yield
        except BaseException as error:
            fault = error
            raise
        finally:
            ended.set()
            thread.join()  # Each of its requests has a deadline.
            try:
                finish(fault)
            except OSError as error:
                if not fault:
                    raise RollcastError(f"{self._failure(error)} {consequence}") from error
                _log.warning("%s", self._failure(error))

    def refresh(self) -> None:
        """Raises `OSError` if it fails, and may then be repeated."""
        self._confirm()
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
        # The learner may have pruned a listed checkpoint before it was sent.
        newest = max(complete_checkpoints({n for n in names if self._sent.get(n)}), default="")
        self._remove([name for name in gone if self._may_remove(name, newest)])

    def _follow(self, ended: threading.Event) -> None:
        while not ended.wait(_POLL_S):
            before, self._saves = self._saves, self._listed_saves()
            if self._saves - before:
                try:
                    self.refresh()
                except OSError as error:
                    _log.warning("%s It is tried again at the next save.", self._failure(error))
                ended.wait(_BETWEEN_COPIES_S)

    def _failure(self, error: OSError) -> str:
        return f"Cannot copy the results to {self._location}: {error}."

    def _may_remove(self, name: str, newest_checkpoint: str) -> bool:
        """A checkpoint that the directory has lost, and not pruned, may be the only one left."""
        if folder := checkpoint_of(name):
            return self._is_forced or folder <= newest_checkpoint
        if name.startswith(_REPLAY):
            newest_held = max(complete_checkpoints(self._sent), default="")
            return self._is_forced or newest_held <= newest_checkpoint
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
