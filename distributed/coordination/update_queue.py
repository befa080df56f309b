"""Makes on-policy updates of unrolls, and bounds their lag by the tickets that it hands out.

Each ticket lets a collector send one unroll. A deterministic run numbers its unrolls, as slots.
"""

import collections
from typing import Any

from distributed.algorithms.datasets import Inbox
from distributed.config.settings.config import Config
from distributed.coordination.tickets import TicketLedger
from distributed.experience.messages import UnrollMessage
from distributed.experience.unroll import Layout, MalformedUnroll, array_text
from distributed.transport.items import Weights

# Waiting for a slow collector costs speed, so a little data may go stale first.
_TOLERATED_STALE_SHARE = 0.02
_WINDOW_UPDATES = 25
_SHORTEST_WINDOW = 100
# Up to this for an update, sending the weights with each ticket costs less than a request for them.
_MOST_BYTES_IN_TICKETS = 200_000


class FreshQueue:
    """An `UpdateQueue` that keeps two updates' worth of tickets out, and drops what is too old.

    With several policies, a ticket brings an unroll of whichever is due. Each policy is updated
    once it has enough of its own, and its lag counts only its own updates.
    """

    def __init__(self, config: Config, inbox: Inbox, tickets: TicketLedger) -> None:
        self._inbox = inbox
        self._tickets = tickets
        configs = config.by_policy()
        self._needed = {name: x.algorithm.unrolls_per_update(x) for name, x in configs.items()}
        self._per_update: int = max(self._needed.values())
        self._most_ahead: int = max(x.algorithm.most_unrolls_ahead(x) for x in configs.values())
        self._max_lag: int = config.algorithm.max_policy_lag
        self.most_collectors = self._most_ahead
        self.waiting: list[UnrollMessage] = []
        # The unrolls with slow steps in them come late, and dropping those would bias the sample.
        self._waits_for_all = config.collection.whole_episodes or config.steps_asynchronously
        self._awaited: set[int | None] = set()
        self._layouts: dict[str, Layout] = {}
        self._updated_at = {
            name: collections.deque[int](maxlen=self._max_lag + 1) for name in configs
        }
        unrolls = max(_SHORTEST_WINDOW, _WINDOW_UPDATES * self._per_update)
        self._was_stale: collections.deque[bool] = collections.deque(maxlen=unrolls)

    def take(self, published: Weights, timeout_s: float) -> tuple[list[Any], list[Any]]:
        """Returns the messages of one update, or none if it is not ready, and the dropped ones."""
        self._issue_tickets(published)
        self._receive(0)
        if not self._is_ready(published.version):
            self._replace_expired(published)
            self._receive(timeout_s)
        stale = self._drop_stale(published.version)
        self._was_stale.extend([True] * len(stale))
        if policy := self._full_policy():
            self._drop_misfits(policy)
        if not self._is_ready(published.version):
            return [], stale
        policy = self._full_policy()
        trained = self._waiting_of(policy)[: self._needed[policy]]
        self._remove(trained)
        self._was_stale.extend([False] * len(trained))
        self._updated_at[policy].append(published.version)
        if policy not in self._layouts:
            self._layouts[policy] = trained[0].unroll.layout()
        return trained, stale

    def _waiting_of(self, policy: str) -> list[UnrollMessage]:
        return [message for message in self.waiting if message.policy == policy]

    def _remove(self, messages: list[UnrollMessage]) -> None:
        removed = set(map(id, messages))
        self.waiting = [message for message in self.waiting if id(message) not in removed]

    def _full_policy(self) -> str:
        """Returns the policy that has had enough unrolls for the longest, or "" if none has."""
        counts: collections.Counter[str] = collections.Counter()
        for message in self.waiting:
            counts[message.policy] += 1
            if counts[message.policy] == self._needed[message.policy]:
                return message.policy
        return ""

    def _lag(self, policy: str, acted: int, version: int) -> int:
        """Counts the policy's updates between two versions, as far as the limit needs."""
        if len(self._needed) == 1:
            return version - acted
        return sum(updated >= acted for updated in self._updated_at[policy])

    def _receive(self, timeout_s: float) -> None:
        """Takes arrivals. Those that the learner waits for are `_awaited`, and never stale."""
        if self._waits_for_all:
            kept = {message.ticket for message in self.waiting} & self._awaited
            self._awaited = kept | self._tickets.outstanding.keys()
        self.waiting += self._inbox.take(timeout_s)
        self.waiting.sort(key=lambda message: (message.slot or 0, message.version))

    def _drop_misfits(self, policy: str) -> None:
        """Drops the unrolls whose arrays differ from those that the update was traced for.

        Before the first update, the layout that most unrolls have wins.
        """
        own = self._waiting_of(policy)
        layouts = [message.unroll.layout() for message in own]
        usual = self._layouts.get(policy) or max(layouts, key=layouts.count)
        for message, layout in zip(own, layouts, strict=True):
            if layout == usual:
                continue
            name = min(name for name, _ in layout.items() ^ usual.items())
            found, wanted = (
                array_text(*each[name]) if name in each else "missing" for each in (layout, usual)
            )
            flaw = MalformedUnroll(f"its {name!r} is {found}, and in the others {wanted}")
            self._inbox.reject(message, flaw)
            self._remove([message])

    def _issue_tickets(self, published: Weights) -> None:
        size = sum(vector.nbytes for vector in published.vectors.values())
        if size * self._per_update > _MOST_BYTES_IN_TICKETS:
            published = published._replace(vectors={})
        waiting = max(len(self._waiting_of(policy)) for policy in self._needed)
        for _ in range(self._most_ahead - len(self._tickets.outstanding) - waiting):
            self._tickets.issue(published)

    def _replace_expired(self, published: Weights) -> None:
        self._tickets.remove_expired()
        self._issue_tickets(published)

    def _drop_stale(self, version: int) -> list[UnrollMessage]:
        def is_stale(message: UnrollMessage) -> bool:
            is_old = self._lag(message.policy, message.version, version) > self._max_lag
            return is_old and message.ticket not in self._awaited

        stale = list(filter(is_stale, self.waiting))
        self._remove(stale)
        return stale

    def _is_ready(self, version: int) -> bool:
        """Whether there is an update, and no slow collector that it should wait for."""
        if not (policy := self._full_policy()):
            return False
        tickets = self._tickets.outstanding.values()
        oldest = min((ticket.weights.version for ticket in tickets), default=version + 1)
        if self._lag(policy, oldest, version) < self._max_lag or not tickets:  # None gets stale.
            return True
        few_are_stale = sum(self._was_stale) <= _TOLERATED_STALE_SHARE * len(self._was_stale)
        return few_are_stale and not self._waits_for_all


class DeterministicQueue(FreshQueue):
    """Takes a fixed share from each collector, from a fixed policy version, in a fixed order."""

    def __init__(self, config: Config, inbox: Inbox, tickets: TicketLedger, version: int) -> None:
        super().__init__(config, inbox, tickets)
        self.most_collectors = config.collectors
        self._next_slot = version * self._per_update

    def _issue_tickets(self, published: Weights) -> None:
        while self._next_slot < published.version * self._per_update + self._most_ahead:
            self._tickets.issue(published, self._next_slot % self.most_collectors, self._next_slot)
            self._next_slot += 1

    def _replace_expired(self, published: Weights) -> None:
        for ticket in self._tickets.remove_expired():
            self._tickets.issue(ticket.weights, ticket.collector, ticket.slot)

    def _drop_stale(self, version: int) -> list[UnrollMessage]:
        """Drops the second unroll of a slot, which a replaced ticket can bring."""
        kept: dict[int | None, UnrollMessage] = {}
        stale = []
        for message in self.waiting:
            if message.slot in kept or (message.slot or 0) < version * self._per_update:
                stale.append(message)
            else:
                kept[message.slot] = message
        self.waiting = list(kept.values())
        return stale

    def _is_ready(self, version: int) -> bool:
        first = version * self._per_update
        slots = [message.slot for message in self.waiting[: self._per_update]]
        return slots == list(range(first, first + self._per_update))
