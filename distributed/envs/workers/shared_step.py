"""The arrays of one step, in memory that a Python worker shares with its parent."""

import math
import mmap
import os
from collections.abc import Iterator

import numpy as np

from distributed.envs.spec import Array, EnvSpec

_CACHE_LINE = 64


class SharedStep:
    """Views of a memfd, which has no name to leak and is freed with the last view.

    Both sides work out the same layout from the spec. Messages say whose turn it is.
    """

    def __init__(self, memfd: int, spec: EnvSpec, size: int) -> None:
        size *= spec.rows_per_env
        layouts = [
            ((size, *spec.action.shape), spec.action.dtype),
            ((size,), "float64"),
            *[((size,), "bool")] * 2,
            *[((size, *field.shape), field.dtype) for field in (*spec.stepped, *spec.recorded)],
        ]
        arrays = _map(memfd, layouts)
        self.actions = next(arrays)
        self.reward = next(arrays)
        self.terminated = next(arrays)
        self.truncated = next(arrays)
        self.observation = {field.name: next(arrays) for field in spec.stepped}
        self.last_observation = {field.name: next(arrays) for field in spec.recorded}


def _map(memfd: int, layouts: list[tuple[tuple[int, ...], str]]) -> Iterator[Array]:
    offsets = [0]
    for shape, dtype in layouts:
        lines = math.ceil(math.prod(shape) * np.dtype(dtype).itemsize / _CACHE_LINE)
        offsets.append(offsets[-1] + lines * _CACHE_LINE)
    os.ftruncate(memfd, offsets[-1])
    memory = mmap.mmap(memfd, offsets[-1])
    for (shape, dtype), offset in zip(layouts, offsets, strict=False):
        yield np.frombuffer(memory, dtype, math.prod(shape), offset).reshape(shape)
