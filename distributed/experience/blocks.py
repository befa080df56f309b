"""The one format of a replay item: a block of rows, each a window of observations with columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distributed.config.errors import SettingsError
from distributed.envs.spec.fields import Array, EnvSpec, Field, ImageLayout, Observation
from distributed.experience.arrays import (
    aligned_copy,
    compressed,
    decompressed,
    planes_in,
    split_planes,
)
from distributed.experience.unroll import STATE

BLOCKS = "blocks"
"""The replay's table."""
HEADING_BYTES = 8
_Column = tuple[str, Any, tuple[int, ...]]
"""A name, a NumPy type and a shape."""


class BlockFormat:
    """Packs rows into blocks, and unpacks them.

    A block is the `heading`, the states that are not zero by definition, the rows with each image
    replaced by the numbers of its planes, and then the distinct planes, which are compressed
    where that pays.

    Args:
        spec: The spaces. A row has each of `spec.recorded` as `leaf_i`.
        length: The rows in a block.
        window: The observations in a row. A transition has two.
        columns: What else a row has.
        state_size: If not 0, a row also has the policy's `state`, and the columns `first` and
            `restart` say where that is kept.

    Attributes:
        row: The rows' NumPy type.
        leaves: The observation's fields, by their key in a row.
        heading: Tells blocks of another layout apart, where that is not up to the settings.
    """

    heading = b""

    def __init__(
        self, spec: EnvSpec, length: int, window: int, columns: list[_Column], state_size: int = 0
    ) -> None:
        self.length = length
        self.leaves = {f"leaf_{index}": field for index, field in enumerate(spec.recorded)}
        self._state_size = state_size
        self._images = {key: field for key, field in self.leaves.items() if field.image_layout}
        whole = {key: (key, f.dtype, (window, *f.shape)) for key, f in self.leaves.items()}
        numbered = {key: (key, "<i4", (window, planes_in(f))) for key, f in self._images.items()}
        state = [(STATE, "<f4", (state_size,))] if state_size else []
        self.row = np.dtype([*columns, *whole.values(), *state], align=True)
        self._record = np.dtype([*columns, *(whole | numbered).values()], align=True)
        self._plain = [key for key in self._record.names or () if key not in self._images]

    def pack(self, rows: Array) -> bytes:
        """Returns `length` rows as one block."""
        parts = [self.heading]
        if self._state_size:
            states = rows[STATE][_has_state(rows)]
            parts += [len(states).to_bytes(8, "little"), states.tobytes()]
        records = np.zeros(self.length, self._record)
        for key in self._plain:
            records[key] = rows[key]
        planes = []
        for key, field in self._images.items():
            distinct, numbers = split_planes(rows[key].reshape(-1, *field.shape), _layout(field))
            records[key] = numbers.reshape(records[key].shape)
            planes.append(distinct)
        return b"".join([*parts, records.tobytes(), compressed(planes) if planes else b""])

    def unpack(self, blocks: Sequence[bytes]) -> Array:
        """Returns the rows of these blocks in turn. Raises `ValueError` if one is malformed."""
        if self.heading:
            blocks = list(map(self._without_heading, blocks))
        if self.row == self._record:
            return np.frombuffer(b"".join(blocks), self.row).reshape(len(blocks) * self.length)
        rows = np.zeros((len(blocks), self.length), self.row)
        for block, own_rows in zip(blocks, rows, strict=True):
            self._unpack_into(block, own_rows)
        return rows.reshape(-1)

    def observations(self, rows: Array, place: int | slice) -> Observation:
        """Returns a copy of each field, at this place of every row's window."""
        index = (*[slice(None)] * rows.ndim, place)
        return {field.name: aligned_copy(rows[key][index]) for key, field in self.leaves.items()}

    def _without_heading(self, block: bytes) -> bytes:
        if not block.startswith(self.heading):
            raise SettingsError(
                "The replay server holds samples for an agent with another train_sequence_length "
                "or policy_info. Restart that server, which empties it."
            )
        return block[len(self.heading) :]

    def _unpack_into(self, block: bytes, rows: Array) -> None:
        offset = 0
        if self._state_size:
            count = int.from_bytes(block[:8], "little")
            states = np.frombuffer(block, "<f4", count * self._state_size, 8)
            offset = 8 + states.nbytes
        records = np.frombuffer(block, self._record, self.length, offset)
        offset += records.nbytes
        for key in self._plain:
            rows[key] = records[key]
        if self._state_size:
            rows[STATE][_has_state(rows)] = states.reshape(count, self._state_size)
        if self._images:
            numbers = [records[key].reshape(-1, planes_in(f)) for key, f in self._images.items()]
            images = decompressed(block[offset:], list(self._images.values()), numbers)
            for key, values in zip(self._images, images, strict=True):
                rows[key] = values.reshape(rows[key].shape)


def _layout(image: Field) -> ImageLayout:
    return image.image_layout or "hw"


def _has_state(rows: Array) -> Array:
    """Finds the rows whose state the learner cannot compute from the row before."""
    is_needed = rows["restart"].copy()
    is_needed[0] = True
    return np.asarray(is_needed & ~rows["first"])
