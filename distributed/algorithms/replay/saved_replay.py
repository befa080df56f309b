"""Keeps the replay on disk, as segments that never change once written, and its priorities."""

import collections
import hashlib
import logging
import shutil
import threading
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from distributed.algorithms.replay.settings import SEGMENT_BYTES, ReplaySettings
from distributed.config import formats
from distributed.config.errors import SettingsError, option
from distributed.config.settings.config import Config
from distributed.config.settings.sizes import Task
from distributed.envs.spec.fields import Array
from distributed.experience.messages import blocks_as_arrays, blocks_from_arrays
from distributed.process.resources import usable_memory
from distributed.storage.atomic_files import write_atomically
from distributed.transport.items import Arrays

_SUFFIX = ".blocks"
_PRIORITIES_SUFFIX = ".priorities"
_UNKNOWN = 1.0
_WORTH_A_NOTE_BYTES = 100e6
_log = logging.getLogger(__name__)


def saved_files(saved: Mapping[str, Any]) -> list[str]:
    """Names the segments of a replay, from what its dataset saved in a checkpoint."""
    return [Path(name).name for name, _ in saved.get("segments", ())]


def missing_files(saved: Mapping[str, Any], folder: Path) -> list[str]:
    return [name for name in saved_files(saved) if not (folder / name).exists()]


class SavedReplay:
    """Writes blocks to disk as they add up, so that a checkpoint has little left to write.

    `segments` is what `save` returned for the checkpoint that the run resumes from.
    """

    def __init__(self, folder: Path, capacity: int, segments: Sequence[Any]) -> None:
        self._folder = folder
        self._capacity = capacity
        self._segments: list[tuple[str, int]] = [(name, count) for name, count in segments]
        self._in_last_checkpoint = set(dict(self._segments))
        self._unsaved: list[bytes] = []
        self._unsaved_bytes = 0

    def add(self, blocks: Sequence[bytes]) -> None:
        self._unsaved += blocks
        self._unsaved_bytes += sum(map(len, blocks))
        self._unsaved_bytes -= sum(map(len, self._unsaved[: -self._capacity]))
        del self._unsaved[: -self._capacity]
        if self._unsaved_bytes >= SEGMENT_BYTES:
            self._write_segment()

    def save(self) -> list[tuple[str, int]]:
        """Writes the new blocks, and returns the segments that make up the replay now."""
        self._folder.mkdir(parents=True, exist_ok=True)
        needed = self._in_last_checkpoint | set(dict(self._segments))
        for path in self._folder.glob(f"*{_SUFFIX}*"):
            if path.name not in needed:
                path.unlink()
        if self._unsaved:
            self._write_segment()
        return self._segments.copy()

    def commit(self) -> None:
        """Notes that a checkpoint holds what `save` returned. Until then the last one's stay."""
        self._in_last_checkpoint = set(dict(self._segments))

    def load(self) -> list[bytes]:
        """Returns the blocks, saved or not yet, oldest first."""
        blocks = []
        for name, _ in self._segments:
            if arrays := read_arrays(self._folder / Path(name).name, "blocks", "lengths"):
                blocks += blocks_from_arrays(arrays)
        return (blocks + self._unsaved)[-self._capacity :]

    def _write_segment(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        name = uuid.uuid4().hex + _SUFFIX
        write_arrays(self._folder / name, blocks_as_arrays(self._unsaved))
        self._segments.append((name, len(self._unsaved)))
        self._unsaved = []
        self._unsaved_bytes = 0
        while sum(count for _, count in self._segments[1:]) >= self._capacity:
            displaced, _ = self._segments.pop(0)
            if displaced not in self._in_last_checkpoint:
                (self._folder / displaced).unlink(missing_ok=True)


def write_arrays(path: Path, arrays: Arrays) -> None:
    # Not a wire item: a file must stay readable when the protocol's version changes.
    version = np.array([formats.REPLAY.version], np.int64)
    content = safetensors.numpy.save(arrays | {formats.VERSION_KEY: version})
    write_atomically(path, content, durable=True)


def read_arrays(path: Path, *names: str) -> Arrays:
    """Returns nothing, with a warning, if the file cannot be read."""
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
        formats.REPLAY.version_of({formats.VERSION_KEY: arrays[formats.VERSION_KEY].item()}, path)
        return {name: arrays[name] for name in names}
    except (OSError, KeyError, safetensors.SafetensorError):
        _log.warning("Part of the saved replay is missing or damaged: %s", path)
        return {}


def digests_of(blocks: Sequence[bytes]) -> Array:
    """Names blocks by their content, since a table's keys do not outlast its server."""
    digests = (hashlib.blake2b(block, digest_size=8).digest() for block in blocks)
    return np.frombuffer(b"".join(digests), "<u8")


class SavedPriorities:
    """Keeps a file of priorities per checkpoint. `name` is that of the one that is resumed from."""

    def __init__(self, folder: Path, capacity: int, name: str | None) -> None:
        self._folder = folder
        self._capacity = capacity
        self._in_last_checkpoint = name
        self._newest = name
        self._by_digest: collections.OrderedDict[int, float] = collections.OrderedDict()
        self._lock = threading.Lock()
        if name and (stored := read_arrays(folder / Path(name).name, "digests", "priorities")):
            self.add(stored["digests"], stored["priorities"])

    def add(self, digests: Array, priorities: Array | None) -> None:
        """Takes the newest blocks, and forgets the oldest."""
        priorities = np.full(len(digests), _UNKNOWN) if priorities is None else priorities
        with self._lock:
            for digest, priority in zip(digests.tolist(), priorities.tolist(), strict=True):
                self._by_digest[digest] = priority
                self._by_digest.move_to_end(digest)
            while len(self._by_digest) > self._capacity:
                self._by_digest.popitem(last=False)

    def update(self, digests: Array, priorities: Array) -> None:
        """Sets the priorities of blocks that it has. Any thread may call it."""
        with self._lock:
            for digest, priority in zip(digests.tolist(), priorities.tolist(), strict=True):
                if digest in self._by_digest:
                    self._by_digest[digest] = priority

    def of(self, digests: Array) -> Array:
        return np.array([self._by_digest.get(each, _UNKNOWN) for each in digests.tolist()])

    def keep_only(self, digests: Array) -> None:
        """Takes every block of the saved replay, which may have been saved without priorities."""
        priorities = self.of(digests)
        with self._lock:
            self._by_digest.clear()
        self.add(digests, priorities)

    def save(self) -> str:
        """Writes the priorities, and returns the name of their file."""
        for path in self._folder.glob(f"*{_PRIORITIES_SUFFIX}"):
            if path.name != self._in_last_checkpoint:
                path.unlink()
        with self._lock:
            digests = np.fromiter(self._by_digest, np.uint64)
            priorities = np.fromiter(self._by_digest.values(), np.float32)
        name = uuid.uuid4().hex + _PRIORITIES_SUFFIX
        write_arrays(self._folder / name, {"digests": digests, "priorities": priorities})
        self._newest = name
        return name

    def commit(self) -> None:
        """Notes that a checkpoint holds what `save` returned. Until then the last one's stays."""
        self._in_last_checkpoint = self._newest


def saved_replay_bytes(config: Config, task: Task) -> tuple[float, float]:
    """Returns `ReplaySettings.saved_bytes`, or zeros for a run without a replay."""
    settings = config.algorithm
    if not isinstance(settings, ReplaySettings) or getattr(settings, "on_policy", False):
        return 0.0, 0.0
    return settings.saved_bytes(config, task)


def with_room_for_replay(config: Config, task: Task, folder: Path, *, resumes: bool) -> Config:
    """Returns the config, with a note if its saved replay is large.

    Args:
        config: Fitted to the task.
        task: The sizes of the environment's spaces.
        folder: Where the replay is saved.
        resumes: The files that are there now are the run's own.

    Raises:
        SettingsError: The disk could not hold it, or the learner's memory on a resume.
    """
    size, on_disk = saved_replay_bytes(config, task)
    if not size:
        return config
    present = sum(path.stat().st_size for path in folder.glob("*.blocks")) if resumes else 0
    require_disk(config, on_disk - present, folder)
    if size > usable_memory():
        raise SettingsError(
            f"A resume loads the saved replay, about {size / 1e9:,.2f} GB, into the learner, which "
            f"has {usable_memory() / 1e9:,.2f} GB of memory. {_advice(config)}"
        )
    if on_disk < _WORTH_A_NOTE_BYTES:
        return config
    return config.noting(
        f"The replay is saved for {option('resume', True)}, in up to {on_disk / 1e9:,.1f} GB of "
        f"disk. {type(config.algorithm).__name__}.save_replay = False turns that off."
    )


def require_disk(config: Config, needed: float, folder: Path) -> None:
    """Refuses saved replay of `needed` more bytes, unless the disk of `folder` has room."""
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(nearest).free
    if needed > free:
        raise SettingsError(
            f"Saving the replay takes up to {needed / 1e9:,.2f} GB, and {nearest} has room for "
            f"{free / 1e9:,.2f} GB. Use a larger disk. {_advice(config)}"
        )


def _advice(config: Config) -> str:
    name = type(config.algorithm).__name__
    return (
        f"A smaller {name}.buffer_size needs less, and with {name}.save_replay = False a resume "
        "starts with an empty replay."
    )
