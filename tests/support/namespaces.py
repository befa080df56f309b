"""Hosts of a test's own: network namespaces with no route out, and firewalls inside them."""

import contextlib
import ctypes
import os
import shutil
import subprocess
from collections.abc import Iterator
from typing import Any, Self

_CLONE_NEWNET = 0x40000000
_LIBC = ctypes.CDLL(None, use_errno=True)


def why_unavailable() -> str | None:
    if os.geteuid():
        return "network namespaces need root"
    if not all(map(shutil.which, ("ip", "nft", "unshare"))):
        return "network namespaces need the packages iproute2, nftables and util-linux"
    if subprocess.run(["unshare", "--net", "true"], capture_output=True, timeout=30).returncode:
        return "this container may not make network namespaces"
    return None


class Host(contextlib.AbstractContextManager["Host"]):
    """A namespace that has only loopback. It has no name, so it goes with its last process."""

    def __init__(self) -> None:
        with _returning():
            _checked(_LIBC.unshare(_CLONE_NEWNET))
            self._descriptor = _current()
        self._run("ip", "link", "set", "lo", "up")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        os.close(self._descriptor)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """The sockets, threads and processes that this thread makes in the block live there."""
        with _returning():
            _checked(_LIBC.setns(self._descriptor, _CLONE_NEWNET))
            yield

    def connect(self, address: str, other: "Host", other_address: str) -> None:
        """Lays a cable between two hosts, and gives them these IPv4 addresses."""
        theirs = f"/proc/{os.getpid()}/fd/{other._descriptor}"
        self._run("ip", "link", "add", "eth0", "type", "veth", "peer", "eth0", "netns", theirs)
        for host, own in ((self, address), (other, other_address)):
            host._run("ip", "address", "add", f"{own}/24", "dev", "eth0")
            host._run("ip", "link", "set", "eth0", "up")

    def cut(self, name: str, *matches: str) -> None:
        """Silently drops the packets that meet any of these nftables matches, until `heal`."""
        rules = "".join(f"{match} drop; " for match in matches)
        chain = f"chain cut {{ type filter hook input priority 0; {rules} }}"
        self._run("nft", f"table inet cut-{name} {{ {chain}; }}")

    def heal(self, name: str) -> None:
        self._run("nft", f"delete table inet cut-{name}")

    def _run(self, *command: str) -> None:
        with self.entered():
            subprocess.run(command, check=True, timeout=60)


@contextlib.contextmanager
def _returning() -> Iterator[None]:
    home = _current()
    try:
        yield
    finally:
        _checked(_LIBC.setns(home, _CLONE_NEWNET))
        os.close(home)


def _current() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def _checked(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
