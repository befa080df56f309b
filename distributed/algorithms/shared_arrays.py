"""NumPy arrays that TensorFlow can use without a copy of its own."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from distributed.envs.spec import Array

_ALIGNMENT = 64
_WORTH_SHARING = 1_000_000


def empty_aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned_copy(array: Array) -> Array:
    copy = empty_aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


def as_tensor(value: Any) -> tf.Tensor:
    """A large aligned array is shared, so it must not change while the tensor is in use."""
    is_large = isinstance(value, np.ndarray) and value.nbytes >= _WORTH_SHARING
    if (
        is_large
        and value.flags.carray
        and value.dtype != bool
        and not value.ctypes.data % _ALIGNMENT
    ):
        return tf.experimental.dlpack.from_dlpack(value.__dlpack__())
    return tf.convert_to_tensor(value)
