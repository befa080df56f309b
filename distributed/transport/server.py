"""A Reverb server over tables that are given as plain values."""

import logging
import os
import tempfile
import uuid
from collections.abc import Sequence

import reverb

from distributed.config.errors import SettingsError
from distributed.transport.addresses import Address
from distributed.transport.sockets import confine_to_loopback, reserve_port
from distributed.transport.tables import INSTANCE, Table, process_table
from distributed.transport.tls import ServerTunnel

_ALLOWS_OPEN_PORTS = "ROLLCAST_ALLOW_OPEN_PORTS"
_log = logging.getLogger(__name__)


class Server:
    """Serves from the moment it is made until `stop`.

    Attributes:
        port: Where clients connect.
        local: Where Reverb itself listens. With TLS that is another port, on loopback.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        port: int,
        *,
        listen_to_all: bool,
        tls_dir: str | None = None,
        role: str = "server",
    ) -> None:
        self._is_open = listen_to_all and not tls_dir
        self._has_tls = bool(tls_dir)
        self._start(tables, 0 if tls_dir else port)
        self.port = self.local.port
        self._tunnel = None
        if tls_dir:
            self._holder = reserve_port(port)
            self.port = self._holder.getsockname()[1]
            self._tunnel = ServerTunnel(
                role, tls_dir, self.port, self.local.port, listen_to_all=listen_to_all
            )
        if self._is_open:
            _log.warning(
                "Port %d is open on every interface, with no authentication: whoever reaches it "
                "can read and change this run's weights and data. --tls_dir prevents that.",
                self.port,
            )

    def replace(self, tables: Sequence[Table]) -> None:
        """Serves these tables instead, all empty. Clients see a restart."""
        self._server.stop()
        self._start(tables, self.local.port)

    def stop(self) -> None:
        if self._tunnel:
            self._tunnel.close()
            self._holder.close()
        self._server.stop()

    def _start(self, tables: Sequence[Table], port: int) -> None:
        identities = process_table(), INSTANCE + uuid.uuid4().hex
        tables = [*tables, *(Table(name, "latest") for name in identities)]
        # Reverb restores from, and deletes from, this folder. It is gone before either matters.
        with reserve_port(port) as holder, tempfile.TemporaryDirectory() as empty:
            port = holder.getsockname()[1]
            checkpointer = reverb.checkpointers.DefaultCheckpointer(empty)
            try:
                self._server = reverb.Server([*map(_built, tables)], port, checkpointer)
            except (RuntimeError, ValueError) as error:
                raise SettingsError(f"Cannot serve on port {port}: {error}") from error
        self.local = Address("127.0.0.1", port, "--port")
        if not self._is_open:
            self._confine(port)

    def _confine(self, port: int) -> None:
        try:
            confine_to_loopback(port)
        except OSError as error:
            if not self._has_tls and os.environ.get(_ALLOWS_OPEN_PORTS) == "1":
                _log.warning("Port %d is open on every interface (%s).", port, error)
                return
            self._server.stop()
            advice = f"If a firewall or a container closes it, set {_ALLOWS_OPEN_PORTS}=1."
            raise SettingsError(
                f"Port {port} cannot be kept to this host ({error}), so whoever reaches it could "
                "read and change this run's weights and data. "
                + ("That would bypass TLS." if self._has_tls else advice)
            ) from error


def _built(table: Table) -> reverb.Table:
    if table.kind == "queue":
        return reverb.Table.queue(table.name, table.capacity)
    limiter = reverb.rate_limiters.MinSize(1)
    if limits := table.limiter:
        level = limits.samples_per_insert * limits.min_size
        limiter = reverb.rate_limiters.SampleToInsertRatio(
            limits.samples_per_insert,
            limits.min_size,
            (level - limits.ahead, level + limits.behind),
        )
    samplers = {
        "uniform": reverb.selectors.Uniform(),
        "prioritized": reverb.selectors.Prioritized(table.priority_exponent),
    }
    return reverb.Table(
        table.name,
        sampler=samplers.get(table.kind, reverb.selectors.Fifo()),
        remover=reverb.selectors.Fifo(),
        max_size=table.capacity,
        rate_limiter=limiter,
        max_times_sampled=int(table.kind == "mailbox"),
    )
