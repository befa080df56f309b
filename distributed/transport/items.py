"""What travels through Reverb: a version, a JSON header and named arrays. Never a pickle."""

import json
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import safetensors.numpy

from distributed.run.errors import SettingsError

PROTOCOL_VERSION = 1
Arrays = dict[str, npt.NDArray[Any]]
_MAGIC = b"RC"
_PREFIX = struct.Struct("<2sHI")


class Item(NamedTuple):
    header: dict[str, Any]
    arrays: Arrays


def pack(header: Mapping[str, Any], arrays: Arrays | None = None) -> bytes:
    text = json.dumps(header).encode()
    contiguous = {name: np.ascontiguousarray(array) for name, array in (arrays or {}).items()}
    payload = safetensors.numpy.save(contiguous) if contiguous else b""
    return b"".join([_PREFIX.pack(_MAGIC, PROTOCOL_VERSION, len(text)), text, payload])


def unpack(content: bytes) -> Item:
    """Reads what `pack` wrote. Raises `SettingsError` for anything else."""
    try:
        magic, version, length = _PREFIX.unpack_from(content)
        if (magic, version) == (_MAGIC, PROTOCOL_VERSION):
            end = _PREFIX.size + length
            arrays = safetensors.numpy.load(content[end:]) if len(content) > end else {}
            return Item(dict(json.loads(content[_PREFIX.size : end])), arrays)
    except (struct.error, ValueError, TypeError, safetensors.SafetensorError):
        magic = b""
    if magic != _MAGIC:
        raise SettingsError("A server holds an item that Rollcast did not write.")
    raise SettingsError(
        f"The protocol version is {PROTOCOL_VERSION} here, and {version} in the run. "
        "Give every role the same release of Rollcast."
    )
