"""Prioritised replay: importance weights for what was sampled, and new priorities for it."""

import queue
from collections.abc import Callable

import numpy as np

from distributed.algorithms.replay.settings import ReplaySettings
from distributed.algorithms.replay.shuffle_buffer import joined
from distributed.envs.spec import Array
from distributed.process.threads import start_thread

NO_KEY = 0
"""Of a block that is not in the table."""
ORIGIN = np.dtype([("draw", "i8"), ("key", "u8"), ("digest", "u8"), ("probability", "f8")])
"""Where a transition came from: the number of the sample, its block's key in the table and digest
in the saved replay, and its probability over that of uniform sampling."""
_LEAST_PRIORITY, _MOST_PRIORITY = 1e-6, 1e12
_DECAY_OF_LARGEST = 0.99


def importance_weights(relative_probability: Array, exponent: float) -> Array:
    """Takes probabilities over that of uniform sampling, and returns weights of at most 1."""
    weights = relative_probability**-exponent
    return np.asarray(weights / weights.max(), np.float32)


def block_priorities(errors: Array, max_share: float) -> Array:
    """`errors` has the axes [block, transition]. Reverb takes only finite priorities."""
    sizes = np.abs(errors, dtype=np.float64)
    mixed = max_share * sizes.max(1) + (1 - max_share) * sizes.mean(1)
    return np.asarray(np.clip(np.nan_to_num(mixed), _LEAST_PRIORITY, _MOST_PRIORITY))


class PriorityUpdater:
    """Gives `send` the origins of blocks and their new priorities, on a thread of its own.

    The shuffle buffer spreads a block over several calls. Its priority waits for the last, as
    the others may lack the one transition that matters.

    Where collectors give no priorities, a new block's is 1. Errors are then divided by the
    largest of late, which makes it as likely as any.
    """

    def __init__(self, settings: ReplaySettings, send: Callable[[Array, Array], None]) -> None:
        self._settings, self._send, self._largest = settings, send, _LEAST_PRIORITY
        self._unsent: queue.Queue[tuple[Array, Array]] = queue.Queue()
        start_thread("replay-priorities", self._send_all)

    def put(self, origins: Array, errors: Array) -> None:
        """Both have one element for each transition."""
        self._unsent.put((origins.reshape(-1), errors.reshape(-1)))

    def _send_all(self) -> None:
        length, waiting = self._settings.block_length, []
        while True:
            # A slow server gets fewer and larger requests.
            waiting += [self._unsent.get() for _ in range(max(1, self._unsent.qsize()))]
            origins, errors = (joined(parts) for parts in zip(*waiting, strict=True))
            order = np.argsort(origins["draw"])
            _, counts = np.unique(origins["draw"].take(order), return_counts=True)
            is_whole = np.repeat(counts == length, counts)
            whole, rest = order[is_whole].reshape(-1, length), order[~is_whole]
            waiting = [(origins.take(rest), errors.take(rest))]
            if len(whole):
                self._send(origins.take(whole[:, 0]), self._priorities(errors.take(whole)))

    def _priorities(self, errors: Array) -> Array:
        priorities = block_priorities(errors, self._settings.priority_max_share)
        if self._settings.has_first_priorities:
            return priorities
        self._largest = max(self._largest * _DECAY_OF_LARGEST, priorities.max())
        return np.asarray(np.maximum(priorities / self._largest, _LEAST_PRIORITY))
