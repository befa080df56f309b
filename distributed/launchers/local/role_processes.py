"""The launcher's handle on the fork server and on the roles forked from it."""

import collections
import contextlib
import json
import os
import queue
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from distributed.launchers.local import fork_server
from distributed.launchers.local.role_log import RoleLog
from distributed.process.countdown import wait_for_exit
from distributed.process.launcher_link import Link, Message
from distributed.process.threads import start_thread
from distributed.run.user_code import start_folder

FORK_SERVER = "fork_server"
_LEAVING_S = fork_server.GRACE_S + 5


class Report(NamedTuple):
    """A message from a role. That of the kind "exit" has a `status`, and is its last."""

    name: str
    message: Message


class Processes(contextlib.AbstractContextManager["Processes"]):
    """Leaving the context ends every role, and waits for that.

    Attributes:
        reports: What the roles say, in order.
        logs: Their output, by name.
        pids: The process id of each that is running, by name.
    """

    def __init__(self, environment: Mapping[str, str], descriptors: Sequence[int] = ()) -> None:
        """Every role inherits `descriptors`."""
        self.reports: queue.SimpleQueue[Report] = queue.SimpleQueue()
        self.logs: dict[str, RoleLog] = collections.defaultdict(RoleLog)
        self.pids: dict[str, int] = {}
        self._links: dict[str, tuple[Link, threading.Event]] = {}
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        output = self.logs[FORK_SERVER].new_pipe()
        with theirs:
            # In a session of their own, the roles get Ctrl-C only through the launcher.
            self._fork_server = subprocess.Popen(
                [sys.executable, "-uP", "-m", fork_server.__name__, str(theirs.fileno())],
                cwd=start_folder(),
                env=environment,
                pass_fds=[theirs.fileno(), *descriptors],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        os.close(output)
        start_thread("fork-server-reports", self._follow_fork_server)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        self._fork_server.terminate()  # Ends it during its imports. Later it ends the roles first.
        if wait_for_exit(self._fork_server, _LEAVING_S) is None:
            self._fork_server.kill()
            self._fork_server.wait()
        for name, (link, drained) in self._links.items():
            drained.wait(1.0)
            link.close()
            self.logs[name].tail()
        self._channel.close()

    def start(self, name: str, binary: str, flags: Sequence[str]) -> None:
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
        request = json.dumps({"name": name, "binary": binary, "flags": list(flags)}).encode()
        # If the fork server has died, its report is on the way.
        with theirs, contextlib.suppress(OSError):
            socket.send_fds(self._channel, [request], [output, theirs.fileno()])
        os.close(output)

    def order(self, name: str, kind: str, **content: Any) -> None:
        self._links[name][0].send(kind, **content)

    def write_logs_to(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for name in self._links:
            self.logs[name].write_to(folder / f"{name}.log")

    def _follow_fork_server(self) -> None:
        with contextlib.suppress(OSError):
            while content := self._channel.recv(fork_server.LARGEST_MESSAGE):
                news = json.loads(content)
                if "pid" in news:
                    self.pids[news["name"]] = news["pid"]
                    continue
                del self.pids[news["name"]]
                self._links[news["name"]][1].wait(1.0)
                self.reports.put(Report(news["name"], {"kind": "exit", "status": news["status"]}))
        self.reports.put(Report(FORK_SERVER, {"kind": "exit", "status": None}))
