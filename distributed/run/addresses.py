"""Server addresses as people type them."""

import dataclasses
import ipaddress
import re
import socket
import urllib.parse
from typing import NamedTuple

from distributed.run.errors import SettingsError


class Address(NamedTuple):
    """Where a server is, and the flag that said so."""

    host: str
    port: int
    flag: str

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host.removeprefix("::ffff:")).is_loopback
        except ValueError:
            return self.host == "localhost"

    @classmethod
    def parse(cls, text: str | None, flag: str) -> "Address":
        example = "HOST:PORT, such as localhost:8008 or [::1]:8008"
        if not text:
            raise SettingsError(f"{flag} is required. Give it as {example}.")
        if re.search(r"[@/?#]", text):
            raise SettingsError(f"{flag} takes no scheme, user or path. Give it as {example}.")
        try:
            parts = urllib.parse.urlsplit(f"//{text.strip()}")
            host, port = parts.hostname, parts.port
        except ValueError:
            host = port = None
        if not (host and port and re.fullmatch(r"[\w.:%-]+", host)):
            raise SettingsError(f"{flag}={text} lacks a host or a valid port. Give {example}.")
        return cls(host, port, flag)

    def accepts_connections(self, timeout_s: float = 1.0) -> bool:
        try:
            socket.create_connection((self.host, self.port), timeout_s).close()
        except (OSError, UnicodeError):
            return False
        return True


@dataclasses.dataclass(frozen=True)
class Servers:
    replay: Address
    variables: Address
