"""A run whose programs a benchmark starts one by one, and watches through its summary."""

import contextlib
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from benchmarks.processes import RunError, rollcast, running
from distributed.storage.directory import RunDirectory
from tests.support.ports import reserve_port

Summary = Mapping[str, Any]

_TIMEOUT_S = 180.0
_STARTED_AT_ONCE = 8


class Run:
    """Programs that share a gin file and a run directory."""

    def __init__(self, folder: Path, stack: contextlib.ExitStack, gin: str) -> None:
        self.gin_file, self.directory = folder / "run.gin", RunDirectory(folder / "run")
        self.gin_file.write_text(gin)
        self.shared_flags = [f"--gin_files={self.gin_file}"]
        self._folder, self._stack = folder, stack
        self._logs: dict[subprocess.Popen[bytes], Path] = {}
        self._addresses: list[str] = []
        self.collectors: list[psutil.Process] = []
        self._replay_port, self.variables_port = self._new_port(), self._new_port()

    def start_role(self, name: str, *flags: str) -> psutil.Process:
        return self._start(rollcast(name, *self.shared_flags, *flags))

    def start_servers_and_learner(self) -> dict[str, psutil.Process]:
        flags = {
            "replay_server": [f"--port={self._replay_port}"],
            "variable_server": [f"--port={self.variables_port}"],
            "learner": [f"--root_dir={self.directory.root}", *self.client_flags()],
        }
        return {name: self.start_role(name, *own) for name, own in flags.items()}

    def start_relay(self) -> psutil.Process:
        """The collectors that start later share the relays."""
        upstream = f"--variable_container_server_address={self._addresses[1]}"
        return self.start_role("weights_relay", f"--port={self._new_port()}", upstream)

    def start_collectors(self, count: int) -> None:
        """Starts more collectors, a few at a time, so that those at work are not starved."""
        relays = [[f"--weights_address={each}"] for each in self._addresses[2:]] or [[]]
        for _ in range(count):
            task = len(self.collectors)
            if task % _STARTED_AT_ONCE == 0:
                self.until(lambda now: now["gauges"]["collectors"] == len(self.collectors))
            flags = [f"--task={task}", *self.client_flags(), *relays[task % len(relays)]]
            self.collectors.append(self.start_role("collector", *flags))

    def kill_collectors(self) -> None:
        """Ends them all at once, since hundreds would take minutes to leave one after another."""
        for collector in self.collectors:
            with contextlib.suppress(psutil.NoSuchProcess):
                collector.kill()

    def until(self, holds: Callable[[Summary], bool]) -> Summary:
        deadline = time.monotonic() + _TIMEOUT_S
        while not ((summary := self.directory.read_summary()).get("gauges") and holds(summary)):
            for process, log in self._logs.items():
                if process.poll() is not None:
                    raise RunError(f"A program exited with status {process.returncode}", log)
                if time.monotonic() > deadline:
                    raise RunError(f"The run is stuck at {summary.get('gauges')}", log)
            time.sleep(0.1)
        return summary

    def warmed_up(self, collectors: int, updates: int) -> Summary:
        joined = self.until(lambda now: now["gauges"]["collectors"] == collectors)
        return self.until(lambda now: now["updates"] >= joined["updates"] + updates)

    def after(self, first: Summary, seconds: float) -> Summary:
        """The run's clock stands at the end of an update, so the window holds whole updates."""
        return self.until(lambda now: now["elapsed_s"] - first["elapsed_s"] >= seconds)

    def client_flags(self) -> list[str]:
        return [
            f"--replay_buffer_server_address={self._addresses[0]}",
            f"--variable_container_server_address={self._addresses[1]}",
            f"--server_timeout={_TIMEOUT_S}",
        ]

    def _new_port(self) -> int:
        port: int = self._stack.enter_context(reserve_port()).getsockname()[1]
        self._addresses.append(f"127.0.0.1:{port}")
        return port

    def _start(self, command: Sequence[str]) -> psutil.Process:
        log = self._folder / f"{len(self._logs)}.log"
        process = self._stack.enter_context(running(command, log))
        self._logs[process] = log
        return psutil.Process(process.pid)


@contextlib.contextmanager
def new_run(gin: str) -> Iterator[Run]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        run = Run(Path(folder), stack, gin)
        try:
            yield run
        finally:
            run.kill_collectors()


def grown(first: Summary, last: Summary, fate: str) -> int:
    return int(last["steps"][fate] - first["steps"][fate])


def trained_per_s(first: Summary, last: Summary) -> float:
    return grown(first, last, "trained") / (last["elapsed_s"] - first["elapsed_s"])
