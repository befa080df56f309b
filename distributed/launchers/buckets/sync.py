"""Keeps a copy of the run directory in `--artifact_folder`, fresh at each save and at the end."""

import contextlib
import json
import logging
import os
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from distributed.config.errors import RollcastError, SettingsError, option
from distributed.config.settings.options import ResultExporters, Start
from distributed.launchers.buckets.stores import Store, open_store, retried_at_start
from distributed.process.threads import start_thread
from distributed.reporting.trackers.prometheus import serving_metrics
from distributed.storage.atomic_files import PARTIAL_SUFFIX
from distributed.storage.directory import OUTCOMES, RunDirectory
from distributed.storage.own_files import in_the_way, own_files, own_names

_POLL_S = 0.2
_BETWEEN_COPIES_S = 1.0  # Cloud Storage takes one write a second to an object.
_CHECKPOINT = "checkpoints/step-"
_BEST_CHECKPOINT = "checkpoints/best/step-"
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
        raise SettingsError(f"{option('artifact_folder')} must be outside of {option('root_dir')}.")
    place = option("artifact_folder", location)
    store = retried_at_start(lambda: open_store(location), place)
    held = retried_at_start(store.names, place)
    refuse_users_files(store, held, place)
    theirs = held_uid(store, held, place)
    ours = directory.described()["uid"] if resume and directory.description.exists() else None
    replaces = theirs not in (None, ours)
    if replaces and not force:
        raise SettingsError(
            f"{location} already holds a run. Give another {option('artifact_folder')}, or "
            f"{option('force', True)} to overwrite it."
        )
    copy = Copy(directory.root, store, location, held if theirs else (), is_forced=replaces)
    if force and not resume:
        copy.pass_over_present_run()
    return copy


def refuse_users_files(store: Store, held: Collection[str], place: str) -> None:
    """Raises `SettingsError` if a copy of a run would overwrite a file of the user's."""

    def read(name: str) -> bytes:
        return retried_at_start(lambda: store.read(name), place)

    if theirs := in_the_way(held, read):
        raise SettingsError(
            f"Cannot use {place}: a run would overwrite its {theirs[0]}, which Rollcast did not "
            "write. Give a folder of the run's own."
        )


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
    if name.startswith(_BEST_CHECKPOINT):
        return "/".join(name.split("/")[:3])
    return "/".join(name.split("/")[:2]) if name.startswith(_CHECKPOINT) else ""


def complete_checkpoints(names: Collection[str], *, with_best: bool = False) -> set[str]:
    """Returns the folders that have their marker, by default without those of the best model."""
    folders = {checkpoint_of(name) for name in names if with_best or name.startswith(_CHECKPOINT)}
    folders.discard("")
    return {folder for folder in folders if f"{folder}/{_CHECKPOINT_MARKER}" in names}


class Copy:
    """Sends those of Rollcast's files that have changed, and removes none but Rollcast's.

    `held` is what the store has from an earlier start of the run or, if `is_forced`, of another
    run, which stays until this one has saved what it has trained. `confirm` raises an `OSError`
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
        self._old_run: str | None = None
        self._has_begun = False
        held = own_names(set(held))
        markers = {*OUTCOMES, *_EXPORT_MARKERS}
        self._sent: dict[str, tuple[int, int] | None] = {
            name: None for name in held if is_forced or name in markers or checkpoint_of(name)
        }
        # A file of the replay is large, and never changes once it has its name.
        self.mark_sent([name for name in held if name.startswith(_REPLAY)])
        self._saves = self._listed_saves()

    def pass_over_present_run(self) -> None:
        """Copies nothing until another run has replaced the one that the directory holds now."""
        self._old_run = RunDirectory(self._root).uid()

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
        if not (self._has_begun or self._is_worth_copying(names)):
            return
        self._has_begun = True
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

    def _is_worth_copying(self, names: set[str]) -> bool:
        if self._old_run and RunDirectory(self._root).uid() in (self._old_run, None):
            return False
        # A checkpoint at step 0 holds only the weights that the run was given.
        is_trained = any(
            folder.strip("+0") != _CHECKPOINT for folder in complete_checkpoints(names)
        )
        return is_trained or "finished" in names or not self._is_forced

    def _follow(self, ended: threading.Event) -> None:
        while not ended.wait(_POLL_S):
            before = self._saves
            self._saves = self._listed_saves()
            if self._saves - before:
                try:
                    self.refresh()
                except OSError as error:
                    _log.warning("%s It is tried again at the next save.", self._failure(error))
                ended.wait(_BETWEEN_COPIES_S)

    def _failure(self, error: OSError) -> str:
        return f"Cannot copy the results to {self._location}: {error}."

    def _may_remove(self, name: str, newest_checkpoint: str) -> bool:
        """Whether the store can spare a file. A lost checkpoint may be the only one left."""
        if name.startswith(_BEST_CHECKPOINT):
            held = complete_checkpoints(self._sent, with_best=True)
            best = [folder for folder in held if folder.startswith(_BEST_CHECKPOINT)]
            return self._is_forced or any((self._root / folder).exists() for folder in best)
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
        # The markers are listed first, so that all the files that they vouch for are listed too.
        complete = {""}
        for start in (_CHECKPOINT, _BEST_CHECKPOINT):
            markers = self._root.glob(f"{start}*/{_CHECKPOINT_MARKER}")
            complete.update(str(marker.parent.relative_to(self._root)) for marker in markers)
        return {
            name
            for name in own_files(self._root, with_wandb=True)
            if checkpoint_of(name) in complete and not _is_unfinished(name)
        }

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


def _is_unfinished(name: str) -> bool:
    return any(part.endswith(PARTIAL_SUFFIX) for part in name.split("/"))


def _rank(name: str) -> tuple[bool, bool, bool, str]:
    """Orders files for writing: markers, which vouch for other files, come after those.

    run.json comes first, as it shows that the files beside it are Rollcast's.
    """
    is_marker = name.endswith(_CHECKPOINT_MARKER) or name in _EXPORT_MARKERS
    return name in OUTCOMES, is_marker, name != "run.json", name


@contextlib.contextmanager
def exporting(exporters: ResultExporters, directory: RunDirectory, start: Start) -> Iterator[None]:
    """Serves the metrics and copies the results while the block lasts."""
    with contextlib.ExitStack() as stack:
        if exporters.metrics_port:
            where = exporters.metrics_port, exporters.metrics_listen
            stack.enter_context(serving_metrics(lambda: directory.current().read_summary(), *where))
        if folder := exporters.artifact_folder:
            copying = copying_results(directory, folder, resume=start.resume, force=start.force)
            stack.enter_context(copying)
        yield
