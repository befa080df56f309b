"""Mixes blocks, so that neighbouring minibatches do not share them."""

import numpy as np

from distributed.envs.spec import Array


class ShuffleBuffer:
    """A shuffle buffer: each transition that goes in comes out once, at a random later time."""

    def __init__(self, first: Array, random: np.random.Generator) -> None:
        self._dtype, self._random = first.dtype, random
        self._held = _opaque(first).copy()

    def exchange(self, fresh: Array) -> Array:
        """Returns as many transitions as it is given, which is at most as many as it holds."""
        places = self._random.choice(len(self._held), len(fresh), replace=False)
        drawn: Array = self._held.take(places)
        self._held[places] = _opaque(fresh)
        return drawn.view(self._dtype)


def _opaque(transitions: Array) -> Array:
    """NumPy moves plain bytes many times faster than it moves records, field by field."""
    return transitions.view(np.dtype((np.void, transitions.dtype.itemsize)))
