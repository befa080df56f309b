"""Keeps the replay on disk, as segments that each hold the blocks since the last checkpoint."""

import logging
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from distributed.run.storage import formats
from distributed.run.storage.atomic_files import write_atomically
from distributed.transport.items import Arrays

_SUFFIX = ".blocks"
_log = logging.getLogger(__name__)


def blocks_as_arrays(blocks: Sequence[bytes]) -> Arrays:
    lengths = np.array([len(block) for block in blocks], np.int64)
    return {"blocks": np.frombuffer(b"".join(blocks), np.uint8), "lengths": lengths}


def blocks_from_arrays(arrays: Arrays) -> list[bytes]:
    ends = np.cumsum(arrays["lengths"])
    return [part.tobytes() for part in np.split(arrays["blocks"], ends)[:-1]]


class SavedReplay:
    """`segments` is what `save` returned for the checkpoint that the run resumes from."""

    def __init__(self, folder: Path, capacity: int, segments: Sequence[Any]) -> None:
        self._folder, self._capacity = folder, capacity
        self._segments: list[tuple[str, int]] = [(name, count) for name, count in segments]
        self._unsaved: list[bytes] = []

    def add(self, blocks: Sequence[bytes]) -> None:
        self._unsaved += blocks
        del self._unsaved[: -self._capacity]

    def save(self) -> list[tuple[str, int]]:
        """Writes the new blocks, and returns the segments that make up the replay now."""
        self._folder.mkdir(parents=True, exist_ok=True)
        # The last checkpoint's segments stay until the one being saved has taken its place.
        for path in self._folder.glob(f"*{_SUFFIX}"):
            if path.name not in dict(self._segments):
                path.unlink()
        segments = self._segments.copy()
        if self._unsaved:
            name = uuid.uuid4().hex + _SUFFIX
            write_arrays(self._folder / name, blocks_as_arrays(self._unsaved))
            segments.append((name, len(self._unsaved)))
        while sum(count for _, count in segments[1:]) >= self._capacity:
            del segments[0]
        self._segments, self._unsaved = segments, []
        return segments

    def load(self) -> list[bytes]:
        """Returns the blocks, saved or not yet, oldest first."""
        blocks = []
        for name, _ in self._segments:
            if arrays := read_arrays(self._folder / Path(name).name, "blocks", "lengths"):
                blocks += blocks_from_arrays(arrays)
        return (blocks + self._unsaved)[-self._capacity :]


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
