"""Mixes blocks, so that neighbouring minibatches do not share them."""

from collections.abc import Sequence

import numpy as np

from distributed.envs.spec import Array


class ShuffleBuffer:
    """A shuffle buffer: each row that goes in comes out once, at a random later time.

    A row is one element of each of several arrays.
    """

    def __init__(self, first: Sequence[Array], random: np.random.Generator) -> None:
        self._held, self._random = [_opaque(each).copy() for each in first], random

    def exchange(self, fresh: Sequence[Array]) -> list[Array]:
        """Returns as many rows as it is given, which is at most as many as it holds."""
        places = self._random.choice(len(self._held[0]), len(fresh[0]), replace=False)
        drawn = []
        for held, given in zip(self._held, fresh, strict=True):
            drawn.append(held.take(places).view(given.dtype))
            held[places] = _opaque(given)
        return drawn


def joined(parts: Sequence[Array]) -> Array:
    """Concatenates arrays of one type."""
    return np.concatenate([_opaque(part) for part in parts]).view(parts[0].dtype)


def _opaque(rows: Array) -> Array:
    """NumPy moves plain bytes many times faster than it moves records, field by field."""
    return rows.view(np.dtype((np.void, rows.dtype.itemsize)))
