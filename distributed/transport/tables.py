"""The servers' tables, as plain values."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from distributed.config.settings.config import Config
from distributed.transport.items import PROTOCOL_VERSION

ServerKind = Literal["replay", "variable", "relay"]

RUN = "run"
NOTICES = "notices"
STATUS = "status"
WEIGHTS = "weights"
VERSION = "version"
GRAPH = "graph"
TICKETS = "tickets"
HEARTBEATS = "heartbeats"
SNAPSHOTS = "snapshots"
SCORES = "scores"
CHANGES = "changes"
UNROLLS = "unrolls"
INSTANCE = "instance/"
"""Starts the name of an empty table, whose rest is new with each start of a server."""
SHARDS, MEMORY = "shards/", "memory/"
"""Start the names of empty tables on a replay server. The rest is the number of shards that the
algorithm's tables are sized for, if it has any, and the bytes that the server may use."""

_QUEUE_CAPACITY = 16_384


@dataclasses.dataclass(frozen=True)
class Limiter:
    """Holds samples to a fixed number per insert.

    Attributes:
        samples_per_insert: The ratio.
        min_size: Items that must be there before the first sample.
        ahead: Samples that may be taken before they are due.
        behind: Samples that may be overdue before inserts wait.
    """

    samples_per_insert: float
    min_size: int
    ahead: float
    behind: float


@dataclasses.dataclass(frozen=True)
class Table:
    """One Reverb table.

    Attributes:
        name: Its name.
        kind: "latest" keeps one item, to be read often. "queue" hands out each item once, and
            makes inserts wait when it is full. "mailbox" does too, but drops the oldest instead.
            "uniform" samples at random behind `limiter`, and drops the oldest.
        capacity: The most items it holds.
        limiter: For "uniform" and "prioritized".
        priority_exponent: "prioritized" is like "uniform", but samples in proportion to each
            item's priority to this power.
    """

    name: str
    kind: Literal["latest", "queue", "mailbox", "uniform", "prioritized"]
    capacity: int = 1
    limiter: Limiter | None = None
    priority_exponent: float = 1.0


class Sample(NamedTuple):
    """An item, its key, its probability in a table of `table_size` items, and its priority."""

    content: bytes
    key: int
    probability: float
    table_size: int
    priority: float


def share_of(table: Table, shards: int) -> Table:
    """Returns one shard's part of a table. Together they hold and allow what the whole would."""
    limiter = table.limiter
    if limiter and shards > 1:
        ratio = limiter.samples_per_insert
        min_size = math.ceil(limiter.min_size / shards)
        rounded_up = (shards * min_size - limiter.min_size) * ratio
        ahead = math.ceil((limiter.ahead + rounded_up) / shards)
        least_gap = 2 * max(1.0, ratio)  # Reverb refuses a smaller one, which could deadlock.
        limiter = Limiter(ratio, min_size, ahead, max(limiter.behind / shards, least_gap))
    return dataclasses.replace(table, capacity=math.ceil(table.capacity / shards), limiter=limiter)


def identity_table(kind: ServerKind) -> str:
    """Names the empty table that tells a client what it has reached."""
    return f"rollcast/{kind}/{PROTOCOL_VERSION}"


def ticket_table(index: int | None) -> str:
    """Names the table of one collector's tickets, or of those that any collector may take."""
    return TICKETS if index is None else f"{TICKETS}/{index}"


def replay_tables(own: Sequence[Table], shards: int, memory: int) -> list[Table]:
    """Returns the tables of one replay server, given the algorithm's own."""
    return [
        *_common_tables("replay"),
        Table(UNROLLS, "queue", _QUEUE_CAPACITY),
        Table(f"{MEMORY}{memory}", "latest"),
        *([Table(f"{SHARDS}{shards}", "latest")] if own else []),
        *(share_of(table, shards) for table in own),
    ]


def relay_tables() -> list[Table]:
    return [Table(name, "latest") for name in (identity_table("relay"), WEIGHTS, VERSION)]


def variable_tables(config: Config) -> list[Table]:
    indices = range(config.collectors) if config.run.deterministic else ()
    mailboxes = (HEARTBEATS, SCORES, CHANGES, *map(ticket_table, (None, *indices)))
    return [
        *_common_tables("variable"),
        *(Table(name, "latest") for name in (STATUS, GRAPH, WEIGHTS, VERSION)),
        *(Table(name, "mailbox", _QUEUE_CAPACITY) for name in mailboxes),
        Table(SNAPSHOTS, "mailbox"),
    ]


def _common_tables(kind: ServerKind) -> list[Table]:
    """Returns every server's tables. RUN is for clients, and NOTICES for the server itself."""
    return [Table(identity_table(kind), "latest"), Table(RUN, "latest"), Table(NOTICES, "mailbox")]
