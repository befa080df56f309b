"""Lets one simulator build in over loopback TCP, which every engine can speak."""

import hmac
import logging
import secrets
import selectors
import socket
import struct

from distributed.envs.workers.channel import WATCH_INTERVAL_S, Deadline
from distributed.envs.workers.messages import HEADER, Kind
from distributed.envs.workers.process import WorkerFailure, WorkerProcess

PROTOCOL_VERSION = 2
"""Every earlier version is spoken too."""

_LOG = logging.getLogger(__name__)
# The same in every version of the protocol, so that a mismatch can always be named.
_HELLO = struct.Struct("<I32s")
_HELLO_HEADER = HEADER.pack(Kind.HELLO, _HELLO.size)
_HELLO_BYTES = HEADER.size + _HELLO.size
_MOST_CALLERS = 16


class Handshake:
    """A port that is open until the build has shown its token.

    Any local process can connect, so a caller without the token is dropped and the wait goes on.
    """

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self._port = self._listener.getsockname()[1]
        self._token = secrets.token_hex(16)
        self._callers: dict[socket.socket, bytes] = {}
        self._selector = selectors.PollSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._refusal = ""
        self.version = PROTOCOL_VERSION

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that tell a build how to get in."""
        return {"ROLLCAST_PORT": str(self._port), "ROLLCAST_TOKEN": self._token}

    def check_run(self, process: WorkerProcess, deadline: Deadline) -> socket.socket:
        """Returns the build's connection, just after its HELLO."""
        while True:
            end, late = process.wait(0), not deadline.left_s
            # Looks once more after either, since a HELLO that is already here says more.
            for _ in range(3 if end or late else 1):
                if connection := self._serve_callers():
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    return connection
            if end or late:
                raise WorkerFailure(self._explain_absence(end, deadline))

    def close(self) -> None:
        self._selector.close()
        for each in (self._listener, *self._callers):
            each.close()

    def _serve_callers(self) -> socket.socket | None:
        ready = {key.fileobj for key, _ in self._selector.select(WATCH_INTERVAL_S)}
        for caller in [caller for caller in self._callers if caller in ready]:
            if self._hear(caller):
                self._forget(caller)
                return caller
        if self._listener in ready:
            self._accept()
        return None

    def _accept(self) -> None:
        try:
            caller, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        if len(self._callers) == _MOST_CALLERS:
            self._forget(next(iter(self._callers))).close()
        self._callers[caller] = b""
        self._selector.register(caller, selectors.EVENT_READ)

    def _hear(self, caller: socket.socket) -> bool:
        """Reads what a caller has sent. Returns whether that completes the build's HELLO."""
        try:
            more = caller.recv(_HELLO_BYTES - len(self._callers[caller]))
        except ConnectionError:
            more = b""
        said = self._callers[caller] = self._callers[caller] + more
        if not said:
            self._forget(caller).close()
        elif not more or not _HELLO_HEADER.startswith(said[: HEADER.size]):
            self._refuse(caller, f"a malformed HELLO message, which began {said[:16]!r}")
        elif len(said) == _HELLO_BYTES:
            version, token = _HELLO.unpack_from(said, HEADER.size)
            if not hmac.compare_digest(token, self._token.encode()):
                self._refuse(caller, "a token other than ROLLCAST_TOKEN")
            elif not 1 <= version <= PROTOCOL_VERSION:
                raise WorkerFailure(
                    f"speaks version {version} of the wire protocol, and this Rollcast speaks "
                    f"versions 1 to {PROTOCOL_VERSION}. Rebuild it, or install the Rollcast it is "
                    "for."
                )
            else:
                self.version = version
                return True
        return False

    def _refuse(self, caller: socket.socket, what: str) -> None:
        if not self._refusal:
            _LOG.warning("Dropped a connection to port %d that sent %s.", self._port, what)
        self._refusal = what
        self._forget(caller).close()

    def _forget(self, caller: socket.socket) -> socket.socket:
        self._selector.unregister(caller)
        del self._callers[caller]
        return caller

    def _explain_absence(self, end: str | None, deadline: Deadline) -> str:
        if self._refusal:
            return f"sent {self._refusal}, and {end or f'nothing valid within {deadline}'}."
        if end:
            return f"{end} before it connected."
        what = "connected but sent no whole HELLO" if self._callers else "never connected"
        return (
            f"{what} within {deadline}. A build must connect to 127.0.0.1 on the port in "
            "ROLLCAST_PORT and send HELLO: see docs/simulators.md."
        )
