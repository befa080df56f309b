"""A process that imports the libraries once, and forks local roles from that.

One has TensorFlow. A light one, for collectors, has not.

It saves each role its start-up and most of its memory. When the launcher goes, even by
SIGKILL, the fork server ends the roles. It must start no thread, or forking would not be safe,
and keep no file open, whose descriptor a role may need.
"""

import contextlib
import ctypes
import fcntl
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

import psutil
from setproctitle import setproctitle

from distributed.process.installation import has_reverb
from distributed.process.launcher_link import LINK_VARIABLE
from distributed.process.startup import prepare_tensorflow
from distributed.reporting.records.counters import Every

LARGEST_MESSAGE = 65_536
GRACE_S = 9.5
"""Roles exit by themselves within 9 s of SIGTERM. One that cannot is killed."""
_LIGHT_IMPORTS = (
    "distributed.roles.collector.loop",
    "distributed.binaries.common.entry_point",
    "distributed.binaries.common.role_setup",
    "gymnasium",
)
_TENSORFLOW_IMPORTS = (
    "distributed.roles.learner.start",
    "distributed.roles.evaluator.loop",
    "distributed.algorithms.ppo.builder",
    "tf2onnx.convert",
)
_MOST_FILES = 8
_PR_SET_PDEATHSIG = 1
_POLL_S = 0.02
_SUSPENSION_POLL_S = 0.1


class _Suspension:
    """Stops the roles and all that they started while the launcher is stopped, as by Ctrl-Z."""

    def __init__(self) -> None:
        self._launcher = psutil.Process(os.getppid())
        self._suspended: list[psutil.Process] = []
        self._is_due = Every(_SUSPENSION_POLL_S, time.monotonic()).due

    def follow_launcher(self) -> None:
        if not self._is_due(time.monotonic()):
            return
        with contextlib.suppress(psutil.Error):
            if self._launcher.status() != psutil.STATUS_STOPPED:
                self.resume()
            elif not self._suspended:
                for _ in range(2):  # A role may have started a worker since the first listing.
                    self._suspend(psutil.Process().children(recursive=True))

    def resume(self) -> None:
        while self._suspended:
            with contextlib.suppress(psutil.Error):
                self._suspended.pop().resume()

    def _suspend(self, processes: list[psutil.Process]) -> None:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.suspend()
                self._suspended.append(process)


class _Children:
    """The roles that are running, by process id, each with its `group` and `name`."""

    def __init__(self) -> None:
        self.roles: dict[int, dict[str, Any]] = {}
        self._kill_at: dict[int, float] = {}

    def end(self, group: int) -> None:
        if group not in self._kill_at:
            self._kill_at[group] = time.monotonic() + GRACE_S
            self._signal(group, signal.SIGTERM)
            self._signal(group, signal.SIGCONT)

    def poll(self) -> list[dict[str, Any]]:
        """Kills those that are late, and returns the news of roles and groups that have ended."""
        news = []
        while self.roles and (found := os.waitpid(-1, os.WNOHANG))[0]:
            if role := self.roles.pop(found[0], None):
                news.append(role | {"status": os.waitstatus_to_exitcode(found[1])})
        for group, kill_at in list(self._kill_at.items()):
            if not self._pids(group):
                del self._kill_at[group]
                news.append({"group": group, "ended": True})
            elif time.monotonic() > kill_at:
                self._signal(group, signal.SIGKILL)
        return news

    def _pids(self, group: int) -> list[int]:
        return [pid for pid, role in self.roles.items() if role["group"] == group]

    def _signal(self, group: int, number: int) -> None:
        for pid in self._pids(group):
            os.kill(pid, number)


def _serve(channel: socket.socket) -> None:
    children = _Children()
    suspension = _Suspension()
    with contextlib.suppress(ConnectionError):
        while True:
            news = []
            if select.select([channel], [], [], _POLL_S)[0]:
                content, descriptors, _, _ = socket.recv_fds(channel, LARGEST_MESSAGE, _MOST_FILES)
                if not content:
                    break
                if (request := json.loads(content)).get("end"):
                    children.end(request["group"])
                elif pid := os.fork():
                    children.roles[pid] = {key: request[key] for key in ("group", "name")}
                    news.append(children.roles[pid] | {"pid": pid})
                else:
                    channel.close()
                    _become(request, *descriptors)
                for descriptor in descriptors:
                    os.close(descriptor)
            for each in news + children.poll():
                channel.send(json.dumps(each).encode())
            suspension.follow_launcher()
    suspension.resume()
    for role in children.roles.values():
        children.end(role["group"])
    while children.roles:
        time.sleep(_POLL_S)
        children.poll()


def _renumbered(link: int, files: Sequence[int], wanted: Sequence[int]) -> int:
    """Gives the files the descriptors that the launcher has for them. Returns the link's."""
    above = max([link, *files, *wanted]) + 1
    moved = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, above) for descriptor in (link, *files)]
    for descriptor in (link, *files):
        os.close(descriptor)
    for descriptor, number in zip(moved[1:], wanted, strict=True):
        os.dup2(descriptor, number)
        os.close(descriptor)
    return moved[0]


def _become(request: dict[str, Any], output: int, link: int, *files: int) -> NoReturn:
    """Runs a binary, as `python -m` would."""
    status = 1
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # It ends with this process.
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        for stream in (1, 2):
            os.dup2(output, stream)
        os.close(output)
        os.environ.update(request["variables"])
        os.environ[LINK_VARIABLE] = str(_renumbered(link, files, request["files"]))
        module = f"distributed.binaries.{request['binary']}"
        sys.argv[1:] = request["flags"]
        setproctitle(" ".join([sys.executable, "-m", module, *request["flags"]]))
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _main(channel: socket.socket, *, is_light: bool) -> None:
    if not is_light:
        prepare_tensorflow()
    gc.disable()  # Collecting during these imports finds nothing, and takes a fifth of their time.
    servers = ("distributed.roles.server",) if has_reverb() else ()
    for module in _LIGHT_IMPORTS if is_light else _TENSORFLOW_IMPORTS + servers + _LIGHT_IMPORTS:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    # A signal to the whole process tree reaches the launcher too, which then ends this properly.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    _serve(channel)
    os._exit(0)


if __name__ == "__main__":
    _main(socket.socket(fileno=int(sys.argv[1])), is_light="light" in sys.argv)
