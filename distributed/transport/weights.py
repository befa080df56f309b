"""Carries the graph and the weights from the learner to the other roles."""

import logging
import math
import threading
import time

from distributed.transport.connection import Connection
from distributed.transport.items import Weights
from distributed.transport.tables import GRAPH, VERSION, WEIGHTS

_MOST_ITEMS_UNDER_WAY = 4
_REPEAT_S = 3.0
_SMALL_BYTES = 100_000
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.002, 0.1
# Less, and a relay that is only loaded would send its collectors to the variable server at once.
_RELAY_PATIENCE_S = 10.0
_log = logging.getLogger(__name__)


class Publisher:
    """Publishes without waiting. While the server lags, only the newest weights are kept.

    `graph` is the item that has the policy's network, if that converts to ONNX.
    """

    def __init__(self, variables: Connection, graph: bytes | None = None) -> None:
        self._variables = variables
        self._writer = variables.writer()
        self._lock = threading.Lock()
        self._graph = graph
        self._graph_sent_at = -math.inf
        self._newest: Weights | None = None
        self._sent_at = -math.inf
        self.refill()

    def publish(self, weights: Weights) -> None:
        with self._lock:
            self._newest = weights
            self._send(weights)

    def refill(self) -> None:
        """Sends the graph and the newest weights again, if the server may lack them.

        It may have restarted, or been given older ones by a learner that woke from a freeze.
        """
        with self._lock:
            has_room = self._writer.flush(0, but=_MOST_ITEMS_UNDER_WAY)
            if self._graph and has_room and self._is_due(GRAPH, self._graph_sent_at):
                self._graph_sent_at = time.monotonic()
                self._writer.put(GRAPH, self._graph)
            if self._newest and self._is_due(WEIGHTS, self._sent_at):
                self._send(self._newest)

    def _is_due(self, table: str, sent_at: float) -> bool:
        return time.monotonic() - sent_at > _REPEAT_S or not self._variables.sizes.get(table)

    def _send(self, weights: Weights) -> None:
        self._sent_at = -math.inf
        if self._writer.flush(0.001, but=_MOST_ITEMS_UNDER_WAY):
            self._sent_at = time.monotonic()
            self._writer.put(WEIGHTS, weights.packed())
            self._writer.put(VERSION, weights._replace(vectors={}).packed())


class Subscriber:
    """Fetches the newest weights, and asks for their version first unless that is as costly.

    Attributes:
        is_fetching: The last call ended while weights that would do were on their way.
    """

    def __init__(self, server: Connection) -> None:
        self.is_fetching = False
        self._versions = server.reader(VERSION, Weights.unpacked)
        self._weights = server.reader(WEIGHTS, Weights.unpacked)
        self._held: Weights | None = None
        self._skips_asking = False
        self._pause_s = _FIRST_PAUSE_S

    def newest(self, generation: str, least: int, timeout_s: float) -> Weights | None:
        """Returns weights of at least this version, or None if the server has none yet."""

        def fits(weights: Weights) -> bool:
            return weights.generation == generation and weights.version >= least

        held = self._held if self._held and fits(self._held) else None
        if not (self._skips_asking or self.is_fetching):
            offered = self._versions.read(timeout_s)
            if not (offered and fits(offered)):
                return held or self._pause()
            if held and held.version == offered.version:
                return held
        fetched = self._weights.read(timeout_s)
        self.is_fetching = fetched is None
        if not (fetched and fits(fetched)):
            self._skips_asking = False
            return self._pause()
        has_changed = held is None or fetched.version != held.version
        size = sum(vector.nbytes for vector in fetched.vectors.values())
        self._skips_asking = has_changed and size < _SMALL_BYTES
        self._held = fetched
        self._pause_s = _FIRST_PAUSE_S
        return fetched

    def _pause(self) -> Weights | None:
        """Waits a little before the next request, as hundreds may want the same version."""
        time.sleep(self._pause_s)
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
        return None


class RelaySubscriber:
    """Fetches from a relay, and from the variable server while the relay is lost or behind."""

    def __init__(self, relay: Connection, variables: Connection) -> None:
        self._relay = relay
        self._relayed = Subscriber(relay)
        self._direct = Subscriber(variables)
        self._behind_since: float | None = None
        self._is_direct = False

    def newest(self, generation: str, least: int, timeout_s: float) -> Weights | None:
        relay = self._relay
        relay.check_tables()
        if relay.silent_s <= _RELAY_PATIENCE_S:
            weights = self._relayed.newest(generation, least, timeout_s)
            # A busy relay is waited for: its collectors would only load the variable server.
            if weights or (self._relayed.is_fetching and relay.sizes.get(WEIGHTS)):
                self._behind_since = None
                self._note_source(is_direct=False)
                return weights
            self._behind_since = self._behind_since or time.monotonic()
            if time.monotonic() - self._behind_since <= _RELAY_PATIENCE_S:
                return None
        self._note_source(is_direct=True)
        return self._direct.newest(generation, least, timeout_s)

    def _note_source(self, *, is_direct: bool) -> None:
        if is_direct != self._is_direct:
            self._is_direct = is_direct
            source = "the variable server" if is_direct else f"the relay at {self._relay.address}"
            _log.warning("The weights now come from %s.", source)
