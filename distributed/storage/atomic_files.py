"""Writes and reads small files so that a reader never sees half of one."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from distributed.config.errors import SettingsError

PARTIAL_SUFFIX = ".partial"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the file's place if the block ends well."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        yield partial
        partial.replace(path)
    except BaseException:
        # Not after the rename, when that name may already be the next writer's.
        partial.unlink(missing_ok=True)
        raise


def write_atomically(path: Path, content: str | bytes, *, durable: bool = False) -> None:
    """Replaces the file at once. With `durable`, the content also survives a power cut."""
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")  # A path need not be UTF-8.
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write_json(path: Path, data: Mapping[str, Any], *, durable: bool = False) -> None:
    write_atomically(path, json.dumps(data, indent=2, allow_nan=False) + "\n", durable=durable)


def read_json(path: Path) -> dict[str, Any]:
    """Returns the JSON object in the file, or raises `SettingsError`."""
    try:
        data = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise SettingsError(f"Cannot read {path}: {error}") from error
    if not isinstance(data, dict):
        raise SettingsError(f"{path} is damaged: it holds no JSON object.")
    return data


def unwritable_part(folder: Path) -> Path | None:
    """Returns the existing path that would keep `folder` from being made or written to."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    return None if nearest.is_dir() and os.access(nearest, os.W_OK) else nearest


def read_json_if_any(path: Path) -> dict[str, Any]:
    """Returns the JSON object in the file, or an empty one if it is missing or damaged."""
    try:
        return read_json(path)
    except SettingsError:
        return {}
