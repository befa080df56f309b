"""How experience gets from the servers to the agent."""

import abc
import collections
import dataclasses
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from distributed.algorithms.rollout import Rollout
from distributed.algorithms.unroll import Layout, Unroll, array_text
from distributed.envs.spec import EnvSpec
from distributed.run.config import Config
from distributed.run.counters import Counters
from distributed.transport.inbox import Inbox, MalformedUnroll, Parcel
from distributed.transport.items import Arrays
from distributed.transport.shards import Replay
from distributed.transport.tickets import TicketLedger
from distributed.transport.weights import Weights

# Waiting for a slow collector costs speed, so a little data may go stale first.
_TOLERATED_STALE_SHARE = 0.02
_WINDOW_UPDATES, _SHORTEST_WINDOW = 25, 100


class Supply(NamedTuple):
    """What the learner gives a dataset to draw on.

    Attributes:
        inbox: The unrolls that collectors send.
        tickets: Each lets a collector collect one unroll, if the dataset uses them.
        replay: The server that has the algorithm's own tables, or its shards as one.
        counters: The run's progress, to read.
        folder: Where the dataset may keep files for a resume.
        saved: What its `save` returned for the checkpoint that the run resumes from.
        prefetch: Copies a nest of arrays to the learner's device, from any thread.
    """

    inbox: Inbox
    tickets: TicketLedger
    replay: Replay
    counters: Counters
    folder: Path
    saved: Mapping[str, Any]
    prefetch: Callable[[Any], Any]


class Delivery(NamedTuple):
    """Experience for one call of the agent, if there is enough, and the unrolls now settled."""

    experience: Any = None
    trained: Sequence[Parcel] = ()
    stale: Sequence[Parcel] = ()


class Dataset(abc.ABC):
    """The learner's source of experience.

    Attributes:
        uses_tickets: Collectors must hold a ticket for each unroll.
        most_collectors: How many can be at work at once; None if there is no such limit.
    """

    uses_tickets = False
    most_collectors: int | None = None

    @abc.abstractmethod
    def next(self, published: Weights, timeout_s: float) -> Delivery:
        """Returns within about `timeout_s`. `published` is the agent's present policy."""

    @property
    def waiting_steps(self) -> int:
        """Steps taken from the inbox and not yet delivered."""
        return 0

    @property
    @abc.abstractmethod
    def fill(self) -> float:
        """How full the queue or the replay is, from 0 to 1."""

    @property
    def owes_updates(self) -> bool:
        """Whether steps that were delivered still lack updates, which come before the end."""
        return False

    def take_feedback(self, feedback: Any) -> None:  # noqa: B027
        """Is given what the update returned as feedback on the last experience delivered."""

    def save(self) -> dict[str, Any]:
        """Returns plain values to keep in a checkpoint."""
        return {}

    def commit(self) -> None:  # noqa: B027
        """Is called once that checkpoint is complete. Only then may older files be removed."""


class RolloutAssembler:
    """Makes one update's rollout from its unrolls, each of which must have these `extras`."""

    def __init__(self, extras: Collection[str] = ()) -> None:
        self.extras = extras

    def rollout(self, unrolls: Sequence[Unroll]) -> Rollout:
        return Rollout.of(unrolls)

    def save(self) -> dict[str, Any]:
        return {}


class OnPolicyDataset(Dataset):
    """Delivers a `Rollout` of `n_steps`, and uses tickets to bound the policy's lag."""

    uses_tickets = True

    def __init__(
        self,
        config: Config,
        spec: EnvSpec,
        supply: Supply,
        assembler: RolloutAssembler | None = None,
    ) -> None:
        self._spec, self._supply = spec, supply
        self._assembler = assembler or RolloutAssembler()
        # The unrolls with slow steps in them come late, and dropping those would bias the sample.
        self._waits_for_all = config.collection.whole_episodes or config.steps_asynchronously
        self._awaited: set[tuple[str, int]] = set()
        self._per_update: int = config.algorithm.unrolls_per_update(config)
        self._window: int = config.algorithm.max_tickets(config)
        self._max_lag: int = config.algorithm.max_policy_lag
        self._waiting: list[Parcel] = []
        self._layout: Layout = {}
        unrolls = max(_SHORTEST_WINDOW, _WINDOW_UPDATES * self._per_update)
        self._was_stale: collections.deque[bool] = collections.deque(maxlen=unrolls)
        self.most_collectors = self._window
        supply.inbox.opener = self._open

    @property
    def waiting_steps(self) -> int:
        return sum(parcel.steps for parcel in self._waiting)

    @property
    def fill(self) -> float:
        return min(1.0, (len(self._waiting) + len(self._supply.inbox)) / self._per_update)

    def next(self, published: Weights, timeout_s: float) -> Delivery:
        self._grant(published)
        self._receive(0)
        if not self._ready(published.version):
            self._replace_expired(published)
            self._receive(timeout_s)
        stale = self._drop_stale(published.version)
        self._was_stale.extend([True] * len(stale))
        if len(self._waiting) >= self._per_update:
            self._drop_misfits()
        if not self._ready(published.version):
            return Delivery(stale=stale)
        self._was_stale.extend([False] * self._per_update)
        trained = self._waiting[: self._per_update]
        del self._waiting[: self._per_update]
        rollout = self._assembler.rollout([parcel.opened for parcel in trained])
        self._layout = self._layout or trained[0].opened.layout()
        self._awaited -= {(parcel.collector, parcel.sequence) for parcel in trained}
        # The rollout has its own copy, so theirs need not outlast the update.
        emptied = [dataclasses.replace(parcel, arrays={}, opened=None) for parcel in trained]
        return Delivery(rollout, emptied, stale)

    def save(self) -> dict[str, Any]:
        return self._assembler.save()

    def _open(self, arrays: Arrays) -> Unroll:
        unroll = Unroll.from_arrays(arrays, self._spec)
        if missing := [name for name in self._assembler.extras if name not in unroll.extras]:
            raise MalformedUnroll(f"it lacks the extra array {missing[0]!r}")
        return dataclasses.replace(unroll, observation=self._supply.prefetch(unroll.observation))

    def _receive(self, timeout_s: float) -> None:
        for parcel in self._supply.inbox.take(timeout_s):
            if self._waits_for_all and parcel.ticket in self._supply.tickets.outstanding:
                self._awaited.add((parcel.collector, parcel.sequence))
            self._supply.tickets.redeem(parcel.ticket)
            self._waiting.append(parcel)
        self._waiting.sort(key=lambda parcel: (parcel.slot or 0, parcel.version))

    def _drop_misfits(self) -> None:
        """Drops the unrolls whose arrays differ from those that the update was traced for.

        Before the first update, those of most unrolls count.
        """
        layouts = [parcel.opened.layout() for parcel in self._waiting]
        usual = self._layout or max(layouts, key=layouts.count)
        kept = []
        for parcel, layout in zip(self._waiting, layouts, strict=True):
            if layout == usual:
                kept.append(parcel)
                continue
            name = min(name for name, _ in layout.items() ^ usual.items())
            found, wanted = (
                array_text(*each[name]) if name in each else "missing" for each in (layout, usual)
            )
            flaw = MalformedUnroll(f"its {name!r} is {found}, and in the others {wanted}")
            self._supply.inbox.reject(parcel, flaw)
        self._waiting = kept

    def _grant(self, published: Weights) -> None:
        for _ in range(self._window - len(self._supply.tickets.outstanding) - len(self._waiting)):
            self._supply.tickets.issue(published)

    def _replace_expired(self, published: Weights) -> None:
        self._supply.tickets.expired()
        self._grant(published)

    def _drop_stale(self, version: int) -> list[Parcel]:
        def is_stale(parcel: Parcel) -> bool:
            is_awaited = (parcel.collector, parcel.sequence) in self._awaited
            return version - parcel.version > self._max_lag and not is_awaited

        stale = list(filter(is_stale, self._waiting))
        self._waiting = [parcel for parcel in self._waiting if not is_stale(parcel)]
        return stale

    def _ready(self, version: int) -> bool:
        if len(self._waiting) < self._per_update:
            return False
        tickets = self._supply.tickets.outstanding.values()
        oldest = min((ticket.weights.version for ticket in tickets), default=math.inf)
        last_chance = version - oldest >= self._max_lag
        if not last_chance or self._waits_for_all:
            return not last_chance
        return sum(self._was_stale) <= _TOLERATED_STALE_SHARE * len(self._was_stale)


class LockstepDataset(OnPolicyDataset):
    """Takes a fixed share from each collector, from a fixed policy version, in a fixed order."""

    def __init__(
        self,
        config: Config,
        spec: EnvSpec,
        supply: Supply,
        assembler: RolloutAssembler | None = None,
    ) -> None:
        super().__init__(config, spec, supply, assembler)
        self._waits_for_all = False  # It waits for every slot anyway.
        self._collectors = self.most_collectors = config.collectors
        self._next_slot = supply.counters.version * self._per_update

    def _grant(self, published: Weights) -> None:
        while self._next_slot < published.version * self._per_update + self._window:
            slot, self._next_slot = self._next_slot, self._next_slot + 1
            self._supply.tickets.issue(published, slot % self._collectors, slot)

    def _replace_expired(self, published: Weights) -> None:
        for ticket in self._supply.tickets.expired():
            self._supply.tickets.issue(ticket.weights, ticket.task, ticket.slot)

    def _drop_stale(self, version: int) -> list[Parcel]:
        """Drops the second unroll of a slot, which a replaced ticket can bring."""
        kept: dict[int | None, Parcel] = {}
        stale = []
        for parcel in self._waiting:
            if parcel.slot in kept or (parcel.slot or 0) < version * self._per_update:
                stale.append(parcel)
            else:
                kept[parcel.slot] = parcel
        self._waiting = list(kept.values())
        return stale

    def _ready(self, version: int) -> bool:
        first = version * self._per_update
        slots = [parcel.slot for parcel in self._waiting[: self._per_update]]
        return slots == list(range(first, first + self._per_update))
