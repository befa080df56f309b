"""Free ports for servers that a test or a benchmark starts."""

import socket


def reserve_port() -> socket.socket:
    """Binds a port without listening: a server can still take it, and nothing else will."""
    has_ipv6 = socket.has_dualstack_ipv6()
    holder = socket.socket(socket.AF_INET6 if has_ipv6 else socket.AF_INET)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if has_ipv6:
        holder.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    holder.bind(("", 0))
    return holder
