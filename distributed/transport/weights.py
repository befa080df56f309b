"""Carries weights from the learner to the other roles."""

import logging
import threading
import time

from distributed.transport.connection import Connection
from distributed.transport.items import Weights, pack, unpack
from distributed.transport.tables import VERSION, WEIGHTS

_MOST_ITEMS_UNDER_WAY = 4
_REPEAT_S = 3.0
_SMALL_BYTES = 100_000
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.002, 0.1
_RELAY_POLL_S = 0.025
# Less, and a relay that is only loaded would send its collectors to the variable server at once.
_RELAY_PATIENCE_S = 10.0
_log = logging.getLogger(__name__)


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
            self._writer.put(WEIGHTS, pack(header, weights.vectors))
            self._writer.put(VERSION, pack(header))


class Subscriber:
    """Fetches the newest weights, and asks for their version first unless that is as costly.

    Attributes:
        is_fetching: The last call ended while weights that would do were on their way.
    """

    def __init__(self, server: Connection) -> None:
        self.is_fetching = False
        self._versions = server.reader(VERSION)
        self._weights = server.reader(WEIGHTS)
        self._held: Weights | None = None
        self._skips_asking = False
        self._pause_s = _FIRST_PAUSE_S

    def newest(self, generation: str, least: int, timeout_s: float) -> Weights | None:
        """Returns weights of at least this version, or None if the server has none yet."""

        def fits(its_generation: str, version: int) -> bool:
            return its_generation == generation and version >= least

        held = self._held if self._held and fits(*self._held[:2]) else None
        if not (self._skips_asking or self.is_fetching):
            answer = self._versions.read(timeout_s)
            header = unpack(answer).header if answer else None
            if not (header and fits(header["generation"], header["version"])):
                return held or self._pause()
            if held and held.version == header["version"]:
                return held
        answer = self._weights.read(timeout_s)
        self.is_fetching = answer is None
        fetched = Weights.of(unpack(answer)) if answer else None
        if not (fetched and fits(*fetched[:2])):
            self._skips_asking = False
            return self._pause()
        has_changed = held is None or fetched.version != held.version
        self._skips_asking = has_changed and len(answer) < _SMALL_BYTES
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


def relay_weights(variables: Connection, relay: Connection) -> None:
    """Copies each new version from the variable server to a relay, until that is closed."""
    versions = variables.reader(VERSION)
    weights = variables.reader(WEIGHTS)
    writer = relay.writer()
    relay.wait_until_answering()
    held = None
    while not relay.is_closed:
        answer = versions.read(_REPEAT_S)
        if answer and answer != held and (content := weights.read(_REPEAT_S)):
            held = pack(unpack(content).header)
            for item in ((WEIGHTS, content), (VERSION, held)):
                writer.put(*item)
                while not writer.flush(_REPEAT_S):
                    relay.check()
        time.sleep(_RELAY_POLL_S)
