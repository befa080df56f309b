"""Unrolls as they reach the learner: each once, and only those of this generation."""

import dataclasses
import logging
import queue
from collections.abc import Callable
from typing import Any

from distributed.config.errors import SettingsError
from distributed.config.settings.config import Config
from distributed.coordination.tickets import TicketLedger
from distributed.coordination.update_queue import DeterministicQueue, FreshQueue
from distributed.experience.messages import UnrollMessage
from distributed.experience.unroll import MalformedUnroll, Unroll
from distributed.reporting.records.counters import Counters
from distributed.transport.items import Arrays, Weights, unpack
from distributed.transport.shards import Replay
from distributed.transport.tables import UNROLLS

_MOST_ISSUED_AT_ONCE = 32
_log = logging.getLogger(__name__)


class ServerInbox:
    """An `Inbox` that drains the replay server's queue, and counts the steps that it turns away.

    Args:
        replay: Has the queue.
        tickets: Pace the collectors. An unroll's ticket is redeemed as it is taken.
        generation: This learner's.
        counters: The run's.
        on_message: Sees what `take` returns, and also the messages of dropped unrolls.
    """

    def __init__(
        self,
        replay: Replay,
        tickets: TicketLedger,
        generation: str,
        counters: Counters,
        on_message: Callable[[UnrollMessage], None] = lambda message: None,
    ) -> None:
        self._tickets = tickets
        self._generation = generation
        self._counters = counters
        self._on_message = on_message
        self._last_sequence: dict[str, int] = {}
        self._warned_of: set[str] = set()
        self._unpack: Callable[[str, Arrays], Unroll | None] = lambda policy, arrays: None
        self._arrived: queue.Queue[UnrollMessage | Exception] = queue.Queue()
        replay.subscribe(UNROLLS, self._receive)

    def __len__(self) -> int:
        return self._arrived.qsize()

    def take(self, timeout_s: float) -> list[UnrollMessage]:
        arrivals = []
        try:
            arrivals.append(self._arrived.get(timeout=timeout_s))
            while True:
                arrivals.append(self._arrived.get_nowait())
        except queue.Empty:
            return [message for message in map(self._admit, arrivals) if message]

    def reject(self, message: UnrollMessage, flaw: MalformedUnroll) -> None:
        self._counters.stale += message.steps
        if message.collector not in self._warned_of:
            self._warned_of.add(message.collector)
            _log.warning(
                "An unroll of %s is dropped, because %s. Give every role the same release and "
                "the same code. Later ones from it are only counted, as stale.",
                message.collector,
                flaw,
            )

    def request(self, published: Weights, unrolls: int, ahead: int) -> None:
        self._tickets.remove_expired()
        wanted = min(unrolls, len(self._tickets.held()) + ahead)
        for _ in range(min(wanted - len(self._tickets.outstanding), _MOST_ISSUED_AT_ONCE)):
            self._tickets.issue(published._replace(vectors={}))

    def update_queue(self, config: Config, unpack: Callable[[str, Arrays], Unroll]) -> FreshQueue:
        self._unpack = unpack
        if config.run.deterministic:
            return DeterministicQueue(config, self, self._tickets, self._counters.version)
        return FreshQueue(config, self, self._tickets)

    def _receive(self, content: bytes) -> None:
        """Unpacks an unroll on the subscription's thread, so during the update before its own."""
        header: dict[str, Any] = {}
        try:
            header, arrays = unpack(content)
            message = UnrollMessage(**header, arrays=arrays)
            message.check_identity()
        except (SettingsError, TypeError) as error:
            sender = header.get("collector", "an unknown sender")
            _log.warning("An unroll that cannot be read is dropped, from %s: %s", sender, error)
            return
        try:
            message.check_report()
            is_usable = message.generation == self._generation and not message.non_finite
            unroll = self._unpack(message.policy, arrays) if is_usable else None
            self._arrived.put(dataclasses.replace(message, unroll=unroll, flaw=None))
        except MalformedUnroll as flaw:
            self._arrived.put(dataclasses.replace(message, flaw=flaw))
        except Exception as error:  # Such as a full GPU. It must end the run, not this thread.
            self._arrived.put(error)

    def _admit(self, message: UnrollMessage | Exception) -> UnrollMessage | None:
        if isinstance(message, Exception):
            raise message
        self._counters.received += message.steps
        if message.sequence <= self._last_sequence.get(message.collector, -1):
            self._counters.duplicate += message.steps
            return None
        self._last_sequence[message.collector] = message.sequence
        if message.generation != self._generation:
            self._counters.stale += message.steps
            return None
        if message.flaw:
            self.reject(message, message.flaw)
        self._on_message(message)
        is_dropped = message.flaw or message.non_finite
        if not is_dropped or message.slot is None:  # A slot's ticket must expire and be renewed.
            self._tickets.redeem(message.ticket)
        return None if is_dropped else message
