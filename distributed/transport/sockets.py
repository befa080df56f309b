"""Reaches the sockets that gRPC opens for Reverb, which has no options for them."""

import contextlib
import os
import socket
from collections.abc import Iterator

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
