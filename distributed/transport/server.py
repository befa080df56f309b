"""A Reverb server over tables that are given as plain values, and the TLS proxy in front of it."""

import asyncio
import contextlib
import os
import socket
import ssl
import tempfile
import uuid
from collections.abc import Sequence
from typing import Any

import reverb
import uvloop

from distributed.config.errors import RollcastError
from distributed.process.threads import start_thread
from distributed.transport.sockets import Listener, poll_strategy, sockets_on, substitute
from distributed.transport.tables import INSTANCE, Table
from distributed.transport.tls import Certificates

_BUFFER_BYTES = 1_000_000


class Server:
    """Serves on `listener` from the moment it is made, until its process ends.

    Attributes:
        local: The address of Reverb itself. With TLS that is a private socket behind the proxy.
    """

    def __init__(
        self, tables: Sequence[Table], listener: Listener, tls_dir: str | None = None
    ) -> None:
        os.environ["GRPC_POLL_STRATEGY"] = poll_strategy()
        self._held = contextlib.ExitStack()
        self._listener = self._held.enter_context(Listener.private()) if tls_dir else listener
        self.local = self._listener.address
        self._start(tables)
        if tls_dir:
            path = self.local.host.removeprefix("unix:")
            proxy = _proxy(listener.socket, Certificates(tls_dir).server, path)
            start_thread("tls-proxy", uvloop.run, proxy)

    def replace(self, tables: Sequence[Table]) -> None:
        """Serves these tables instead, all empty. Clients see a restart."""
        with Listener.private() as spare:  # Reverb shuts down the socket that it has at the end.
            self._listen_on(spare)
            self._server.stop()
        self._start(tables)

    def _start(self, tables: Sequence[Table]) -> None:
        built = [_built(table) for table in (*tables, Table(INSTANCE + uuid.uuid4().hex, "latest"))]
        # Reverb restores from, and deletes from, this folder. It is gone before either matters.
        with socket.socket() as holder, tempfile.TemporaryDirectory() as empty:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("", 0))
            port = holder.getsockname()[1]
            checkpointer = reverb.checkpointers.DefaultCheckpointer(empty)
            self._server = reverb.Server(built, port, checkpointer)
        self._descriptors = [each for each, listens in sockets_on(port).items() if listens]
        with Listener.private() as spare:  # Reverb's own port has been open for a moment.
            self._listen_on(spare)
            if sockets_on(port) or any(table.info.current_size for table in built):
                raise RollcastError(f"A stranger connected to port {port} as the server started.")
        self._listen_on(self._listener)

    def _listen_on(self, listener: Listener) -> None:
        for descriptor in self._descriptors:
            substitute(descriptor, listener.socket)


async def _proxy(listener: socket.socket, context: ssl.SSLContext, path: str) -> None:
    """Takes TLS, which Reverb cannot, and passes each connection on to the socket at `path`."""

    async def connect(requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        answers, server = await asyncio.open_unix_connection(path, limit=_BUFFER_BYTES)
        await asyncio.gather(_copy(requests, server), _copy(answers, client))

    options: dict[str, Any] = {"backlog": socket.SOMAXCONN, "limit": _BUFFER_BYTES}
    proxy = await asyncio.start_server(connect, sock=listener, ssl=context, **options)
    await proxy.serve_forever()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError, RuntimeError), contextlib.closing(writer):
        while content := await reader.read(_BUFFER_BYTES):
            writer.write(content)
            await writer.drain()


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
