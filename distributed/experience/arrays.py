"""Lays arrays out so that they are cheap to send, to join and to hand to TensorFlow."""

import math
from collections.abc import Sequence
from typing import Any

import lz4.block
import numpy as np

from distributed.envs.spec.fields import Array, Field, ImageLayout

ALIGNMENT = 64
_WORTH_COMPRESSING = 0.8


def split_planes(images: Array, layout: ImageLayout) -> tuple[Array, Array]:
    """Returns the distinct planes of a batch of images, and the planes of each image.

    Planes are matched by content, so this is exact whatever the environment does with its stack.
    """
    if layout == "hw":
        images = images[:, None]
    elif layout == "hwc":
        images = np.moveaxis(images, -1, 1)
    number_of: dict[bytes, int] = {}
    numbers = [
        number_of.setdefault(plane.tobytes(), len(number_of))
        for image in images
        for plane in np.ascontiguousarray(image)
    ]
    planes = np.frombuffer(b"".join(number_of), images.dtype).reshape(-1, *images.shape[2:])
    return planes, np.array(numbers, np.int32).reshape(images.shape[:2])


def join_planes(planes: Array, numbers: Array, layout: ImageLayout) -> Array:
    """Undoes `split_planes`."""
    if layout == "hw":
        return np.take(planes, numbers[:, 0], axis=0)
    if layout == "hwc":
        return np.stack([planes[column] for column in numbers.T], axis=-1)
    return np.take(planes, numbers, axis=0)


def compressed(planes: Sequence[Array]) -> bytes:
    """Returns the distinct planes of some fields as LZ4, or as they are if that saves little."""
    content = b"".join(each.data for each in planes)
    packed: bytes = lz4.block.compress(content, store_size=False)
    return packed if len(packed) < _WORTH_COMPRESSING * len(content) else content


def decompressed(stored: Any, fields: Sequence[Field], numbers: Sequence[Array]) -> list[Array]:
    """Undoes `compressed` and `split_planes`, given each field's numbers of planes.

    Those tell the size, and so whether it was compressed. Raises `ValueError` if it is malformed.
    """
    layouts = [field.image_layout or "hw" for field in fields]
    kinds = [
        np.dtype((field.dtype, plane_shape(field.shape, layout)))
        for field, layout in zip(fields, layouts, strict=True)
    ]
    counts = [min(int(each.max()) + 1, each.size) for each in numbers]
    size = sum(kind.itemsize * count for kind, count in zip(kinds, counts, strict=True))
    try:
        content = stored if len(stored) == size else lz4.block.decompress(stored, size)
    except lz4.block.LZ4BlockError as error:
        raise ValueError(error) from None
    images = []
    offset = 0
    for kind, count, own_numbers, layout in zip(kinds, counts, numbers, layouts, strict=True):
        planes = np.frombuffer(content, kind, count, offset)
        offset += planes.nbytes
        images.append(join_planes(planes, own_numbers, layout))
    return images


def plane_shape(shape: tuple[int, ...], layout: ImageLayout) -> tuple[int, ...]:
    return {"hw": shape, "hwc": shape[:-1]}.get(layout, shape[1:])


def planes_in(field: Field) -> int:
    """Returns an image's channels or stacked frames."""
    return field.size // math.prod(plane_shape(field.shape, field.image_layout or "hw"))


def empty_aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Returns an array that TensorFlow can use without a copy of its own."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: Array) -> Array:
    copy = empty_aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


def joined(parts: Sequence[Array]) -> Array:
    """Concatenates arrays of one record type."""
    return np.concatenate([opaque(part) for part in parts]).view(parts[0].dtype)


def opaque(rows: Array) -> Array:
    """Returns records as plain bytes, which NumPy moves many times faster than field by field."""
    return rows.view(np.dtype((np.void, rows.dtype.itemsize)))
