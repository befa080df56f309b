"""Starts the roles of a run one by one, as real processes that can be killed and frozen."""

import contextlib
import csv
import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event

from distributed.launchers.local.children import child_environment
from distributed.launchers.local.role_processes import FORK_SERVER, Processes
from distributed.process.startup import tensorflow_variables
from distributed.storage.directory import RunDirectory
from tests.support.namespaces import Host
from tests.support.ports import reserve_port

TIMEOUT_S = 400.0
"""Only a hang, or a machine with dozens of processes to a core, comes near this."""
SERVERS = ("replay_server", "variable_server")
SCALED_OUT = ("replay_server-0", "replay_server-1", "variable_server", "weights_relay")
_SLEEPY = (
    "Env.id = 'tests.support.known_answers:Sleepy'",
    "Run.total_timesteps = 100_000_000",
    "Run.log_freq = 1",
    "Run.xla = False",
    "Policy.net_arch = [8]",
    "Evaluation.freq = 0",
    "Evaluation.episodes = 1",
    "Evaluation.video = False",
)
SLEEPY_PPO = (
    *_SLEEPY,
    "Collection.envs_per_collector = 2",
    "Collection.unroll_length = 8",
    "PPO.n_steps = 32",
    "PPO.batch_size = 32",
    "PPO.n_epochs = 1",
    "PPO.horizon = 'short'",
)
"""A run that costs little CPU, and goes on until it is told to stop."""
SLEEPY_SAC = (
    *_SLEEPY,
    "Run.algorithm = 'sac'",
    "Env.kwargs = {'action': 'box'}",
    "SAC.batch_size = 16",
    "SAC.buffer_size = 2_000",
    "SAC.pool_size = 512",
    "SAC.learning_starts = 100",
    "SAC.horizon = 'short'",
)
_Value = TypeVar("_Value")


def wait_for(what: str, find: Callable[[], _Value], timeout_s: float = TIMEOUT_S) -> _Value:
    """Returns the first result of `find` that is true."""
    deadline = time.monotonic() + timeout_s
    while not (found := find()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout_s:g} s in vain for {what}.")
        time.sleep(0.05)
    return found


class ForkServer(Processes):
    """Forks binaries from one import of TensorFlow, on `host` if one is given."""

    def __init__(self, host: Host | None = None) -> None:
        self.host = host
        self.statuses: dict[str, int] = {}
        self.serials = itertools.count()
        with self.on_host():
            super().__init__(child_environment() | tensorflow_variables(convolutions=False))
        threading.Thread(target=self._note_exits, daemon=True).start()

    def on_host(self) -> contextlib.AbstractContextManager[None]:
        return self.host.entered() if self.host else contextlib.nullcontext()

    def _note_exits(self) -> None:
        while (report := self.reports.get()).name != FORK_SERVER:
            if report.message["kind"] == "exit":
                self.statuses[report.name] = report.message["status"]


class Process:
    """One start of a binary."""

    def __init__(
        self, fork_server: ForkServer, binary: str, flags: Sequence[str], log: Path
    ) -> None:
        self._fork_server, self._name, self.log_path = fork_server, log.stem, log
        fork_server.logs[self._name].write_to(log)
        with fork_server.on_host():  # The light fork server starts with the first collector.
            fork_server.start(self._name, binary, flags, is_light=binary == "collector")

    @property
    def status(self) -> int | None:
        return self._fork_server.statuses.get(self._name)

    @property
    def pid(self) -> int | None:
        """None once it has ended."""
        pids = self._fork_server.pids
        wait_for(f"{self._name} to start", lambda: self._name in pids or self.status is not None)
        return pids.get(self._name)

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def send(self, signal_number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            if pid := self.pid:
                os.kill(pid, signal_number)

    def kill(self) -> None:
        self.send(signal.SIGKILL)
        self.wait()

    def order(self, kind: str) -> None:
        self._fork_server.order(self._name, kind)

    def wait(self, timeout_s: float = TIMEOUT_S) -> int:
        """Returns the exit status, once the log is complete."""
        wait_for(f"{self._name} to end", lambda: self.status is not None, timeout_s)
        self._fork_server.logs[self._name].tail()
        return self._fork_server.statuses[self._name]

    def wait_to_log(self, text: str, times: int = 1) -> None:
        wait_for(f"{text!r} in {self.log_path}", lambda: self.log.count(text) >= times)


class Cluster(contextlib.AbstractContextManager["Cluster"]):
    """The roles of one run, by names such as "learner" and "collector-2".

    Each reaches the servers at a loopback address of its own, so that it can be cut off alone.
    """

    def __init__(
        self,
        fork_server: ForkServer,
        folder: Path,
        bindings: Sequence[str],
        *flags: str,
        servers: Sequence[str] = SERVERS,
    ) -> None:
        """`flags` are for every role. `servers` may name several shards, and a relay."""
        self.directory = RunDirectory(folder / "run")
        self.roles: dict[str, Process] = {}
        self._fork_server, self._folder = fork_server, folder
        self._flags = [*(f"--gin_bindings={binding}" for binding in bindings), *flags]
        self._started: list[Process] = []
        self._addresses: dict[str, str] = {}
        folder.mkdir(parents=True, exist_ok=True)
        with fork_server.on_host():
            self._holders = {name: reserve_port() for name in servers}
        self.ports = {name: holder.getsockname()[1] for name, holder in self._holders.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        for process in self._started:
            process.kill()
        for holder in self._holders.values():
            holder.close()

    def __getitem__(self, name: str) -> Process:
        return self.roles[name]

    def start(self, name: str, *flags: str, fork_server: ForkServer | None = None) -> Process:
        """`flags` come last, so they replace those that wire the role up."""
        binary = name.partition("-")[0]
        wiring = self._wiring(name, binary)
        self.roles[name] = self.run(binary, *self._flags, *wiring, *flags, fork_server=fork_server)
        return self.roles[name]

    def start_all(
        self, *others: str, collectors: int = 2, learner_flags: Sequence[str] = ()
    ) -> None:
        self.start("learner", *learner_flags)
        for name in (*self.ports, *others):
            self.start(name)
        for task in range(collectors):
            self.start(f"collector-{task}", f"--task={task}")

    def run(self, binary: str, *flags: str, fork_server: ForkServer | None = None) -> Process:
        """Starts a binary with these flags and no others."""
        log = self._folder / f"{binary}-{next(self._fork_server.serials)}.log"
        self._started.append(Process(fork_server or self._fork_server, binary, flags, log))
        return self._started[-1]

    def address_flags(self, host: str = "127.0.0.1") -> list[str]:
        shards = [f"{host}:{port}" for name, port in self.ports.items() if "replay" in name]
        return [
            f"--replay_buffer_server_address={','.join(shards)}",
            f"--variable_container_server_address={host}:{self.ports['variable_server']}",
        ]

    def cut_off(self, name: str) -> None:
        """Silently drops all that the role exchanges with the others, until `reconnect`."""
        if name in self.ports:
            others, port = "127.0.1.0/24", self.ports[name]
            matches = [f"ip daddr {others} tcp dport {port}", f"ip saddr {others} tcp sport {port}"]
        else:
            matches = [f"ip {side} {self._addresses[name]}" for side in ("saddr", "daddr")]
        self.host().cut(name, *matches)

    def reconnect(self, name: str) -> None:
        self.host().heal(name)

    def log_tails(self) -> str:
        return "\n".join(f"--- {each.log_path}\n{each.log[-2_000:]}" for each in self._started)

    def summary(self) -> dict[str, Any]:
        return self.directory.read_summary()

    def train_on(self, updates: int = 3) -> dict[str, Any]:
        """Waits until the newest learner has published so many more times; returns the summary."""
        learner = self["learner"]
        pid = learner.pid

        def summary_past(version: int) -> dict[str, Any]:
            if learner.status is not None:
                raise AssertionError(f"The learner has ended with {learner.status}.")
            summary = self.summary()
            is_its_own = summary.get("state") == "running" and summary["learner"]["pid"] == pid
            return summary if is_its_own and summary["policy_version"] > version else {}

        first = wait_for("the learner's summary", lambda: summary_past(-1))["policy_version"]
        return wait_for("training to go on", lambda: summary_past(first + updates - 1))

    def finish(self) -> dict[str, int]:
        """Has the learner end the run, and returns the exit status of every role."""
        self["learner"].order("stop")
        return {name: process.wait() for name, process in self.roles.items()}

    def host(self) -> Host:
        if not self._fork_server.host:
            raise ValueError("Only a fork server on a Host of its own can be cut.")
        return self._fork_server.host

    def _wiring(self, name: str, binary: str) -> list[str]:
        if binary in SERVERS:
            return [f"--port={self.ports[name]}", "--linger=5"]
        host = self._addresses.setdefault(name, f"127.0.1.{len(self._addresses) + 1}")
        replay, variables = self.address_flags(host)
        root = f"--root_dir={self.directory.root}"
        port = self.ports.get("weights_relay")
        relay = [f"--weights_address={host}:{port}"] if port else []
        return {
            "learner": [root, replay, variables],
            "collector": [replay, variables, *relay],
            "weights_relay": [f"--port={port}", "--linger=5", variables],
            "evaluator": [root, variables],
        }[binary]


def flaws_in_records(directory: RunDirectory) -> list[str]:
    """Names steps that do not balance, and doubled or backward ones in CSV and TensorBoard."""
    summary, flaws = directory.read_summary(), []
    steps = summary["steps"]
    if steps["received"] != sum(steps[n] for n in ("trained", "stale", "duplicate", "unused")):
        flaws.append(f"the steps do not balance: {steps}")
    series = {"metrics.csv": _steps_in(directory.root / "metrics.csv"), **_events(directory)}
    for name, each in series.items():
        if not each or each != sorted(set(each)) or each[-1] > summary["env_steps"]:
            flaws.append(f"{name} has no, doubled or backward steps: {each}")
    episodes = _steps_in(directory.monitor)
    if episodes != sorted(episodes) or len(episodes) != summary["episodes"]:
        flaws.append(f"monitor.csv has {len(episodes)} rows for {summary['episodes']} episodes")
    return flaws


def _steps_in(path: Path) -> list[int]:
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    return [int(row["env_steps"]) for row in csv.DictReader(lines)]


def _events(directory: RunDirectory) -> dict[str, list[int]]:
    steps: dict[str, list[int]] = {"TensorBoard's train/policy_lag": []}
    for path in sorted(directory.root.glob("tensorboard/events.*")):
        for event in map(Event.FromString, RawEventFileLoader(str(path)).Load()):
            for value in event.summary.value:
                steps.setdefault(f"TensorBoard's {value.tag}", []).append(event.step)
    return steps
