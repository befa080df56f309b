"""Hands text to child processes without a disk, where a kill would leave its secrets behind."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import IO, Any, Self

from distributed.config.user_code import start_folder
from distributed.launchers.local.child_environ import child_environment
from distributed.process.countdown import wait_for_exit


class MemoryFile:
    """A file that exists for this process, and for a child that is given `descriptor`."""

    def __init__(self, text: str = "") -> None:
        self.descriptor = os.memfd_create("rollcast")
        self.path = f"/proc/self/fd/{self.descriptor}"
        with open(self.path, "w", encoding="utf-8") as file:
            file.write(text)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        os.close(self.descriptor)

    def read(self) -> str:
        with open(self.path, encoding="utf-8", errors="replace") as file:
            return file.read()


def run_module(
    module: str,
    arguments: Sequence[str],
    files: Sequence[MemoryFile],
    log: IO[bytes] | int,
    timeout_s: float,
) -> int | None:
    """Runs `python -m module`. Returns its exit status, or None if it was killed for lateness."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        cwd=start_folder(),
        env=child_environment(),
        pass_fds=[file.descriptor for file in files],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
    ) as process:
        try:
            return wait_for_exit(process, timeout_s)
        finally:
            process.kill()
