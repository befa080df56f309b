"""Prioritised replay: importance weights for what was sampled, and new priorities for it."""

import contextlib
import queue

import numpy as np

from distributed.algorithms.replay.blocks import BLOCKS
from distributed.envs.spec import Array
from distributed.process.threads import start_thread
from distributed.transport.connection import Connection

NO_KEY = 0
"""Of a block that is not in the table."""
_LEAST_PRIORITY = 1e-6
_DECAY_OF_LARGEST = 0.99
_MOST_UNSENT = 8


def importance_weights(relative_probability: Array, exponent: float) -> Array:
    """Takes probabilities over that of uniform sampling, and returns weights of at most 1."""
    weights = relative_probability**-exponent
    return np.asarray(weights / weights.max(), np.float32)


class PriorityUpdater:
    """Sends priorities on a thread of its own, and skips some if the server is slow.

    A block's priority is the mean error of its transitions, over the largest of late. So a new
    block, whose priority is 1, is as likely as any.
    """

    def __init__(self, replay: Connection) -> None:
        self._replay, self._largest = replay, _LEAST_PRIORITY
        self._unsent: queue.Queue[tuple[Array, Array]] = queue.Queue(_MOST_UNSENT)
        start_thread("replay-priorities", self._send_all)

    def put(self, keys: Array, errors: Array) -> None:
        """Both have one element for each transition."""
        with contextlib.suppress(queue.Full):
            self._unsent.put_nowait((keys.reshape(-1), np.abs(errors).reshape(-1)))

    def _send_all(self) -> None:
        while True:
            keys, errors = self._unsent.get()
            blocks, block_of = np.unique(keys, return_inverse=True)
            means = np.nan_to_num(np.bincount(block_of, errors) / np.bincount(block_of), posinf=0)
            self._largest = max(self._largest * _DECAY_OF_LARGEST, means.max(), _LEAST_PRIORITY)
            scaled = np.maximum(means / self._largest, _LEAST_PRIORITY)
            priorities = dict(zip(blocks.tolist(), scaled.tolist(), strict=True))
            priorities.pop(NO_KEY, None)
            self._replay.update_priorities(BLOCKS, priorities)
