"""Keeps the priorities of the saved replay on disk, in one file for each checkpoint."""

import collections
import hashlib
import threading
import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from distributed.algorithms.replay.saved_replay import read_arrays, write_arrays
from distributed.envs.spec import Array

_SUFFIX = ".priorities"
_UNKNOWN = 1.0


def digests_of(blocks: Sequence[bytes]) -> Array:
    """Names blocks by their content, since a table's keys do not outlast its server."""
    digests = (hashlib.blake2b(block, digest_size=8).digest() for block in blocks)
    return np.frombuffer(b"".join(digests), "<u8")


class SavedPriorities:
    """`name` is what `save` returned for the checkpoint that the run resumes from, if any."""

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
        """Any thread may call it."""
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
        for path in self._folder.glob(f"*{_SUFFIX}"):
            if path.name != self._in_last_checkpoint:
                path.unlink()
        with self._lock:
            digests = np.fromiter(self._by_digest, np.uint64)
            priorities = np.fromiter(self._by_digest.values(), np.float32)
        name = uuid.uuid4().hex + _SUFFIX
        write_arrays(self._folder / name, {"digests": digests, "priorities": priorities})
        self._newest = name
        return name

    def commit(self) -> None:
        """Notes that a checkpoint holds what `save` returned. Until then the last one's stays."""
        self._in_last_checkpoint = self._newest
