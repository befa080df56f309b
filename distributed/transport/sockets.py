"""The sockets that servers listen on, and how Reverb is made to use one.

Reverb itself can only listen on every interface, for every user of the host.
"""

import contextlib
import ctypes
import os
import re
import select
import socket
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

from distributed.config.errors import SettingsError
from distributed.transport.addresses import Address

LISTENER_VARIABLE = "ROLLCAST_LISTENER"
"""The descriptor and the address of a socket that the launcher has made for this server."""
_KEEP_ALIVE_S = 60
_EPOLL_ADD, _EPOLL_DELETE = 1, 2


class Listener(NamedTuple):
    """A listening socket, and its address for processes of this host."""

    socket: socket.socket
    address: Address

    @classmethod
    def on_port(cls, port: int, *, to_all: bool) -> Self:
        """Listens on a port, for all hosts or for this one. Port 0 takes a free one."""
        try:
            try:
                bound = _bound_to_port(port, "", b"" if to_all else b"lo")
            except PermissionError:  # Before Linux 5.7, only root may choose an interface.
                bound = _bound_to_port(port, "" if to_all else "127.0.0.1", b"")
            bound.listen(socket.SOMAXCONN)
        except OSError as error:
            raise SettingsError(
                f"Cannot serve on port {port}: {error.strerror}. Stop what holds it, "
                "or give another --port."
            ) from None
        return cls(bound, Address("127.0.0.1", bound.getsockname()[1], "--port"))

    @classmethod
    @contextlib.contextmanager
    def private(cls) -> Iterator[Self]:
        """Yields a Unix socket that no other user can reach, and that leaves no file behind.

        Its only name is a descriptor of this process, which the kernel shows to no other user.
        """
        with socket.socket(socket.AF_UNIX) as bound, contextlib.ExitStack() as stack:
            with tempfile.TemporaryDirectory() as folder:
                inside = os.open(folder, os.O_PATH)
                stack.callback(os.close, inside)
                path = f"/proc/self/fd/{inside}/socket"  # The folder's own may be too long.
                bound.bind(path)
                os.chmod(path, 0o600)
                name = os.open(path, os.O_PATH)
                stack.callback(os.close, name)
            bound.listen(socket.SOMAXCONN)
            yield cls(bound, Address(f"unix:{os.path.realpath('/proc/self')}/fd/{name}", 0, ""))

    @classmethod
    def inherited(cls) -> Self | None:
        """Returns the launcher's socket, if this process was given one."""
        descriptor, _, address = os.environ.pop(LISTENER_VARIABLE, "").partition(" ")
        given = descriptor and socket.socket(fileno=int(descriptor))
        return cls(given, Address.parse(address, "--port")) if given else None


def _bound_to_port(port: int, host: str, interface: bytes) -> socket.socket:
    has_ipv6 = not host and socket.has_dualstack_ipv6()
    bound = socket.socket(socket.AF_INET6 if has_ipv6 else socket.AF_INET)
    if has_ipv6:
        bound.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    if interface:
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, interface)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # Each connection inherits these.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEP_ALIVE_S)
    bound.bind((host, port))
    return bound


def poll_strategy() -> str:
    """Names an engine of gRPC's with which `substitute` works on this kernel."""
    with select.epoll() as probe, socket.socket() as watched:
        probe.register(watched)
        return "epoll1" if _epoll_entries(watched.fileno()) else "poll"


def sockets_on(port: int) -> dict[int, int]:
    """Returns the descriptor of each socket of ours on a port, and whether it is listening."""
    found = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            each = socket.socket(fileno=descriptor)
            try:
                if each.getsockname()[1:2] == (port,):
                    found[descriptor] = each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
            finally:
                each.detach()
    return found


def substitute(descriptor: int, listener: socket.socket) -> None:
    """Puts a socket in the place of the one that gRPC listens on, in its epoll sets too."""
    listener.setblocking(False)
    entries = _epoll_entries(descriptor)
    control = ctypes.CDLL(None, use_errno=True).epoll_ctl
    for epoll in entries:
        control(epoll, _EPOLL_DELETE, descriptor, None)
    os.dup2(listener.fileno(), descriptor, inheritable=False)
    for epoll, event in entries.items():
        if control(epoll, _EPOLL_ADD, descriptor, event):
            raise OSError(ctypes.get_errno(), "gRPC cannot be given the server's socket")


def _epoll_entries(descriptor: int) -> dict[int, bytes]:
    """Returns the `epoll_event` of a descriptor in each epoll set that has it."""
    entries = {}
    pattern = rf"^tfd: +{descriptor} events: +(\w+) data: +(\w+)"
    for path in Path("/proc/self/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            if found := re.search(pattern, path.read_text(), re.MULTILINE):
                entries[int(path.name)] = struct.pack("=IQ", int(found[1], 16), int(found[2], 16))
    return entries
