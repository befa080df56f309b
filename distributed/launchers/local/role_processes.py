"""The launcher's handles on the fork server, and on the roles of a run that are forked from it."""

import collections
import contextlib
import functools
import itertools
import json
import os
import queue
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from distributed.config.credentials import hide_credentials
from distributed.config.user_code import start_folder
from distributed.launchers.local import fork_server
from distributed.process.deadlines import wait_for_exit
from distributed.process.launcher_link import Link, Message
from distributed.process.threads import Thread, separate_thread_faults, start_thread
from distributed.transport.sockets import LISTENER_VARIABLE, Listener

_MOST_HELD = 1_000_000
_TAIL = 3_000
FORK_SERVER = "fork_server"
_LEAVING_S = fork_server.GRACE_S + 5
OnNews = Callable[[Mapping[str, Any]], None]
"""Is given a role's `name` with its `pid` or its exit `status`, or that the group has `ended`.
It is given an empty dict once the fork server is gone."""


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


class Report(NamedTuple):
    """A message from a role. That of the kind "exit" has a `status`, and is its last."""

    name: str
    message: Message


class ForkServer:
    """One import of the libraries. Several runs may share it, each as a numbered group of roles.

    One that `is_light` has no TensorFlow.
    """

    def __init__(self, environment: Mapping[str, str], *, is_light: bool = False) -> None:
        self.environment = environment
        self.log = RoleLog()
        self.is_gone = False
        self._groups: dict[int, OnNews] = {}
        self._numbers = itertools.count()
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        output = self.log.new_pipe()
        arguments = [str(theirs.fileno()), *["light"] * is_light]
        with theirs:
            # In a session of their own, the roles get Ctrl-C only through the launcher.
            self._process = subprocess.Popen(
                [sys.executable, "-uP", "-m", fork_server.__name__, *arguments],
                cwd=start_folder(),
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        os.close(output)
        start_thread("fork-server-reports", self._follow)

    def add_group(self, on_news: OnNews) -> int:
        number = next(self._numbers)
        self._groups[number] = on_news
        if self.is_gone:
            on_news({})
        return number

    def remove_group(self, number: int) -> None:
        del self._groups[number]

    def request(self, content: Mapping[str, Any], descriptors: Sequence[int] = ()) -> None:
        with contextlib.suppress(OSError):  # If it has died, that news is on the way.
            socket.send_fds(self._channel, [json.dumps(content).encode()], descriptors)

    def close(self) -> None:
        """Ends every role, and waits for that. It is safe to repeat."""
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        self._process.terminate()  # Ends it during its imports. Later it ends the roles first.
        if wait_for_exit(self._process, _LEAVING_S) is None:
            self._process.kill()
            self._process.wait()
        self._channel.close()

    def _follow(self) -> None:
        with contextlib.suppress(OSError):
            while content := self._channel.recv(fork_server.LARGEST_MESSAGE):
                news = json.loads(content)
                if on_news := self._groups.get(news["group"]):
                    on_news(news)
        self.is_gone = True
        for on_news in self._groups.copy().values():
            on_news({})


class SharedForkServers:
    """Gives runs a fork server for their environment variables, and starts one where none lives.

    Attributes:
        variables: Are added to the environment of every role.
        check: Raises what should end all these runs.
    """

    def __init__(self, variables: Mapping[str, str], check: Callable[[], None]) -> None:
        self.variables, self.check = variables, check
        self._started: list[tuple[object, ForkServer]] = []
        self._lock = threading.Lock()

    def for_environment(self, environment: Mapping[str, str], *, is_light: bool) -> ForkServer:
        wanted = environment, is_light
        with self._lock:
            for kind, server in self._started:
                if kind == wanted and not server.is_gone:
                    return server
            with separate_thread_faults():  # Its threads outlive the run that comes first.
                server = ForkServer({**environment, **self.variables}, is_light=is_light)
            self._started.append((wanted, server))
            return server

    def close(self) -> None:
        for _, server in self._started:
            server.close()


class _Group(NamedTuple):
    """Those roles of a run that one fork server has."""

    server: ForkServer
    number: int
    has_ended: threading.Event


class Processes(contextlib.AbstractContextManager["Processes"]):
    """The roles of one run. Leaving the context ends them, and waits for that.

    Attributes:
        reports: What the roles say, in order.
        logs: Their output, by name.
        pids: The process id of each that is running, by name.
    """

    def __init__(
        self,
        environment: Mapping[str, str],
        variables: Mapping[str, str] | None = None,
        files: Sequence[int] = (),
        shared: SharedForkServers | None = None,
        started: ForkServer | None = None,
    ) -> None:
        """Imports TensorFlow under `environment`. `variables` are set in each role after that.

        Every role has the open `files` under the same descriptors as here. A server that was
        `started` ahead is taken over if it has that environment, and is closed otherwise.
        """
        self.reports: queue.Queue[Report] = queue.Queue()
        self.logs: dict[str, RoleLog] = collections.defaultdict(RoleLog)
        self.pids: dict[str, int] = {}
        self._links: dict[str, tuple[Link, threading.Event]] = {}
        self._variables = dict(variables or {})
        self._files = files
        self._environment = environment
        self._shared = shared
        self._groups: dict[bool, _Group] = {}
        if started and started.environment != environment:
            started.close()
            started = None
        self._add_group(is_light=False, server=started)

    def __exit__(self, *exception: Any) -> None:
        for server, number, _ in self._groups.values():  # All at once, before waiting for any.
            server.request({"group": number, "end": True})
        for server, number, has_ended in self._groups.values():
            if self._shared:
                has_ended.wait(_LEAVING_S)
                server.remove_group(number)
            else:
                server.close()
        for name, (link, drained) in self._links.items():
            drained.wait(1.0)
            link.close()
            self.logs[name].tail()

    def start(
        self,
        name: str,
        binary: str,
        flags: Sequence[str],
        listener: Listener | None = None,
        *,
        is_light: bool = False,
    ) -> None:
        """Starts a role. A server may be given its `listener`. A light one has no TensorFlow."""
        group = self._groups.get(is_light) or self._add_group(is_light=is_light)
        variables = dict(self._variables)
        files = list(self._files)
        if listener:
            variables[LISTENER_VARIABLE] = f"{listener.socket.fileno()} {listener.address}"
            files.append(listener.socket.fileno())
        ours, theirs = socket.socketpair()
        drained = threading.Event()

        def deliver(message: Message | None) -> None:
            if message is None:
                drained.set()
            else:
                self.reports.put(Report(name, message))

        if name in self._links:
            self._links[name][0].close()
        self._links[name] = Link(ours, deliver), drained
        output = self.logs[name].new_pipe()
        request = {"group": group.number, "name": name, "binary": binary, "flags": list(flags)}
        request |= {"variables": variables, "files": files}
        with theirs:
            group.server.request(request, [output, theirs.fileno(), *files])
        os.close(output)

    def order(self, name: str, kind: str, **content: Any) -> None:
        self._links[name][0].send(kind, **content)

    def write_logs_to(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for name in self._links:
            self.logs[name].write_to(folder / f"{name}.log")

    def _add_group(self, *, is_light: bool, server: ForkServer | None = None) -> _Group:
        if self._shared:
            server = self._shared.for_environment(self._environment, is_light=is_light)
        server = server or ForkServer(self._environment, is_light=is_light)
        has_ended = threading.Event()
        number = server.add_group(functools.partial(self._on_news, server.log, has_ended))
        self._groups[is_light] = _Group(server, number, has_ended)
        return self._groups[is_light]

    def _on_news(self, log: RoleLog, has_ended: threading.Event, news: Mapping[str, Any]) -> None:
        if "pid" in news:
            self.pids[news["name"]] = news["pid"]
        elif "status" in news:
            del self.pids[news["name"]]
            self._links[news["name"]][1].wait(1.0)
            self.reports.put(Report(news["name"], {"kind": "exit", "status": news["status"]}))
        else:
            has_ended.set()
            if not news:
                self.logs[FORK_SERVER] = log
                self.reports.put(Report(FORK_SERVER, {"kind": "exit", "status": None}))
