"""A role's output, without its secrets, held back until the run directory may be written to."""

import contextlib
import os
import threading
from pathlib import Path

from distributed.config.credentials import hide_credentials
from distributed.process.threads import Thread, start_thread

_MOST_HELD = 1_000_000
_TAIL = 3_000


class RoleLog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._path: Path | None = None
        self._held = self._tail = b""
        self._reader: Thread | None = None

    def new_pipe(self) -> int:
        """Returns a descriptor for a process to write to."""
        reading, writing = os.pipe()
        self._reader = start_thread("role-log", self._read_all, reading)
        return writing

    def write_to(self, path: Path) -> None:
        with self._lock:
            self._path = path
        self._append(b"")

    def tail(self) -> str:
        """Returns the last output of a process that has ended."""
        if self._reader:
            self._reader.join(1.0)
        return self._tail.decode(errors="replace").strip()

    def _read_all(self, descriptor: int) -> None:
        """Passes on whole lines, so that no secret is cut in two before it is hidden."""
        with open(descriptor, encoding="utf-8", errors="backslashreplace", newline="") as pipe:
            while line := pipe.readline(_MOST_HELD):
                self._append(hide_credentials(line).encode())

    def _append(self, content: bytes) -> None:
        with self._lock:
            self._tail = (self._tail + content)[-_TAIL:]
            self._held = (self._held + content)[-_MOST_HELD:]
            if self._path:
                with contextlib.suppress(OSError), self._path.open("ab") as file:
                    file.write(self._held)
                    self._held = b""
