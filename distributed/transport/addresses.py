"""Server addresses as people type them."""

import re
import urllib.parse
from typing import NamedTuple

from distributed.config.errors import SettingsError


class Address(NamedTuple):
    """Where a server is, the flag that said so, and any certificates to reach it with.

    A Unix socket has its path in `host`, after "unix:", and the port 0.
    """

    host: str
    port: int
    flag: str
    tls_dir: str | None = None

    def __str__(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @classmethod
    def parse(cls, text: str | None, flag: str) -> "Address":
        example = "HOST:PORT, such as localhost:8008 or [::1]:8008"
        if not text:
            raise SettingsError(f"{flag} is required. Give it as {example}.")
        if re.fullmatch(r"unix:/[\w/]+", text):  # As `status` shows it for a run of `train`.
            return cls(text, 0, flag)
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

    @classmethod
    def parse_list(cls, text: str | None, flag: str) -> tuple["Address", ...]:
        parts = (text or "").split(",")
        if len(parts) > 1 and not all(map(str.strip, parts)):
            raise SettingsError(f"{flag}={text} has a comma too many.")
        addresses = tuple(cls.parse(part, flag) for part in parts)
        if address := next((each for each in addresses if addresses.count(each) > 1), None):
            raise SettingsError(f"{flag} names {address} twice.")
        return addresses


class Servers(NamedTuple):
    """The addresses of each shard of the replay, and of the variable server."""

    replay: tuple[Address, ...]
    variables: Address
