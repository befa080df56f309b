import socket

import pytest

from distributed.config.errors import SettingsError
from distributed.transport.addresses import Address


@pytest.mark.parametrize(
    ("typed", "clean", "loopback"),
    [
        (" LocalHost:8008 ", "localhost:8008", True),
        ("127.0.0.2:1", "127.0.0.2:1", True),
        ("[::1]:8008", "[::1]:8008", True),
        ("[::ffff:127.0.0.1]:8008", "[::ffff:127.0.0.1]:8008", True),
        ("[2001:db8::1]:8008", "[2001:db8::1]:8008", False),
        ("replay_server-0.run.invalid:65535", "replay_server-0.run.invalid:65535", False),
        ("127.example.invalid:8008", "127.example.invalid:8008", False),
    ],
)
def test_an_address_as_people_type_it(typed, clean, loopback):
    address = Address.parse(typed, "--flag")
    assert (str(address), address.is_loopback) == (clean, loopback)


@pytest.mark.parametrize(
    "typed",
    [
        *(None, "", "localhost", "localhost:", "8008", ":8008", "[::1]", "::1:8008", "[::1:8008"),
        *("host:0", "host:65536", "host:port", "my host:8008", "a:1,b:2", "host:8008?x"),
        *("grpc://host:8008", "me:hunter2@host:8008"),
    ],
)
def test_anything_else_is_shown_the_right_form(typed):
    with pytest.raises(SettingsError, match=r"^--flag.*HOST:PORT") as caught:
        Address.parse(typed, "--flag")
    assert "hunter2" not in str(caught.value)


def test_whether_something_listens():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        address = Address(*server.getsockname(), "--flag")
        assert not address.accepts_connections()
        server.listen()
        assert address.accepts_connections(timeout_s=30)
