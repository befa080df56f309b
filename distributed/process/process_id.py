"""Gives a server in a container a process id that its clients, in other containers, do not have.

Reverb hands a raw pointer to a client that has its process id and that it takes for local, which
is any whose IPv6 address contains `::1`. In a container, every role is process 1 or close to it.
"""

import contextlib
import ctypes
import os
import signal

from distributed.process.shutdown import STOP_SIGNALS
from distributed.process.threads import start_thread

_LOW_IDS = 1_000
_PR_SET_PDEATHSIG = 1


def end_with_parent() -> None:
    """Has the kernel kill this process when the thread that forked it ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def leave_low_process_id(least: int) -> None:
    """Goes on in a child whose id is about `least` or more, if this process's id is low.

    The parent passes signals on, and exits as the child does. Call it before any thread starts.
    """
    if os.getpid() >= _LOW_IDS:
        return
    for _ in range(least):  # Each thread uses up an id.
        thread = start_thread("process-id", lambda: None)
        thread.join()
        if (thread.native_id or 0) >= least:
            break
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    if not (child := os.fork()):
        end_with_parent()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return

    def forward(number: int, _: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, number)

    for number in STOP_SIGNALS:
        signal.signal(number, forward)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os._exit(status if status >= 0 else 128 - status)
