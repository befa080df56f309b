"""Guards the sockets that gRPC opens for Reverb, which has no options for them.

Reverb shares a busy port, listens on every interface, and keeps a stalled connection.
"""

import contextlib
import ipaddress
import os
import socket
from collections.abc import Iterator

from distributed.config.errors import SettingsError
from distributed.transport.addresses import Address

_RETRANSMITS = 2  # Its place in Linux's tcp_info.


def own_sockets() -> Iterator[socket.socket]:
    """Lends out each of this process's internet sockets, until the next is asked for."""
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        try:
            each = socket.socket(fileno=descriptor)
        except OSError:
            continue
        try:
            if each.family in (socket.AF_INET, socket.AF_INET6):
                yield each
        finally:
            each.detach()


def drop_stalled_connections(server: Address) -> None:
    """Ends the connections to this server whose data goes unacknowledged, so gRPC makes new ones.

    TCP would retry for a quarter of an hour, at intervals of up to two minutes.
    """
    try:
        hosts = {found[4][0] for found in socket.getaddrinfo(server.host, server.port)}
    except OSError:
        return
    for each in own_sockets():
        with contextlib.suppress(OSError):
            info = each.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _RETRANSMITS + 1)
            host, port = each.getpeername()[:2]
            # Shards on other hosts have the same port.
            is_to_it = port == server.port and not hosts.isdisjoint(
                {host, host.removeprefix("::ffff:")}
            )
            if is_to_it and info[_RETRANSMITS]:
                each.shutdown(socket.SHUT_RDWR)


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
