"""A Reverb server over tables that are given as plain values."""

import logging
import tempfile
import uuid
from collections.abc import Sequence

import reverb

from distributed.run.errors import SettingsError
from distributed.transport.listening import confine_to_loopback, reserve_port
from distributed.transport.tables import INSTANCE, Table, process_table

_log = logging.getLogger(__name__)


class Server:
    """Serves from the moment it is made until `stop`."""

    def __init__(self, tables: Sequence[Table], port: int, *, listen_to_all: bool) -> None:
        tables = [
            *tables,
            Table(process_table(), "latest"),
            Table(INSTANCE + uuid.uuid4().hex, "latest"),
        ]
        # Reverb restores from, and deletes from, this folder. It is gone before either matters.
        with reserve_port(port) as holder, tempfile.TemporaryDirectory() as empty:
            self.port: int = holder.getsockname()[1]
            checkpointer = reverb.checkpointers.DefaultCheckpointer(empty)
            try:
                self._server = reverb.Server([*map(_built, tables)], self.port, checkpointer)
            except (RuntimeError, ValueError) as error:
                raise SettingsError(f"Cannot serve on port {self.port}: {error}") from error
        if listen_to_all:
            _log.warning(
                "Port %d is open on every interface, with no authentication: whoever reaches it "
                "can read and change this run's weights and data.",
                self.port,
            )
            return
        try:
            confine_to_loopback(self.port)
        except OSError as error:
            _log.error(
                "WARNING: PORT %d COULD NOT BE KEPT TO THIS HOST (%s). Whoever reaches it can "
                "read and change this run's weights and data. Close it with a firewall.",
                self.port,
                error,
            )

    def stop(self) -> None:
        self._server.stop()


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
