"""Carries the policy's weights, as one flat vector, from the learner to the other roles."""

import threading
import time
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from distributed.transport.connection import Connection
from distributed.transport.items import Arrays, Item, pack, unpack
from distributed.transport.tables import VERSION, WEIGHTS

Vector = npt.NDArray[np.float32]
_MOST_ITEMS_UNDER_WAY = 4
_REPEAT_S = 3.0


class Weights(NamedTuple):
    """One version of the policy. In self-play, a member of the pool comes with it."""

    generation: str
    version: int
    vector: Vector
    opponent: Vector | None = None

    @classmethod
    def of(cls, item: Item) -> "Weights":
        header, arrays = item
        return cls(
            header["generation"], header["version"], arrays["weights"], arrays.get("opponent")
        )

    @property
    def arrays(self) -> Arrays:
        return {"weights": self.vector} | (
            {} if self.opponent is None else {"opponent": self.opponent}
        )


class Publisher:
    """Publishes without waiting. While the server lags, only the newest weights are kept."""

    def __init__(self, variables: Connection) -> None:
        self._variables = variables
        self._writer = variables.writer()
        self._lock = threading.Lock()
        self._newest: Weights | None = None
        self._sent_at: float | None = None

    def publish(self, weights: Weights) -> None:
        with self._lock:
            self._newest = weights
            self._send(weights)

    def refill(self) -> None:
        """Sends the newest weights again if they were held back, or the server may lack them.

        It may have restarted, or been given older ones by a learner that woke from a freeze.
        """
        with self._lock:
            recent = self._sent_at is not None and time.monotonic() - self._sent_at < _REPEAT_S
            if self._newest and not (recent and self._variables.sizes.get(WEIGHTS)):
                self._send(self._newest)

    def _send(self, weights: Weights) -> None:
        self._sent_at = None
        if self._writer.flush(0.001, but=_MOST_ITEMS_UNDER_WAY):
            self._sent_at = time.monotonic()
            header = {"generation": weights.generation, "version": weights.version}
            self._writer.put(WEIGHTS, pack(header, weights.arrays))
            self._writer.put(VERSION, pack(header))


class Subscriber:
    """Fetches the newest weights, and asks cheaply first when they may not have changed."""

    def __init__(self, variables: Connection) -> None:
        self._versions, self._weights = variables.reader(VERSION), variables.reader(WEIGHTS)
        self._held: Weights | None = None
        self._changing = True

    def newest(self, generation: str, least: int, timeout_s: float) -> Weights | None:
        """Returns weights of at least this version, or None if the server has none yet."""
        held = self._held
        if held and held.generation == generation and held.version >= least and not self._changing:
            answer = self._versions.read(timeout_s)
            if not answer or unpack(answer).header["version"] == held.version:
                return held
        answer = self._weights.read(timeout_s)
        fetched = Weights.of(unpack(answer)) if answer else None
        if not fetched or fetched.generation != generation or fetched.version < least:
            time.sleep(0.002)  # The caller asks again at once.
            return None
        self._changing = held is None or fetched.version != held.version
        self._held = fetched
        return fetched
