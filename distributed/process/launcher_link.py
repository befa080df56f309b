"""A private channel of JSON lines between `train` and a process that it started."""

import contextlib
import functools
import json
import logging
import os
import queue
import socket
from collections.abc import Callable, Mapping
from typing import Any

from distributed.process.threads import start_thread

LINK_VARIABLE = "ROLLCAST_LINK_FD"
Message = dict[str, Any]


class Link:
    """Sends without ever blocking, and hands what arrives to `deliver`, then None at the end."""

    def __init__(self, channel: socket.socket, deliver: Callable[[Message | None], None]) -> None:
        self._channel = channel
        self._outbox: queue.Queue[bytes | None] = queue.Queue()
        self._sender = start_thread("link-send", self._send_all)
        start_thread("link-receive", self._receive_all, deliver)

    def send(self, kind: str, **content: Any) -> None:
        self._outbox.put(json.dumps({"kind": kind, **content}).encode() + b"\n")

    def close(self, timeout_s: float = 2.0) -> None:
        """Sends what is waiting, for at most `timeout_s`."""
        self._outbox.put(None)
        self._sender.join(timeout_s)
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        self._channel.close()

    def _send_all(self) -> None:
        with contextlib.suppress(OSError):
            for line in iter(self._outbox.get, None):
                self._channel.sendall(line)

    def _receive_all(self, deliver: Callable[[Message | None], None]) -> None:
        with contextlib.suppress(OSError, ValueError), self._channel.makefile("rb") as lines:
            for line in lines:
                deliver(json.loads(line))
        deliver(None)


class Launcher:
    """A role's view of the `train` that started it. Started by hand, it hears nothing.

    Attributes:
        orders: The newest message of each kind that the launcher has sent.
        listeners: Those in this process that stand in for a launcher, by the kind of message.
    """

    def __init__(self, descriptor: str | None) -> None:
        self.orders: dict[str, Mapping[str, Any]] = {}
        self.listeners: Mapping[str, Callable[[Message], None]] = {}
        self._link: Link | None = None
        if descriptor:
            os.set_inheritable(int(descriptor), False)
            self._link = Link(socket.socket(fileno=int(descriptor)), self._remember)

    @property
    def is_present(self) -> bool:
        return self._link is not None

    def tell(self, kind: str, **content: Any) -> None:
        if self._link:
            self._link.send(kind, **content)
        elif listener := self.listeners.get(kind):
            listener({"kind": kind, **content})

    def give_order(self, kind: str) -> None:
        """Lets one of the `listeners` answer."""
        self._remember({"kind": kind})

    def close(self) -> None:
        if self._link:
            self._link.close()

    def _remember(self, message: Message | None) -> None:
        if message:
            self.orders[message["kind"]] = message


@functools.cache
def launcher() -> Launcher:
    return Launcher(os.environ.pop(LINK_VARIABLE, None))


def announce(note: str) -> None:
    """Logs a sentence, and has any launcher show it to the user."""
    logging.getLogger(__name__).info("%s", note)
    launcher().tell("note", text=note)
