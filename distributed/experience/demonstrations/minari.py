"""Reads the folder of a Minari data set in its default format, HDF5."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

from distributed.config.errors import SettingsError
from distributed.envs.spec.fields import ACTION_MASK, PLAIN_OBSERVATION, Array
from distributed.experience.demonstrations import columns

_MAIN_FILE = "main_data.hdf5"
_JPEG_START, _JPEG_END = b"\xff\xd8\xff\xe0", b"\xff\xd9"


def minari_tables(folder: Path) -> Iterator[columns.ColumnTable]:
    """Yields a table for each episode. `folder` is the data set's, or its `data`."""
    path = _main_file(folder)
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        raise SettingsError(f"{path} is damaged, or is no HDF5 file ({error}).") from error
    with file:
        names = [name for name in file if re.fullmatch(r"episode_\d+", name)]
        for name in sorted(names, key=lambda name: int(name.removeprefix("episode_"))):
            label = f"{folder}, {name}"
            try:
                table = columns.ColumnTable(label, _columns(file[name], label))
            except (OSError, KeyError, TypeError) as error:
                raise SettingsError(f"{label} is damaged ({error}).") from error
            yield table


def _main_file(folder: Path) -> Path:
    for data in (folder / "data", folder):
        if (data / _MAIN_FILE).is_file():
            return data / _MAIN_FILE
        if (data / "metadata.json").is_file() and (data / "0").is_dir():
            raise SettingsError(
                f"{folder} is in one of Minari's Arrow formats. Save it with data_format='hdf5'."
            )
    raise SettingsError(
        f"{folder} is no Minari data set: it has no data/{_MAIN_FILE}. Give the folder of one "
        "data set, or an .npz file."
    )


def _columns(episode: h5py.Group, label: str) -> dict[str, columns.Column]:
    steps = len(episode["rewards"])
    arrays = {columns.REWARD: episode["rewards"], columns.EPISODE_START: np.arange(steps) == 0}
    arrays |= _leaves(episode["actions"], columns.ACTION)
    observed = _leaves(episode["observations"], PLAIN_OBSERVATION)
    if (mask := episode.get(f"infos/{ACTION_MASK}")) is not None:
        observed |= _leaves(mask, ACTION_MASK)
    # No action answers an episode's last observation.
    return {
        key: _column(values, f"{label}: {key!r}", key in observed and len(values) == steps + 1)
        for key, values in (arrays | observed).items()
    }


def _leaves(node: Any, key: str) -> dict[str, Any]:
    if isinstance(node, h5py.Dataset):
        return {key: node}
    leaves: dict[str, Any] = {}
    for name, child in node.items():
        leaves |= _leaves(child, f"{key}/{re.sub(r'^_index_(?=[0-9]+$)', '', name)}")
    return leaves


def _column(values: Any, label: str, drops_last: bool) -> columns.Column:
    rows = len(values) - drops_last
    done = 0
    is_jpeg = bool(rows) and _is_jpeg(values[0])

    def read(count: int) -> Array:
        nonlocal done
        done += count
        try:
            part = values[done - count : done]
            return np.stack([_decoded(each) for each in part]) if is_jpeg else np.asarray(part)
        except (OSError, ValueError) as error:
            raise SettingsError(f"{label} is damaged ({error}).") from error

    if is_jpeg:
        return columns.Column((rows, *_decoded(values[0]).shape), np.dtype(np.uint8), read)
    return columns.Column((rows, *values.shape[1:]), values.dtype, read)


def _is_jpeg(row: Any) -> bool:
    """Whether Minari stores images so depends on its version, its settings and their size."""
    if not (isinstance(row, np.ndarray) and row.ndim == 1 and row.dtype == np.uint8):
        return False
    content = row.tobytes()
    return content.startswith(_JPEG_START) and content.endswith(_JPEG_END)


def _decoded(row: Array) -> Array:
    return np.asarray(Image.open(io.BytesIO(row.tobytes()), formats=["JPEG"]))
