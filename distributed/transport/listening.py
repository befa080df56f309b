"""Guards a server's port, because Reverb shares a busy one and listens on every interface."""

import contextlib
import ipaddress
import socket
from collections.abc import Iterator

from distributed.config.errors import SettingsError
from distributed.transport.sockets import own_sockets


def reserve_port(port: int = 0) -> socket.socket:
    """Binds a port without listening: a server can still take it, and nothing else will."""
    family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
    holder = socket.socket(family)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if family == socket.AF_INET6:
        holder.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    try:
        holder.bind(("", port))
    except OSError as error:
        holder.close()
        raise SettingsError(
            f"Cannot serve on port {port}: {error.strerror}. Stop what holds it, "
            "or give another --port."
        ) from None
    return holder


def confine_to_loopback(port: int) -> None:
    """Shuts other hosts out of this process's server. Raises `OSError` if it cannot."""
    confined = False
    for each in _own_sockets(port):
        if each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            each.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            confined = True
    if not confined:
        raise OSError("its listening socket was not found")
    # Another host may have connected in the moment before.
    for each in _own_sockets(port):
        with contextlib.suppress(OSError):
            peer = ipaddress.ip_address(each.getpeername()[0].removeprefix("::ffff:"))
            if not peer.is_loopback:
                each.shutdown(socket.SHUT_RDWR)


def _own_sockets(port: int) -> Iterator[socket.socket]:
    for each in own_sockets():
        with contextlib.suppress(OSError):  # gRPC has closed it since.
            if each.getsockname()[1] == port:
                yield each
