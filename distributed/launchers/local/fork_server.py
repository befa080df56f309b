"""A process that imports TensorFlow once, and forks every local role from that.

It saves each role seconds of start-up and most of its memory. When the launcher goes, even by
SIGKILL, the fork server ends the roles. It must start no thread, or forking would not be safe.
"""

import contextlib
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
from typing import Any, NoReturn

import psutil
from setproctitle import setproctitle

from distributed.process.launcher_link import LINK_VARIABLE
from distributed.process.process_id import end_with_parent
from distributed.process.tensorflow_setup import prepare_tensorflow
from distributed.run.counters import Every

LARGEST_MESSAGE = 65_536
GRACE_S = 9.5
"""Roles exit by themselves within 9 s of SIGTERM. One that cannot is killed."""
_SHARED_IMPORTS = (
    "distributed.roles.learner.start",
    "distributed.roles.collector.loop",
    "distributed.roles.evaluator.loop",
    "distributed.roles.server",
    "gymnasium",
)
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


def _serve(channel: socket.socket) -> None:
    children: dict[int, str] = {}
    suspension = _Suspension()
    with contextlib.suppress(ConnectionError):
        while True:
            if select.select([channel], [], [], _POLL_S)[0]:
                content, descriptors, _, _ = socket.recv_fds(channel, LARGEST_MESSAGE, 2)
                if not content:
                    break
                request = json.loads(content)
                if not (pid := os.fork()):
                    channel.close()
                    _become(request, *descriptors)
                children[pid] = request["name"]
                channel.send(json.dumps({"name": request["name"], "pid": pid}).encode())
                for descriptor in descriptors:
                    os.close(descriptor)
            for name, status in _reaped(children):
                channel.send(json.dumps({"name": name, "status": status}).encode())
            suspension.follow_launcher()
    suspension.resume()
    _end(children)


def _reaped(children: dict[int, str]) -> list[tuple[str, int]]:
    ended = []
    while children and (found := os.waitpid(-1, os.WNOHANG))[0]:
        if found[0] in children:
            ended.append((children.pop(found[0]), os.waitstatus_to_exitcode(found[1])))
    return ended


def _end(children: dict[int, str]) -> None:
    start = time.monotonic()
    for pid in children:
        os.kill(pid, signal.SIGTERM)
        os.kill(pid, signal.SIGCONT)
    while children:
        if time.monotonic() - start > GRACE_S:
            for pid in children:
                os.kill(pid, signal.SIGKILL)
        time.sleep(_POLL_S)
        _reaped(children)


def _become(request: dict[str, Any], output: int, link: int) -> NoReturn:
    """Runs a binary, as `python -m` would."""
    status = 1
    try:
        end_with_parent()
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        for stream in (1, 2):
            os.dup2(output, stream)
        os.close(output)
        os.environ[LINK_VARIABLE] = str(link)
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


def _main(channel: socket.socket) -> None:
    prepare_tensorflow()
    gc.disable()  # Collecting during these imports finds nothing, and takes a fifth of their time.
    for module in _SHARED_IMPORTS:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    # A signal to the whole process tree reaches the launcher too, which then ends this properly.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    _serve(channel)
    os._exit(0)


if __name__ == "__main__":
    _main(socket.socket(fileno=int(sys.argv[1])))
