"""Compiles a module with clang at -Oz, and lets its caller decide which calls are inlined."""

import contextlib
import json
import os
import select
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

CLANG = "clang-19"
_TIMEOUT_S = 600
_POLL_S = 0.05
# LLVM 19 writes the heuristic's answer over this feature, and leaves `inlining_default` at 0.
_HEURISTIC, _UNUSED = "callee_basic_block_count", "inlining_default"


class CompileError(Exception):
    pass


class CallSite(NamedTuple):
    """`heuristic` is what -Oz would do here: 1 to inline. It is none of the `features`."""

    features: np.ndarray
    heuristic: int


def run(*command: Any, folder: Path | None = None) -> str:
    """Returns a program's output."""
    try:
        ended = subprocess.run(
            command, cwd=folder, capture_output=True, errors="replace", timeout=_TIMEOUT_S
        )
    except subprocess.TimeoutExpired as error:
        raise CompileError(str(error)) from None
    if ended.returncode:
        raise CompileError(_first_error(ended.stderr))
    return ended.stdout


def default_size(module: Path) -> int:
    """Returns the size that plain -Oz gives."""
    with tempfile.TemporaryDirectory() as folder:
        run(CLANG, "-Oz", "-c", module, "-o", f"{folder}/module.o")
        return _size_of(f"{folder}/module.o")


class Compilation:
    """One run of clang, which waits at each call site. They talk through two FIFOs.

    Attributes:
        site: The call site that waits for `decide`; None once the module is compiled.
        feature_names: Of `site.features`.
    """

    def __init__(self, module: Path) -> None:
        self._module, self._unread = module, b""
        with contextlib.ExitStack() as stack:
            self._folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="inliner-"))
            self._to_clang = self._fifo(stack, "in", os.O_RDWR)
            self._from_clang = self._fifo(stack, "out", os.O_RDONLY | os.O_NONBLOCK)
            self._poller = select.poll()
            self._poller.register(self._from_clang, select.POLLIN)
            self._clang = stack.enter_context(self._start())
            stack.callback(self._clang.kill)
            header = self._line()
            names = [each["name"] for each in json.loads(header)["features"]] if header else []
            self._width = len(names)
            self._heuristic = names.index(_HEURISTIC) if names else 0
            self._kept = [i for i, name in enumerate(names) if name not in (_HEURISTIC, _UNUSED)]
            self.feature_names = [names[i] for i in self._kept]
            self.site = self._next_site()
            self.close = stack.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def decide(self, inline: int) -> None:
        os.write(self._to_clang, int(inline).to_bytes(8, "little"))
        self.site = self._next_site()

    def size(self) -> int:
        """Returns the size of the object file, once `site` is None."""
        return _size_of(f"{self._folder}/module.o")

    def _fifo(self, stack: contextlib.ExitStack, suffix: str, mode: int) -> int:
        """Opens it without waiting for clang, which may fail before it opens its end."""
        path = f"{self._folder}/channel.{suffix}"
        os.mkfifo(path)
        descriptor = os.open(path, mode)
        stack.callback(os.close, descriptor)
        return descriptor

    def _start(self) -> subprocess.Popen[bytes]:
        options = [
            "-enable-ml-inliner=release",
            f"-inliner-interactive-channel-base={self._folder}/channel",
            "-inliner-interactive-include-default",
        ]
        # clang reads a closed FIFO in an endless loop, so it must end with this process.
        command = ["setpriv", "--pdeathsig=KILL", CLANG, "-Oz", "-c", str(self._module)]
        command += ["-o", f"{self._folder}/module.o"]
        command += [word for option in options for word in ("-mllvm", option)]
        with open(f"{self._folder}/log", "wb") as log:
            return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _next_site(self) -> CallSite | None:
        while line := self._line():
            if line.startswith(b'{"observation"'):
                size = 8 * self._width
                while len(self._unread) <= size:  # A newline follows the features.
                    if not self._read():
                        raise CompileError(f"{CLANG} ended in the middle of {self._module}.")
                values = np.frombuffer(self._unread, "<i8", self._width)
                self._unread = self._unread[size + 1 :]
                return CallSite(values[self._kept].astype(np.float32), int(values[self._heuristic]))
        return None

    def _line(self) -> bytes:
        """Returns nothing once clang has ended."""
        while b"\n" not in self._unread:
            if not self._read():
                return b""
        line, _, self._unread = self._unread.partition(b"\n")
        return line

    def _read(self) -> bool:
        deadline = time.monotonic() + _TIMEOUT_S
        while not self._poller.poll(1000 * _POLL_S) and self._clang.poll() is None:
            if time.monotonic() > deadline:
                raise CompileError(f"{CLANG} is stuck in {self._module}.")
        if data := os.read(self._from_clang, 65_536):
            self._unread += data
        elif self._clang.wait(_TIMEOUT_S):
            log = Path(self._folder, "log").read_text(errors="replace")
            raise CompileError(f"{CLANG} failed on {self._module}: {_first_error(log)}")
        return bool(data)


def _size_of(object_file: str) -> int:
    """Is the column `text` of binutils' size: code, constants and unwind tables."""
    return int(run("size", object_file).splitlines()[1].split()[0])


def _first_error(log: str) -> str:
    lines = log.strip().splitlines() or ["no message"]
    return next((line for line in lines if "error:" in line), lines[-1])
