"""What a process does on SIGTERM, SIGHUP or Ctrl-C, and how it exits."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import NoReturn, Self

from distributed.config.credentials import hide_credentials
from distributed.config.errors import Interrupted, RollcastError, RunFailed
from distributed.process.launcher_link import launcher
from distributed.process.threads import start_thread

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_S = 4.0
_LATE_HANDLERS_S = 5.0

when_late: list[Callable[[Interrupted], None]] = []
"""Each is called, on a thread of its own, if the process still runs `_GRACE_S` after a signal."""


class Signalled(KeyboardInterrupt):
    """Raised wherever the main thread is. No `except Exception` in an environment swallows it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def raise_on_signals() -> None:
    def on_signal(signal_number: int, _: FrameType | None) -> None:
        # A second signal would break off the clean-up that the first one began.
        for each in _handled_signals():
            signal.signal(each, lambda *_: None)
        raise Signalled(signal_number)

    for each in _handled_signals():
        signal.signal(each, on_signal)


class DeferredSignals:
    """Holds signals back while it is entered, if that is on the main thread.

    Attributes:
        number: The first signal that came, if any.
    """

    def __init__(self) -> None:
        self.number: int | None = None
        self._is_interruptible = False

    def __enter__(self) -> Self:
        is_main = threading.current_thread() is threading.main_thread()
        handled = _handled_signals() if is_main else []
        self._handlers = {each: signal.signal(each, self._receive) for each in handled}
        return self

    def __exit__(self, *exception: object) -> None:
        for each, handler in self._handlers.items():
            signal.signal(each, handler)

    def check(self) -> None:
        if self.number:
            raise Interrupted(self.number)

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """Lets a second signal, or `interrupt`, end the block wherever it is."""
        with contextlib.suppress(Signalled):
            try:
                self._is_interruptible = True
                yield
            finally:
                self._is_interruptible = False

    def interrupt(self) -> None:
        """Repeats the signal that came, if the main thread is in an `interruptible` block."""
        if self.number and self._is_interruptible:
            signal.pthread_kill(threading.main_thread().ident or 0, self.number)

    def _receive(self, number: int, _: FrameType | None) -> None:
        is_repeated = self.number is not None
        self.number = self.number or number
        if is_repeated and self._is_interruptible:
            raise Signalled(number)


def _handled_signals() -> list[signal.Signals]:
    is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [each for each in STOP_SIGNALS if not (each == signal.SIGHUP and is_under_nohup)]


def exit_with(error: RollcastError | None, *, at_once: bool = False) -> NoReturn:
    """Exits, telling the user and the launcher of `error`, if there is one."""
    if error:
        message = hide_credentials(str(error))
        launcher().tell("error", message=message, is_own=not isinstance(error, RunFailed))
        with contextlib.suppress(OSError):
            print(message if error.exit_status > 128 else f"Error: {message}", file=sys.stderr)
    launcher().close()
    status = error.exit_status if error else 0
    # Threads that are blocked inside gRPC could abort an orderly interpreter shutdown.
    if not at_once and "distributed.transport.connection" not in sys.modules:
        sys.exit(status)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def enforce_shutdown_deadline(is_stuck: Callable[[], bool] = lambda: True) -> None:
    """Makes the process exit within 10 s of a signal, whatever its main thread is doing.

    Python runs a handler only on the main thread, and not during a call such as an update. Call
    this once, on that thread, after the handlers are set. A process is given more time
    for as long as `is_stuck` is false.
    """
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    # A signal to a process that an environment forks is none to this one.
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    start_thread("shutdown-deadline", _await_signal, reading, is_stuck)


def _await_signal(descriptor: int, is_stuck: Callable[[], bool]) -> None:
    while (number := os.read(descriptor, 1)[0]) not in STOP_SIGNALS:
        pass
    interruption = Interrupted(number)
    time.sleep(_GRACE_S)
    for handler in when_late:
        start_thread("late-shutdown", handler, interruption)
    time.sleep(_LATE_HANDLERS_S)
    while not is_stuck():
        time.sleep(_GRACE_S)
    exit_with(interruption, at_once=True)
