"""Tickets, each of which lets a collector collect one unroll. They bound the policy's lag."""

import collections
import dataclasses
import itertools
import time
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from distributed.transport.connection import Connection
from distributed.transport.items import Weights, pack, unpack
from distributed.transport.tables import ticket_table

EXPIRY_S = 4.0
"""A ticket that is neither in its table nor in a heartbeat for this long is void."""


@dataclasses.dataclass
class Ticket:
    """Permission to collect one unroll.

    Attributes:
        number: Unique within the generation.
        weights: What was published when it was issued. Any vectors travel with it.
        collector: The index of the one that must take it, and then act with exactly these weights.
        slot: Its unroll's place among all of a deterministic run.
    """

    number: int
    weights: Weights
    collector: int | None
    slot: int | None
    missing_s: float = 0.0


class TakenTicket(NamedTuple):
    """A ticket as a collector gets it. `weights` may have no vectors."""

    number: int | None
    slot: int | None
    weights: Weights

    @classmethod
    def unpacked(cls, content: bytes) -> "TakenTicket":
        item = unpack(content)
        return cls(item.header["ticket"], item.header["slot"], Weights.of(item))


class TicketLedger:
    """The tickets that have not come back as unrolls yet. A state machine with no I/O.

    Attributes:
        held: Returns the numbers of the tickets that live collectors name in their heartbeats.
    """

    def __init__(
        self,
        send: Callable[[Ticket], None],
        queued: Callable[[], Mapping[str, int] | None],
        held: Callable[[], Collection[int]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Sends tickets with `send`. `queued` gives the tables' sizes, or None with no server."""
        self.outstanding: dict[int, Ticket] = {}
        self._send, self._queued, self.held, self._clock = send, queued, held, clock
        self._numbers = itertools.count()
        self._audited_at = clock()

    def issue(
        self, weights: Weights, collector: int | None = None, slot: int | None = None
    ) -> None:
        ticket = Ticket(next(self._numbers), weights, collector, slot)
        self.outstanding[ticket.number] = ticket
        self._send(ticket)

    def redeem(self, number: int | None) -> None:
        if number is not None:
            self.outstanding.pop(number, None)

    def remove_expired(self) -> list[Ticket]:
        """Removes and returns the tickets that were lost with a collector or a server."""
        now = self._clock()
        if now - self._audited_at < EXPIRY_S / 8 or (sizes := self._queued()) is None:
            return []
        # Two looks, far apart, may both catch a ticket on its way from one holder to the next.
        waited_s = min(now - self._audited_at, EXPIRY_S / 4)
        self._audited_at = now
        held = self.held()
        void = []
        # A table hands out its oldest first, so the newest tickets are the ones still there.
        later: collections.Counter[str] = collections.Counter()
        for ticket in reversed(self.outstanding.values()):
            table = ticket_table(ticket.collector)
            later[table] += 1
            if later[table] <= sizes.get(table, 0) or ticket.number in held:
                ticket.missing_s = 0.0
                continue
            if ticket.missing_s > EXPIRY_S:
                void.append(ticket)
            ticket.missing_s += waited_s
        return [self.outstanding.pop(ticket.number) for ticket in reversed(void)]


def ledger_on(variables: Connection, held: Callable[[], Collection[int]]) -> TicketLedger:
    """Returns a ledger whose tickets go to the variable server."""
    writer = variables.writer()

    def send(ticket: Ticket) -> None:
        weights = ticket.weights
        header = {"generation": weights.generation, "version": weights.version}
        header |= {"ticket": ticket.number, "slot": ticket.slot}
        writer.put(ticket_table(ticket.collector), pack(header, weights.vectors))

    return TicketLedger(send, lambda: variables.sizes if variables.answering else None, held)
