"""Reads demonstrations from an .npz file, and records played steps in one."""

import contextlib
import math
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from distributed.config import formats
from distributed.config.errors import SettingsError
from distributed.envs.batches.batch import EnvBatch, Step
from distributed.envs.spec.actions import leaves_of_actions
from distributed.envs.spec.fields import ACTION_MASK, Array, Observation
from distributed.experience.demonstrations.columns import (
    ACTION,
    EPISODE_START,
    REWARD,
    Column,
    ColumnTable,
    action_keys,
    observation_keys,
    require_room,
)
from distributed.storage.atomic_files import replacing

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, SyntaxError, tokenize.TokenError)
# For an encrypted archive, and for a compression that Python lacks.
_UNREADABLE = (RuntimeError, NotImplementedError)


def npz_tables(path: Path, scratch: Path) -> Iterator[ColumnTable]:
    """Yields its one table. `scratch` is a folder for temporary files."""
    with contextlib.ExitStack() as stack:
        with _reading(path):
            archive = stack.enter_context(zipfile.ZipFile(path))
        columns = {}
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            key = name.removesuffix(".npy")
            with _reading(f"{path}: {key!r}"):
                member = stack.enter_context(archive.open(name))
                columns[key] = _column(member, f"{path}: {key!r}", scratch)
        if version := columns.pop(formats.VERSION_KEY, None):
            is_number = version.shape == () and version.dtype.kind in "iu"
            number = version.read(1).item() if is_number else None
            formats.DEMONSTRATIONS.version_of({formats.VERSION_KEY: number}, path)
        yield ColumnTable(str(path), columns)


def write_npz(path: Path, arrays: Mapping[str, tuple[tuple[int, ...], Any, IO[bytes]]]) -> None:
    """Replaces the file at once. Each array is its shape, its type and a file of its bytes."""
    with (
        replacing(path) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        with archive.open(f"{formats.VERSION_KEY}.npy", "w") as member:
            np.save(member, formats.DEMONSTRATIONS.version)
        for key, (shape, dtype, content) in arrays.items():
            header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                shutil.copyfileobj(content, member)


def is_recording(path: Path) -> bool:
    """Whether `write_npz` wrote this file."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return f"{formats.VERSION_KEY}.npy" in archive.namelist()


@contextlib.contextmanager
def _reading(label: object) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, *_UNREADABLE) as error:
        raise SettingsError(
            f"{label} is damaged, or was not written by numpy.savez ({error})."
        ) from error


def _column(member: IO[bytes], label: str, scratch: Path) -> Column:
    is_first_version = np.lib.format.read_magic(member) == (1, 0)
    read_header = (
        np.lib.format.read_array_header_1_0
        if is_first_version
        else np.lib.format.read_array_header_2_0
    )
    shape, is_fortran, dtype = read_header(member)
    mapped: Array | None = None
    done = 0

    def read(count: int) -> Array:
        nonlocal mapped, done
        if is_fortran and mapped is None:
            require_room(math.prod(shape) * dtype.itemsize, scratch, f"The rows of {label}")
        with _reading(label):
            if not is_fortran:
                data = member.read(count * math.prod(shape[1:]) * dtype.itemsize)
                return np.frombuffer(data, dtype).reshape(count, *shape[1:])
            if mapped is None:  # A row's numbers lie all over the member, as pandas leaves them.
                with tempfile.TemporaryFile(dir=scratch) as copy:
                    shutil.copyfileobj(member, copy)
                    copy.flush()
                    mapped = np.memmap(copy, dtype, "r", shape=shape, order="F")
            done += count
            return np.ascontiguousarray(mapped[done - count : done])

    return Column(shape, dtype, read)


class Recorder(contextlib.AbstractContextManager["Recorder"]):
    """An `EnvBatch` of one environment. Steps wait in temporary files beside `path`."""

    def __init__(self, batch: EnvBatch, path: Path) -> None:
        self._batch = batch
        self._path = path
        spec = batch.spec
        self._observed = observation_keys(spec)
        self._observed |= {field.name: field for field in spec.inputs if field.name == ACTION_MASK}
        fields = self._observed | action_keys(spec.action)
        self._forms = {key: (field.shape, field.numpy_type) for key, field in fields.items()}
        self._forms |= {REWARD: ((), np.dtype(np.float64)), EPISODE_START: ((), np.dtype(bool))}
        path.parent.mkdir(parents=True, exist_ok=True)
        self._files = {key: tempfile.TemporaryFile(dir=path.parent) for key in self._forms}  # noqa: SIM115
        self._kept_ends = dict.fromkeys(self._files, 0)
        self._kept_rows = self._rows = 0
        self._row: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        for file in self._files.values():
            file.close()

    def reset(self, seeds: Sequence[int]) -> Observation:
        """Drops the steps since `keep_episode`."""
        self._drop_unfinished()
        return self._seen(self._batch.reset(seeds))

    def send(self, actions: Array) -> None:
        field = self._batch.spec.action
        leaves = leaves_of_actions(field, actions).items() if field.parts else ()
        self._row |= {f"{ACTION}/{path}": x for path, x in leaves} or {ACTION: np.array(actions)}
        self._batch.send(actions)

    def receive(self) -> Step:
        step = self._batch.receive()
        row = self._row | {REWARD: step.reward, EPISODE_START: self._rows == self._kept_rows}
        for key, (_, dtype) in self._forms.items():
            self._files[key].write(np.asarray(row[key], dtype).tobytes())
        self._rows += 1
        self._seen(step.observation)
        return step

    def keep_episode(self) -> None:
        self._kept_rows = self._rows
        self._kept_ends = {key: file.tell() for key, file in self._files.items()}

    def write(self) -> int:
        """Writes the episodes that were kept, and returns their steps."""
        self._drop_unfinished()
        for file in self._files.values():
            file.seek(0)
        arrays = {
            key: ((self._rows, *shape), dtype, self._files[key])
            for key, (shape, dtype) in self._forms.items()
        }
        write_npz(self._path, arrays)
        return self._rows

    def _seen(self, observation: Observation) -> Observation:
        self._row = {key: observation[field.name].copy() for key, field in self._observed.items()}
        return observation

    def _drop_unfinished(self) -> None:
        self._rows = self._kept_rows
        for key, file in self._files.items():
            file.truncate(file.seek(self._kept_ends[key]))
