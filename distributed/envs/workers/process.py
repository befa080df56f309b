"""A child process that keeps the end of its output and cannot outlive its parent."""

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence

from distributed.config.errors import SettingsError
from distributed.config.user_code import absolute_path, start_folder
from distributed.process.threads import start_thread

_LOG_TAIL_BYTES = 8192
_REAP_TIMEOUT_S = 5.0
_STDERR = 2
_ONE_THREAD = {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR")
}


class WorkerFailure(Exception):
    """A worker is of no further use. The message continues the sentence "The worker ..."."""


def find_program(setting: str, name: str) -> str:
    """Returns the absolute path of a program that is given as a path or by its name on PATH."""
    path = str(absolute_path(name))
    if not os.path.isfile(path):
        path = shutil.which(name) or path
    if os.path.isdir(path):
        raise SettingsError(f"{setting}: {name} is a folder. Name the program inside it.")
    if not os.path.exists(path):
        raise SettingsError(f"{setting}: {name} does not exist. Correct the path.")
    if not os.access(path, os.X_OK):
        raise SettingsError(f"{setting}: {name} is not executable. Run: chmod +x {name}")
    # Links stay unresolved: a virtual environment's python is a link to the system's.
    return os.path.abspath(path)


class WorkerProcess:
    """A process and all that it starts, in a session of their own that Ctrl-C does not reach."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        pass_fds: Sequence[int] = (),
        echo: bool = False,
    ) -> None:
        """Starts `command`. With `echo`, its output also goes to our standard error."""
        far_end, near_end = os.pipe()
        self._lifeline = os.fdopen(near_end, "wb")
        try:
            self._child = subprocess.Popen(
                command,
                cwd=start_folder(),
                env={**environment, **_ONE_THREAD},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                pass_fds=(*pass_fds, far_end),
                start_new_session=True,
            )
            _kill_on_hangup(far_end, self._child.pid)
        except (OSError, ValueError) as error:
            self._lifeline.close()
            raise WorkerFailure(
                f"could not be run: {error}. Check that it is built for this machine, "
                "or is a script that starts with a #! line."
            ) from None
        finally:
            os.close(far_end)
        self.pid = self._child.pid
        self._tail = b""
        self._reader = start_thread(f"worker-{self.pid}-log", self._read_output, echo)

    @property
    def log_tail(self) -> str:
        """The end of the output so far; after `stop`, the very end."""
        return self._tail.decode(errors="replace").strip()

    def wait(self, timeout_s: float) -> str | None:
        """Waits for the process to end. Returns how it did, or None if it is still there."""
        deadline = time.monotonic() + timeout_s
        while not (end := self._end()):
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.005)
        return end

    def _end(self) -> str | None:
        try:
            # WNOWAIT leaves a zombie, so that the group's id cannot be reused before `stop`.
            end = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:  # The program around us ignores SIGCHLD, or reaps every child.
            return "exited"
        if end is None:
            return None
        if end.si_code == os.CLD_EXITED:
            return f"exited with status {end.si_status}"
        return f"was ended by signal {end.si_status} ({signal.strsignal(end.si_status)})"

    def stop(self, grace_s: float = 0.0) -> None:
        """Gives the process `grace_s` to exit, then kills its group. Safe to repeat."""
        if self._lifeline.closed:
            return
        try:
            self.wait(grace_s)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._lifeline.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # Stuck inside a device driver.
            self._child.wait(_REAP_TIMEOUT_S)
        self._reader.join(1.0)

    def _read_output(self, echo: bool) -> None:
        assert self._child.stdout is not None
        with self._child.stdout as output:
            while chunk := output.read(65_536):
                self._tail = (self._tail + chunk)[-_LOG_TAIL_BYTES:]
                if echo:
                    with contextlib.suppress(OSError):
                        os.write(_STDERR, chunk)


def _kill_on_hangup(read_end: int, group: int) -> None:
    """Has the kernel kill a process group as soon as a pipe's write end closes.

    Unlike PR_SET_PDEATHSIG this follows the parent process rather than the thread that forked,
    reaches grandchildren, and runs no code in the child, which only has to inherit `read_end`.
    """
    fcntl.fcntl(read_end, fcntl.F_SETOWN, -group)
    fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)
