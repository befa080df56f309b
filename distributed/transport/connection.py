"""A client of one server, none of whose calls can block for good."""

import contextlib
import itertools
import logging
import operator
import queue
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from distributed.config.errors import DeadlineError, SettingsError
from distributed.process.threads import check_threads, start_thread
from distributed.transport import service, tables
from distributed.transport.addresses import Address
from distributed.transport.items import ForeignItem
from distributed.transport.tls import Certificates

PROBE_INTERVAL_S = 0.5
_RETRY_S = 0.05
_PROBE_TIMEOUT_S = 2.0
_QUIET_S = 5.0
# A request that outlives its process swallows an item, until the server gives it up.
_REQUEST_LIFE_S = 2.0
_SUBSCRIBED_IN_FLIGHT = 64
_BLANK = b"-"
_SWEEP_S = 0.2
_JOINED_BYTES = 1_000_000
_Parsed = TypeVar("_Parsed")
_Insert = tuple[str, bytes, float]
"""A table, an item's content and its priority."""
_log = logging.getLogger(__name__)


class Connection:
    """Watches a server, which need not be there yet, and gives ways to read and write.

    `role` names the caller in messages. `probe_interval_s` is the pause between probes for as long
    as the server answers them.

    Attributes:
        sizes: The items in each table when the server last answered.
        answering: Whether it answered the last probe.
        silent_s: For how long it has not.
        instance: Differs from one start of the server to the next.
        channel: Is replaced after an outage, which ends the calls on the old one.
        tags: By table, what `tag_items` has said.
    """

    def __init__(
        self,
        role: str,
        kind: tables.ServerKind,
        address: Address,
        timeout_s: float,
        probe_interval_s: float = PROBE_INTERVAL_S,
    ) -> None:
        self.kind = kind
        self.address = address
        self.timeout_s = timeout_s
        self.sizes: dict[str, int] = {}
        self.answering = False
        self.silent_s = 0.0
        self.instance = ""
        self.channel: service.Channel | None = None
        self.tags: dict[str, bytes] = {}
        self._role = role
        self._probe_interval_s = probe_interval_s
        self._name = f"the {kind} server at {address}"
        self._certificates = Certificates(address.tls_dir) if address.tls_dir else None
        self._infos: dict[str, Any] = {}
        self._required: Sequence[tables.Table] = ()
        self._checked_infos = self._infos
        self._warned_of: set[str] = set()
        self._closed = threading.Event()
        start_thread(f"{kind}-probe", self._watch)

    @property
    def shards(self) -> Sequence["Connection"]:
        return [self]

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    @property
    def sized_for(self) -> int | None:
        """Among how many shards a replay server has split the algorithm's tables, if it has any."""
        return _number_in(self._infos, tables.SHARDS)

    @property
    def memory(self) -> int | None:
        """The bytes that a replay server may use."""
        return _number_in(self._infos, tables.MEMORY)

    def check(self) -> None:
        """Raises if the server has been away too long, or is not what it should be.

        Every wait calls this, so it raises the faults of background threads too.
        """
        self.check_tables()
        if self.silent_s > self.timeout_s:
            raise DeadlineError(
                f"{self._role}: {self._name} gave no answer in {self.timeout_s:g} s. Start it "
                f"(with --listen=all if it is on another host), or correct {self.address.flag}."
                + ("" if self._certificates else " If it has --tls_dir, so must every role.")
            )

    def check_tables(self) -> None:
        """Raises if the server has the wrong tables, but not if it is away."""
        check_threads()
        if (infos := self._infos) is not self._checked_infos:  # It may have been replaced.
            self._check_identity()
            self.require(self._required)
            self._checked_infos = infos

    def wait_until_answering(self) -> None:
        """Blocks for at most the server's timeout."""
        while not self.answering:
            self.check()
            time.sleep(0.02)
        self.check()

    def require(self, needed: Sequence[tables.Table]) -> None:
        """Refuses a server whose tables were made from other settings, now and at each `check`."""
        self._required = needed
        infos = self._infos
        shards = _number_in(infos, tables.SHARDS) or 1
        for table in (tables.share_of(each, shards) for each in needed):
            found = _terms(table, infos[table.name]) if table.name in infos else "none"
            if found != (wanted := _terms(table)):
                raise SettingsError(
                    f"{self._role}: this run needs the table {table.name!r} with {wanted}, and "
                    f"{self._name} has {found}. Give the server the run's gin files and flags."
                )

    def reader(self, table: str, parse: Callable[[bytes], _Parsed]) -> "Reader[_Parsed]":
        return Reader(self, table, parse)

    def writer(self) -> "Writer":
        return Writer(self)

    def tag_items(self, own: Sequence[tables.Table], tag: str) -> None:
        """Appends `tag` to the items written to these tables, and samples no others.

        Emptying a table is not enough: the inserts that wait for its limiter still arrive.
        """
        self.tags.update({table.name: bytes.fromhex(tag) for table in own})

    def subscribe(
        self, table: str, deliver: Callable[[Any], None], parse: Callable[[bytes], Any] = bytes
    ) -> None:
        """Hands every item of a queue or mailbox to `deliver`, on a thread of its own."""

        def deliver_all() -> None:
            for content in self.samples(table, in_flight=_SUBSCRIBED_IN_FLIGHT):
                if content != _BLANK and (item := self.parsed(table, content, parse)):
                    deliver(item)

        start_thread(f"subscribe-{table}", deliver_all)

    def parsed(
        self, table: str, content: bytes, parse: Callable[[bytes], _Parsed]
    ) -> _Parsed | None:
        """Returns what `parse` makes of an item, or None, with a warning, if it is not ours."""
        try:
            return parse(content)
        except (ForeignItem, KeyError, TypeError, ValueError) as error:
            cause = str(error) if isinstance(error, ForeignItem) else "it has other fields"
            self.refuse(table, cause)
            return None

    def refuse(self, table: str, cause: str) -> None:
        """Warns, once for each table, of an item that is passed over."""
        if table not in self._warned_of:
            self._warned_of.add(table)
            text = "%s: an item of the table %r on %s is not this run's, and is refused: %s."
            _log.warning(text, self._role, table, self._name, cause)

    def samples(self, table: str, in_flight: int = 1) -> Iterator[bytes]:
        """Yields items until `close`, across restarts of the server. Use a daemon thread."""
        return itertools.chain.from_iterable(each[0] for each in self._sampled(table, in_flight))

    def samples_with_keys(self, table: str, in_flight: int = 1) -> Iterator[tables.Sample]:
        """Yields samples with their keys and probabilities, for prioritised replay."""
        groups = (map(tables.Sample, *columns) for columns in self._sampled(table, in_flight))
        return itertools.chain.from_iterable(groups)

    def update_priorities(self, table: str, priorities: dict[int, float]) -> None:
        """Ignores keys that are gone, and a server that is gone or very slow."""
        if channel := self.channel:
            with contextlib.suppress(*service.CallError):
                channel.mutate(table, priorities, (), _PROBE_TIMEOUT_S)

    def sweep(self, names: Sequence[str]) -> None:
        """Feeds blanks to an earlier subscriber's requests, which would swallow real items."""
        writer = self.writer()
        for table in list(names) * _SUBSCRIBED_IN_FLIGHT:
            writer.put(table, _BLANK)
        while not writer.flush(_SWEEP_S):
            self.check()
        time.sleep(_SWEEP_S)

    def empty(self, names: Sequence[str]) -> None:
        """Removes every item of these tables. Blocks for at most the server's timeout."""
        left = list(names)
        while left:
            self.wait_until_answering()
            assert self.channel
            try:
                self.channel.reset(left[-1], self.timeout_s)
                left.pop()
            except service.CallError:
                time.sleep(_RETRY_S)
        self.sizes = self.sizes | dict.fromkeys(names, 0)

    def await_channel(self) -> service.Channel | None:
        """Returns the channel once the server answers, or None after `close`."""
        while not (self.answering or self._closed.wait(_RETRY_S)):
            pass
        return None if self.is_closed else self.channel

    def close(self) -> None:
        """Stops watching, and ends every subscription and write."""
        self._closed.set()
        if self.channel:
            self.channel.close()

    def _sampled(self, table: str, in_flight: int) -> Iterator[service.Columns]:
        while channel := self.await_channel():
            with contextlib.suppress(*service.CallError):
                while True:
                    for columns in channel.sample(table, in_flight):
                        yield self._untagged(channel, table, columns)
            self._closed.wait(_RETRY_S)

    def _untagged(self, channel: service.Channel, table: str, columns: Any) -> service.Columns:
        """Returns the samples that have the table's tag, and deletes the others."""
        tag = self.tags.get(table, b"")
        are_ours = [content.endswith(tag) for content in columns[0]]
        if not all(are_ours):
            self.refuse(table, "it was made for another run, or with other settings")
            foreign = list(itertools.compress(columns[1], map(operator.not_, are_ours)))
            channel.mutate(table, {}, foreign, self.timeout_s)
            columns = [list(itertools.compress(each, are_ours)) for each in columns]
        return [[content.removesuffix(tag) for content in columns[0]], *columns[1:]]

    def _check_identity(self) -> None:
        if tables.identity_table(self.kind) not in self._infos:
            found = [name for name in self._infos if name.startswith("rollcast/")]
            raise SettingsError(
                f"{self._role}: {self.address} serves {found[0] if found else 'other tables'}, "
                f"not {tables.identity_table(self.kind)} (kind and protocol version). Correct "
                f"{self.address.flag}, and give every role the same release of Rollcast."
            )

    def _watch(self) -> None:
        told = False
        while not self.is_closed:
            start = time.monotonic()
            self.answering = self._answers(self.channel) or self._reconnect()
            if self.answering:
                self.silent_s = 0.0
                if told:
                    _log.warning("%s: %s answers.", self._role, self._name)
                told = False
            retry_s = PROBE_INTERVAL_S if self.channel else _RETRY_S
            self._closed.wait(self._probe_interval_s if self.answering else retry_s)
            if not self.answering:
                # Time that this process spent frozen is not the server's fault.
                self.silent_s += min(time.monotonic() - start, 3 * _PROBE_TIMEOUT_S)
            if self.silent_s > _QUIET_S and not told:
                limit = self.timeout_s
                _log.warning("%s: waiting up to %g s for %s.", self._role, limit, self._name)
                told = True
        self.close()  # A channel may have been made meanwhile.

    def _reconnect(self) -> bool:
        """Takes a new channel if the server answers there, and still not on the old one.

        After an outage, gRPC would back off for minutes, and TCP retry for a quarter of an hour.
        """
        target = f"dns:///{self.address}" if self.address.port else str(self.address)
        if not self._certificates:
            fresh = service.Channel(target)
        elif name := self._certificates.name_of(self.address):
            fresh = service.Channel(target, self._certificates.for_grpc, name)
        else:
            return False
        answers = self._answers(fresh)
        spare: service.Channel | None = fresh
        if answers and not self._answers(self.channel, _PROBE_TIMEOUT_S / 2):
            self.channel, spare = fresh, self.channel
        if spare:
            spare.close()
        return answers

    def _answers(
        self, channel: service.Channel | None, timeout_s: float = _PROBE_TIMEOUT_S
    ) -> bool:
        if channel is None:
            return False
        try:
            self._infos = channel.tables(timeout_s)
        except service.CallError as error:
            if service.status_of(error) == "UNIMPLEMENTED":
                raise SettingsError(
                    f"{self._role}: {self.address} is a gRPC server, but not Reverb. Correct "
                    f"{self.address.flag}."
                ) from None
            return False
        self.sizes = {name: info.size for name, info in self._infos.items()}
        self.instance = next((name for name in self._infos if name.startswith(tables.INSTANCE)), "")
        return True


class Reader(Generic[_Parsed]):
    """Reads one item of a table at a time. One thread uses it."""

    def __init__(self, server: Connection, table: str, parse: Callable[[bytes], _Parsed]) -> None:
        self._server = server
        self._table = table
        self._parse = parse
        self._call: Any = None

    def read(self, timeout_s: float) -> _Parsed | None:
        """Returns an item, or None after `timeout_s`.

        The call goes on after a timeout, and the next `read` gets its answer, so nothing is lost.
        """
        server = self._server
        deadline = time.monotonic() + timeout_s
        while True:
            try:
                if not self._call and (channel := server.channel):
                    self._call = channel.sample_one(self._table, _REQUEST_LIFE_S, server.timeout_s)
                contents = self._call.result(deadline - time.monotonic())[0] if self._call else []
            except service.StillWaiting:
                return None
            except service.CallError:
                contents = []
            self._call = None
            for content in contents:
                if item := server.parsed(self._table, content, self._parse):
                    return item
            if (left_s := deadline - time.monotonic()) <= 0:
                return None
            time.sleep(min(left_s, _RETRY_S))


class Writer:
    """Inserts items in the background, in order, and sends them again until they are confirmed."""

    def __init__(self, server: Connection) -> None:
        self._server = server
        self._keys = itertools.count(1 + secrets.randbits(63))
        self._changed = threading.Condition()
        self._unconfirmed: dict[int, _Insert] = {}
        self._outbox: queue.Queue[int] | None = None

    def put(self, table: str, content: bytes, priority: float = 1.0) -> None:
        """Returns at once. After an outage, the item may arrive twice."""
        with self._changed:
            key = next(self._keys)
            self._unconfirmed[key] = table, content, priority
            if self._outbox:
                self._outbox.put(key)
            else:
                self._outbox = queue.Queue()
                start_thread("writer", self._send_all)

    def flush(self, timeout_s: float, but: int = 0) -> bool:
        """Waits until all `but` so many items have arrived. After False, call it again."""
        with self._changed:
            return self._changed.wait_for(lambda: len(self._unconfirmed) <= but, timeout_s)

    def take_unconfirmed(self) -> list[_Insert]:
        """Gives up on the items that are held, and returns them as they were put."""
        with self._changed:
            items = list(self._unconfirmed.values())
            self._unconfirmed.clear()
        return items

    def _send_all(self) -> None:
        while channel := self._server.await_channel():
            with self._changed:
                outbox = self._outbox = queue.Queue()
                for key in self._unconfirmed:
                    outbox.put(key)
            try:
                for keys in channel.insert(self._requests(outbox)):
                    with self._changed:
                        for key in keys:
                            self._unconfirmed.pop(key, None)
                        self._changed.notify_all()
            except service.CallError as error:
                if service.status_of(error) == "NOT_FOUND":
                    raise SettingsError(f"{self._server.address} lacks a table: {error}") from None
            outbox.put(0)  # Ends the requests.
            time.sleep(_RETRY_S)

    def _requests(self, outbox: "queue.Queue[int]") -> Iterator[bytes]:
        """Joins the items that are waiting, since a request costs far more than a small item."""
        parts: list[bytes] = []
        size = 0
        while key := outbox.get():
            if item := self._unconfirmed.get(key):
                table, content, priority = item
                content += self._server.tags.get(table, b"")
                parts.append(service.encoded_insert(key, table, content, priority))
                size += len(content)
            if parts and (outbox.empty() or size > _JOINED_BYTES):
                yield b"".join(parts)
                parts.clear()
                size = 0


def _number_in(infos: dict[str, Any], prefix: str) -> int | None:
    rests = (name.removeprefix(prefix) for name in infos if name.startswith(prefix))
    return next((int(rest) for rest in rests if rest.isdecimal()), None)


def _terms(table: tables.Table, info: Any = None) -> str:
    """Describes what must match of a table: as it is planned, or as a server's `info` has it."""
    room = f"room for {(info or table).capacity:,} items"
    if not table.limiter:
        return room
    limiter = info.limiter if info else table.limiter
    planned = table.priority_exponent if table.kind == "prioritized" else 0
    exponent = info.sampler.prioritized.exponent if info else planned
    priorities = f"a priority exponent of {exponent:g}, " if exponent else ""
    return (
        f"{room}, {priorities}{limiter.samples_per_insert:g} samples per insert "
        f"and a warm-up of {limiter.min_size:,} items"
    )
