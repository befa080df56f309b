"""What travels through Reverb: a version, a JSON header and named arrays. Never a pickle."""

import json
import math
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from distributed.config.errors import SettingsError

PROTOCOL_VERSION = 3
Arrays = dict[str, npt.NDArray[Any]]
Vector = npt.NDArray[np.float32]
_MAGIC = b"RC"
_PREFIX = struct.Struct("<2sHI")


class ForeignItem(SettingsError):
    """An item is not one that this release writes. The message is a clause that says why."""


class Item(NamedTuple):
    header: dict[str, Any]
    arrays: Arrays


def pack(header: Mapping[str, Any], arrays: Mapping[str, npt.NDArray[Any]] | None = None) -> bytes:
    """Returns one item. It copies each array once, where safetensors would hold three copies."""
    contiguous = {name: np.ascontiguousarray(array) for name, array in (arrays or {}).items()}
    layout = [(name, array.dtype.str, array.shape) for name, array in contiguous.items()]
    text = json.dumps([header, layout]).encode()
    buffers = [array.reshape(-1).view(np.uint8).data for array in contiguous.values()]
    return b"".join([_PREFIX.pack(_MAGIC, PROTOCOL_VERSION, len(text)), text, *buffers])


def unpack(content: bytes) -> Item:
    """Reads what `pack` wrote. Raises `ForeignItem` for anything else."""
    try:
        magic, version, length = _PREFIX.unpack_from(content)
        if (magic, version) == (_MAGIC, PROTOCOL_VERSION):
            offset = _PREFIX.size + length
            header, layout = json.loads(content[_PREFIX.size : offset])
            arrays = {}
            for name, dtype, shape in layout:
                view = np.frombuffer(content, dtype, math.prod(shape), offset)
                arrays[name] = view.reshape(shape).copy()
                offset += view.nbytes
            return Item(dict(header), arrays)
    except (struct.error, ValueError, TypeError, OverflowError, RecursionError):
        magic = b""
    cause = f"its protocol version is {version}" if magic == _MAGIC else "Rollcast did not write it"
    raise ForeignItem(cause)


class Weights(NamedTuple):
    """One version of what the learner publishes: a flat vector for each network, by its name."""

    generation: str
    version: int
    vectors: Mapping[str, Vector]

    @classmethod
    def of(cls, item: Item) -> "Weights":
        return cls(str(item.header["generation"]), int(item.header["version"]), item.arrays)

    @classmethod
    def unpacked(cls, content: bytes) -> "Weights":
        return cls.of(unpack(content))

    def packed(self) -> bytes:
        return pack({"generation": self.generation, "version": self.version}, self.vectors)
