"""Starts the programs that a benchmark measures, and leaves none of them behind."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_STOP_S = 60


class RunError(Exception):
    """A measured program failed. The message ends with the end of its log."""

    def __init__(self, what: str, log: Path) -> None:
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-20:])
        super().__init__(f"{what}. Its log ends:\n{tail}")


def rollcast(command: str, *flags: str, python: str = sys.executable) -> list[str]:
    return [python, "-m", f"distributed.binaries.{command}", *flags]


@contextlib.contextmanager
def running(
    command: Sequence[str], log: Path, variables: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs `command` while the block lasts, then asks it to stop, then ends what is left."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env={**os.environ, **(variables or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_S)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait(_STOP_S)


def run_to_end(
    what: str,
    command: Sequence[str],
    log: Path,
    timeout_s: float,
    variables: Mapping[str, str] | None = None,
) -> None:
    """Runs `command`, and raises RunError unless it succeeds in time."""
    with running(command, log, variables) as process:
        try:
            status = process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            raise RunError(f"{what} did not end in {timeout_s:,.0f} s", log) from None
    if status:
        raise RunError(f"{what} exited with status {status}", log)


def exit_on_sigterm() -> None:
    """Makes SIGTERM unwind as Ctrl-C does, so that `running` gets to clean up."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
