"""Tickets, each the learner's leave to collect one unroll. They bound the policy's lag."""

import collections
import dataclasses
import itertools
import time
from collections.abc import Callable, Container

from distributed.transport.connection import Connection
from distributed.transport.items import pack
from distributed.transport.tables import credit_table
from distributed.transport.weights import Weights

EXPIRY_S = 4.0
"""A ticket that is neither in its table nor in a heartbeat for this long is void."""


@dataclasses.dataclass
class Ticket:
    """Leave for one unroll.

    Attributes:
        number: Unique within the generation.
        weights: What was published when it was issued.
        task: The collector that must take it, and then act with exactly these weights.
        slot: Its unroll's place among all of a deterministic run.
    """

    number: int
    weights: Weights
    task: int | None
    slot: int | None
    missing_since: float | None = None


class Credit:
    """The learner's ledger of tickets that have not come back as unrolls yet."""

    def __init__(self, variables: Connection, held: Callable[[], Container[int]]) -> None:
        self.outstanding: dict[int, Ticket] = {}
        self._variables, self._held = variables, held
        self._writer = variables.writer()
        self._numbers = itertools.count()
        self._next_audit = 0.0

    def issue(self, weights: Weights, task: int | None = None, slot: int | None = None) -> None:
        ticket = Ticket(next(self._numbers), weights, task, slot)
        self.outstanding[ticket.number] = ticket
        header = {"generation": weights.generation, "version": weights.version}
        header |= {"ticket": ticket.number, "slot": slot}
        arrays = None if task is None else {"weights": weights.vector}
        self._writer.put(credit_table(task), pack(header, arrays))

    def redeem(self, number: int | None) -> None:
        if number is not None:
            self.outstanding.pop(number, None)

    def expired(self) -> list[Ticket]:
        """Removes and returns the tickets that died with a collector or a server."""
        now = time.monotonic()
        if now < self._next_audit or not self._variables.answering:
            return []
        self._next_audit = now + EXPIRY_S / 8
        held, void = self._held(), []
        # A table hands out its oldest first, so the newest tickets are the ones still there.
        later: collections.Counter[str] = collections.Counter()
        for ticket in reversed(self.outstanding.values()):
            table = credit_table(ticket.task)
            later[table] += 1
            if later[table] <= self._variables.sizes.get(table, 0) or ticket.number in held:
                ticket.missing_since = None
            elif ticket.missing_since is None:
                ticket.missing_since = now
            elif now - ticket.missing_since > EXPIRY_S:
                void.append(ticket)
        return [self.outstanding.pop(ticket.number) for ticket in reversed(void)]
