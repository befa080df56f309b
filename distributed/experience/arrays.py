"""Lays arrays out so that they are cheap to send, to join and to hand to TensorFlow."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from distributed.envs.spec.fields import Array, Field, ImageLayout

ALIGNMENT = 64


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
