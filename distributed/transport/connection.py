"""A client of one server, none of whose calls can block for good."""

import contextlib
import itertools
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import reverb

from distributed.config.errors import DeadlineError, SettingsError
from distributed.process.threads import check_threads, start_thread
from distributed.transport import tables
from distributed.transport.addresses import Address
from distributed.transport.background import Reader, Writer
from distributed.transport.sockets import drop_stalled_connections
from distributed.transport.tls import ClientTunnel

PROBE_INTERVAL_S = 0.5
_EAGER_INTERVAL_S = 0.05
_PROBE_TIMEOUT_S = 2
_QUIET_S = 5.0
_ENDLESS = 2**62
_SUBSCRIBED_IN_FLIGHT = 64
_BLANK = b"-"
_SWEEP_S = 0.2
_channel_numbers = itertools.count()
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
    """

    def __init__(
        self,
        role: str,
        kind: tables.ServerKind,
        address: Address,
        timeout_s: float,
        probe_interval_s: float = PROBE_INTERVAL_S,
    ) -> None:
        self.kind, self.address = kind, address
        self.sizes: dict[str, int] = {}
        self.answering = False
        self.silent_s = 0.0
        self.instance = ""
        self._tags: dict[str, bytes] = {}
        self._role, self._timeout_s, self._probe_interval_s = role, timeout_s, probe_interval_s
        self._name = f"the {kind} server at {address}"
        self._infos: dict[str, Any] = {}
        self._required: Sequence[tables.Table] = ()
        self._checked_infos = self._infos
        self._client: Any = None
        self._replacements = 0
        self._subscriptions: dict[str, Callable[[bytes], None]] = {}
        self._reached = threading.Event()
        self._closed = threading.Event()
        self._tunnel = ClientTunnel(role, address.tls_dir, address) if address.tls_dir else None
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
        if self.silent_s > self._timeout_s:
            raise DeadlineError(
                f"{self._role}: {self._name} gave no answer in {self._timeout_s:g} s. Start it "
                f"(with --listen=all if it is on another host), or correct {self.address.flag}."
                + ("" if self._tunnel else " If it has --tls_dir, so must every role.")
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
        for table in (
            tables.share_of(each, _number_in(infos, tables.SHARDS) or 1) for each in needed
        ):
            info = infos.get(table.name)
            wanted = _terms(table)
            if info is None or _terms_of_info(info, table) != wanted:
                found = _terms_of_info(info, table) if info else "none"
                raise SettingsError(
                    f"{self._role}: this run needs the table {table.name!r} with {wanted}, and "
                    f"{self._name} has {found}. Give the server the run's gin files and flags."
                )

    def reader(self, table: str) -> Reader:
        return Reader(
            f"read-{table}",
            lambda: next(self.samples(table, count=1), None),
            lambda: self._replacements,
        )

    def writer(self, *, resend: bool = False) -> Writer:
        return Writer(lambda: self._client, self._tags, resend=resend)

    def tag_items(self, own: Sequence[tables.Table], tag: str) -> None:
        """Appends `tag` to the items written to these tables, and reads no others.

        Emptying a table is not enough: the inserts that wait for its limiter still arrive.
        """
        self._tags.update({table.name: bytes.fromhex(tag) for table in own})

    def subscribe(self, table: str, deliver: Callable[[bytes], None]) -> None:
        """Hands every item of a queue or mailbox to `deliver`, on a thread of its own."""
        self._subscriptions[table] = deliver
        start_thread(f"subscribe-{table}", self._deliver_all, table, self._replacements)

    def samples(self, table: str, count: int = _ENDLESS, in_flight: int = 1) -> Iterator[bytes]:
        """Yields items, across restarts of the server. Blocks freely: use a daemon thread."""
        return (content for content, _ in self._raw_samples(table, count, in_flight))

    def samples_with_keys(self, table: str, in_flight: int = 1) -> Iterator[tables.Sample]:
        """Yields samples with their keys and probabilities, for prioritised replay."""
        for content, info in self._raw_samples(table, _ENDLESS, in_flight):
            yield tables.Sample(
                content, info[0].item(), info[1].item(), info[2].item(), info[3].item()
            )

    def update_priorities(self, table: str, priorities: dict[int, float]) -> None:
        """Ignores keys that are gone, and a server that is. Blocks freely: use a daemon thread."""
        with contextlib.suppress(RuntimeError):
            self._client.mutate_priorities(table, updates=priorities)

    def sweep(self, names: Sequence[str]) -> None:
        """Feeds blanks to an earlier subscriber, whose requests outlive it if it froze or its
        host vanished, and would swallow real items. Call it before `subscribe`."""
        writer = self.writer(resend=True)
        for table in list(names) * _SUBSCRIBED_IN_FLIGHT:
            writer.put(table, _BLANK)
        while not writer.flush(_SWEEP_S):
            self.check()
        time.sleep(_SWEEP_S)

    def empty(self, names: Sequence[str]) -> None:
        """Removes every item of these tables. Blocks for at most the server's timeout."""

        def reset() -> bool:
            self._reached.wait()
            try:
                for table in names:
                    self._client.reset(table)
            except RuntimeError:
                time.sleep(PROBE_INTERVAL_S)
                return False
            return True

        resetting = Reader("reset-tables", reset, lambda: self._replacements)
        while not resetting.read(PROBE_INTERVAL_S):
            self.check()
        self.sizes = self.sizes | dict.fromkeys(names, 0)

    def close(self) -> None:
        """Stops watching. Each subscription ends at its next item."""
        self._closed.set()
        if self._tunnel:
            self._tunnel.close()

    def _raw_samples(self, table: str, count: int, in_flight: int) -> Iterator[tuple[bytes, Any]]:
        self._reached.wait()
        while count and not self._closed.is_set():
            client = self._client
            try:
                # Client.sample keeps one item in flight, which costs six times the CPU.
                sampler = client._client.NewSampler(table, count, in_flight)
                while count and client is self._client:
                    sample = sampler.GetNextTrajectory()
                    content = sample[-1].item()
                    tag = self._tags.get(table, b"")
                    if isinstance(content, bytes) and content.endswith(tag):
                        count -= 1
                        yield content.removesuffix(tag), sample
                    else:
                        client.mutate_priorities(table, deletes=[sample[0].item()])
                        if count < _ENDLESS // 2:
                            break  # This sampler would end one item short.
            except (RuntimeError, ValueError) as error:
                _log.debug("%s: reading %s from %s: %s", self._role, table, self._name, error)
                self._closed.wait(PROBE_INTERVAL_S)

    def _deliver_all(self, table: str, replacements: int) -> None:
        for content in self.samples(table, in_flight=_SUBSCRIBED_IN_FLIGHT):
            if content != _BLANK:
                self._subscriptions[table](content)
            if replacements != self._replacements or self._closed.is_set():
                return

    def _check_identity(self) -> None:
        if tables.identity_table(self.kind) not in self._infos:
            found = [name for name in self._infos if name.startswith("rollcast/")]
            raise SettingsError(
                f"{self._role}: {self.address} serves {found[0] if found else 'other tables'}, "
                f"not {tables.identity_table(self.kind)} (kind and protocol version). Correct "
                f"{self.address.flag}, and give every role the same release of Rollcast."
            )
        if self._has_our_process_id():
            raise SettingsError(
                f"{self._role}: {self._name} has the same process id in another container, which "
                "would crash Reverb. Let the containers share process ids, or give "
                f"{self.address.flag} an address that is not loopback."
            )

    def _has_our_process_id(self) -> bool:
        """Whether it has, in which case Reverb would hand us raw pointers over loopback."""
        twins = [name for name in self._infos if name.startswith(f"process/{os.getpid()}/")]
        is_local = self.address.is_loopback and not self._tunnel
        return is_local and twins not in ([], [tables.process_table()])

    def _watch(self) -> None:
        told = False
        while not self._closed.is_set():
            start = time.monotonic()
            self.answering = self._answers(self._client) or self._reconnect()
            if self.answering:
                self.silent_s = 0.0
                if told:
                    _log.warning("%s: %s answers.", self._role, self._name)
                told = False
            self._closed.wait(self._interval_s())
            if not self.answering:
                # Time that this process spent frozen is not the server's fault.
                self.silent_s += min(time.monotonic() - start, 3 * _PROBE_TIMEOUT_S)
            if self.silent_s > _QUIET_S and not told:
                limit = self._timeout_s
                _log.warning("%s: waiting up to %g s for %s.", self._role, limit, self._name)
                told = True

    def _interval_s(self) -> float:
        if self.answering:
            return self._probe_interval_s
        return PROBE_INTERVAL_S if self._client else _EAGER_INTERVAL_S

    def _reconnect(self) -> bool:
        """Takes a new channel if the server answers there, and still not on the old one.

        After an outage, gRPC would leave the old one unconnected for up to 30 s more.
        """
        if not (self._tunnel.is_open() if self._tunnel else self.address.accepts_connections()):
            return False
        target = self._tunnel.entrance if self._tunnel else self.address
        drop_stalled_connections(target)
        fresh = _client_of(target)
        if not self._answers(fresh):
            return False
        if self._client is None:
            self._client = fresh
            self._reached.set()
        elif not self._answers(self._client, timeout_s=1):
            self._client = fresh
            self._replacements += 1
            for table in list(self._subscriptions):
                start_thread(f"subscribe-{table}", self._deliver_all, table, self._replacements)
        return True

    def _answers(self, client: reverb.Client | None, timeout_s: int = _PROBE_TIMEOUT_S) -> bool:
        if client is None:
            return False
        try:
            self._infos = client.server_info(timeout=timeout_s)
        except (reverb.ReverbError, RuntimeError):
            return False
        self.sizes = {name: info.current_size for name, info in self._infos.items()}
        self.instance = next((name for name in self._infos if name.startswith(tables.INSTANCE)), "")
        return not self._has_our_process_id()


def _client_of(address: Address) -> reverb.Client:
    # gRPC would send even loopback traffic through an HTTP proxy.
    direct = os.environ.get("no_grpc_proxy") or os.environ.get("no_proxy", "")  # noqa: SIM112
    if address.host not in direct.split(","):
        os.environ["no_grpc_proxy"] = f"{address.host},{direct}".rstrip(",")  # noqa: SIM112
    # Channels to one target share their connection, and with it its back-off.
    return reverb.Client(f"dns:///{address}?channel={next(_channel_numbers)}")


def _number_in(infos: dict[str, Any], prefix: str) -> int | None:
    rests = (name.removeprefix(prefix) for name in infos if name.startswith(prefix))
    return next((int(rest) for rest in rests if rest.isdecimal()), None)


def _terms(table: tables.Table) -> str:
    if limiter := table.limiter:
        exponent = table.priority_exponent if table.kind == "prioritized" else 0
        return _limiter_text(table.capacity, limiter.samples_per_insert, limiter.min_size, exponent)
    return f"room for {table.capacity:,} items"


def _terms_of_info(info: Any, table: tables.Table) -> str:
    if table.limiter:
        limiter = info.rate_limiter_info
        exponent = info.sampler_options.prioritized.priority_exponent
        return _limiter_text(
            info.max_size, limiter.samples_per_insert, limiter.min_size_to_sample, exponent
        )
    return f"room for {info.max_size:,} items"


def _limiter_text(capacity: int, samples_per_insert: float, min_size: int, exponent: float) -> str:
    priorities = f"a priority exponent of {exponent:g}, " if exponent else ""
    return (
        f"room for {capacity:,} items, {priorities}{samples_per_insert:g} samples per insert "
        f"and a warm-up of {min_size:,} items"
    )
