"""Reverb listens on the socket that it is given, and on no other."""

import contextlib
import socket
import subprocess
import sys

import psutil
import pytest

from distributed.transport import sockets
from distributed.transport.addresses import Address
from distributed.transport.connection import Connection
from distributed.transport.sockets import Listener
from tests.support.cluster import TIMEOUT_S, wait_for

SERVE = """
import sys
from distributed.transport import server, sockets, tables
server.poll_strategy = lambda: sys.argv[1]
with sockets.Listener.private() as listener:
    serving = server.Server(tables.relay_tables(), listener)
    print(listener.address, flush=True)
    for _ in sys.stdin:
        serving.replace(tables.relay_tables())
"""


@pytest.mark.parametrize("engine", ["epoll1", "poll"])
def test_a_private_server_has_no_port_and_keeps_its_address_when_it_is_replaced(engine):
    command, pipe = [sys.executable, "-c", SERVE, engine], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as host:
        try:
            address = Address.parse(host.stdout.readline().strip(), "--at")
            with contextlib.closing(Connection("test", "relay", address, TIMEOUT_S, 0.05)) as relay:
                relay.wait_until_answering()
                first = relay.instance
                print(file=host.stdin, flush=True)
                wait_for("the new tables", lambda: relay.instance != first)
            assert psutil.Process(host.pid).net_connections("inet") == []
        finally:
            host.kill()


def test_where_no_interface_may_be_chosen_a_port_is_still_kept_to_loopback(monkeypatch):
    class OldKernels(socket.socket):
        def setsockopt(self, level, option, value):
            if (level, option) == (socket.SOL_SOCKET, socket.SO_BINDTODEVICE):
                raise PermissionError
            super().setsockopt(level, option, value)

    monkeypatch.setattr(sockets.socket, "socket", OldKernels)
    with Listener.on_port(0, to_all=False).socket as listening:
        assert listening.getsockname()[0] == "127.0.0.1"
