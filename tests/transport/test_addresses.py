import pytest

from distributed.config.errors import SettingsError
from distributed.transport.addresses import Address


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        (" LocalHost:8008 ", "localhost:8008"),
        ("unix:/proc/7/fd/9", "unix:/proc/7/fd/9"),
        ("127.0.0.2:1", "127.0.0.2:1"),
        ("[::1]:8008", "[::1]:8008"),
        ("[::ffff:127.0.0.1]:8008", "[::ffff:127.0.0.1]:8008"),
        ("[2001:db8::1]:8008", "[2001:db8::1]:8008"),
        ("replay_server-0.run.invalid:65535", "replay_server-0.run.invalid:65535"),
        ("127.example.invalid:8008", "127.example.invalid:8008"),
    ],
)
def test_an_address_as_people_type_it(typed, clean):
    assert str(Address.parse(typed, "--flag")) == clean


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
