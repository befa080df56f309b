"""A client of one server, none of whose calls can block for good.

Reverb's own calls ignore signals and wait forever on a dead server, so they run on daemon threads.
"""

import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Any

import numpy as np
import reverb

from distributed.run.addresses import Address
from distributed.run.errors import DeadlineError, SettingsError
from distributed.transport.tables import ServerKind, Table, nameplate, process_plate

_PROBE_INTERVAL_S = 0.5
_PROBE_TIMEOUT_S = 2
_ENDLESS = 2**62
_log = logging.getLogger(__name__)


class Connection:
    """Watches a server, which need not be there yet, and gives ways to read and write.

    Attributes:
        sizes: The items in each table when the server last answered.
        answering: Whether it answered the last probe.
    """

    def __init__(self, role: str, kind: ServerKind, address: Address, timeout_s: float) -> None:
        self.sizes: dict[str, int] = {}
        self.answering = False
        self._role, self._kind, self._address, self._timeout_s = role, kind, address, timeout_s
        self._name = f"the {kind} server at {address}"
        self._infos: dict[str, Any] = {}
        self._silent_s = 0.0
        self._client: Future[reverb.Client] = Future()
        self._closed = threading.Event()
        _start(self._watch)

    def check(self) -> None:
        """Raises if the server has been away too long, or is not what it should be."""
        if self._infos and nameplate(self._kind) not in self._infos:
            found = [name for name in self._infos if name.startswith("rollcast/")]
            raise SettingsError(
                f"{self._role}: {self._address} serves {found[0] if found else 'other tables'}, "
                f"not {nameplate(self._kind)} (kind and protocol version). Correct "
                f"{self._address.flag}, and give every role the same release of Rollcast."
            )
        if self._mistakes_us_for_itself():
            raise SettingsError(
                f"{self._role}: {self._name} has the same process id in another container, which "
                "would crash Reverb. Let the containers share process ids, or give "
                f"{self._address.flag} an address that is not loopback."
            )
        if self._silent_s > self._timeout_s:
            raise DeadlineError(
                f"{self._role}: {self._name} gave no answer in {self._timeout_s:g} s. Start it "
                f"(with --listen=all if it is on another host), or correct {self._address.flag}."
            )

    def wait_until_answering(self) -> None:
        """Blocks for at most the server's timeout."""
        while not self.answering:
            self.check()
            time.sleep(0.02)
        self.check()

    def require(self, tables: Sequence[Table]) -> None:
        """Refuses a server whose tables were made from other settings."""
        for table in tables:
            info = self._infos.get(table.name)
            wanted = _terms(table)
            if info is None or _terms_of_info(info, table) != wanted:
                found = _terms_of_info(info, table) if info else "none"
                raise SettingsError(
                    f"{self._role}: this run needs the table {table.name!r} with {wanted}, and "
                    f"{self._name} has {found}. Give the server the run's gin files and flags."
                )

    def reader(self, table: str) -> "Reader":
        return Reader(lambda: next(self.samples(table, count=1), None))

    def writer(self) -> "Writer":
        return Writer(self._client)

    def subscribe(self, table: str, deliver: Callable[[bytes], None], in_flight: int = 64) -> None:
        """Hands every item of a queue or mailbox to `deliver`, on a thread of its own."""

        def pump() -> None:
            for content in self.samples(table, in_flight=in_flight):
                deliver(content)

        _start(pump)

    def samples(self, table: str, count: int = _ENDLESS, in_flight: int = 1) -> Iterator[bytes]:
        """Yields items, across restarts of the server. Blocks freely: use a daemon thread."""
        while count and not self._closed.is_set():
            try:
                # Client.sample keeps one item in flight, which costs six times the CPU.
                sampler = self._client.result()._client.NewSampler(table, count, in_flight)
                while count:
                    content = sampler.GetNextTrajectory()[-1].item()
                    count -= 1
                    if isinstance(content, bytes):
                        yield content
            except (RuntimeError, ValueError) as error:
                _log.debug("%s: reading %s from %s: %s", self._role, table, self._name, error)
                self._closed.wait(_PROBE_INTERVAL_S)

    def empty(self, tables: Sequence[str]) -> None:
        """Removes every item of these tables. Blocks for at most the server's timeout."""

        def reset() -> bool:
            try:
                for table in tables:
                    self._client.result().reset(table)
            except RuntimeError:
                time.sleep(_PROBE_INTERVAL_S)
                return False
            return True

        resetting = Reader(reset)
        while not resetting.read(0.2):
            self.check()
        self.sizes = self.sizes | dict.fromkeys(tables, 0)

    def close(self) -> None:
        self._closed.set()

    def _mistakes_us_for_itself(self) -> bool:
        """Over loopback, Reverb hands a client with its own process id a raw pointer."""
        twins = [name for name in self._infos if name.startswith(f"process/{os.getpid()}/")]
        return self._address.is_loopback and twins not in ([], [process_plate()])

    def _watch(self) -> None:
        told = False
        while not self._closed.is_set():
            start = time.monotonic()
            self.answering = self._probe()
            self._closed.wait(_PROBE_INTERVAL_S if self._client.done() else 0.05)
            # Time that this process spent frozen is not the server's fault.
            waited = min(time.monotonic() - start, 2 * _PROBE_TIMEOUT_S)
            self._silent_s = 0.0 if self.answering else self._silent_s + waited
            if self._silent_s > _PROBE_TIMEOUT_S and not told:
                limit = self._timeout_s
                _log.warning("%s: waiting up to %g s for %s.", self._role, limit, self._name)
                told = True
            elif self.answering and told:
                _log.info("%s: %s answers.", self._role, self._name)
                told = False

    def _probe(self) -> bool:
        is_first = not self._client.done()
        # gRPC backs off for up to 30 s after failed attempts, so none is made in vain.
        if is_first and not self._address.accepts_connections():
            return False
        client = _client_of(self._address) if is_first else self._client.result()
        try:
            self._infos = client.server_info(timeout=_PROBE_TIMEOUT_S)
        except (reverb.ReverbError, RuntimeError):
            return False
        if self._mistakes_us_for_itself():
            return False
        if is_first:
            self._client.set_result(client)
        self.sizes = {name: info.current_size for name, info in self._infos.items()}
        return True


class Reader:
    """Makes one blocking call at a time on a daemon thread."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self._asked = False
        self._questions: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        _start(lambda: self._answer_all(call))

    def read(self, timeout_s: float) -> Any:
        """Returns the answer, or None after `timeout_s`.

        The call goes on after a timeout, and the next `read` gets its answer, so nothing is lost.
        """
        if not self._asked:
            self._asked = True
            self._questions.put(True)
        try:
            answer = self._answers.get(timeout=timeout_s)
        except queue.Empty:
            return None
        self._asked = False
        return answer

    def _answer_all(self, call: Callable[[], Any]) -> None:
        while self._questions.get():
            self._answers.put(call())


class Writer:
    """Inserts items in the background. One thread uses it at a time."""

    def __init__(self, client: "Future[reverb.Client]") -> None:
        self._client = client
        self._writer: reverb.TrajectoryWriter | None = None

    def put(self, table: str, content: bytes) -> None:
        """Returns at once. The item may arrive twice, or not at all if the server is away."""
        if not self._client.done():
            return
        try:
            if self._writer is None:
                self._writer = self._client.result().trajectory_writer(1, validate_items=False)
            self._writer.append([np.array(content, dtype=object)])
            self._writer.create_item(table, 1.0, [self._writer.history[0][-1]])
        except (RuntimeError, ValueError) as error:
            self._give_up(error)

    def flush(self, timeout_s: float, but: int = 0) -> bool:
        """Waits until all `but` so many items have arrived. After False they are still sent."""
        if self._writer is None:
            return bool(wait([self._client], timeout_s).done)
        try:
            self._writer.flush(but, max(1, int(timeout_s * 1000)))
        except reverb.DeadlineExceededError:
            return False
        except (RuntimeError, ValueError) as error:
            self._give_up(error)
        return True

    def _give_up(self, error: Exception) -> None:
        _log.warning("Items were lost on the way to a server: %s", error)
        self._writer = None


def _start(target: Callable[[], object]) -> None:
    threading.Thread(target=target, daemon=True).start()


def _client_of(address: Address) -> reverb.Client:
    # gRPC would send even loopback traffic through an HTTP proxy.
    os.environ["no_grpc_proxy"] = f"{address.host},{os.environ.get('no_grpc_proxy', '')}"  # noqa: SIM112
    return reverb.Client(str(address))


def _terms(table: Table) -> str:
    if limiter := table.limiter:
        return _worded(table.capacity, limiter.samples_per_insert, limiter.min_size)
    return f"room for {table.capacity:,} items"


def _terms_of_info(info: Any, table: Table) -> str:
    if table.limiter:
        limiter = info.rate_limiter_info
        return _worded(info.max_size, limiter.samples_per_insert, limiter.min_size_to_sample)
    return f"room for {info.max_size:,} items"


def _worded(capacity: int, samples_per_insert: float, min_size: int) -> str:
    return (
        f"room for {capacity:,} items, {samples_per_insert:g} samples per insert "
        f"and a warm-up of {min_size:,} items"
    )
