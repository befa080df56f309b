"""Turns SIGTERM, SIGHUP and Ctrl-C into an orderly exit."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Self

from distributed.run.errors import Interrupted

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Signalled(KeyboardInterrupt):
    """Raised wherever the main thread is. No `except Exception` in an environment swallows it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def raise_on_signals() -> None:
    def leave(signal_number: int, _: FrameType | None) -> None:
        # A second signal would break off the clean-up that the first one began.
        for each in _handled_signals():
            signal.signal(each, lambda *_: None)
        raise Signalled(signal_number)

    for each in _handled_signals():
        signal.signal(each, leave)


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
        """A second signal, or `interrupt`, ends the block wherever it is."""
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
        is_repeated, self.number = self.number is not None, self.number or number
        if is_repeated and self._is_interruptible:
            raise Signalled(number)


def _handled_signals() -> list[signal.Signals]:
    is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [each for each in STOP_SIGNALS if not (each == signal.SIGHUP and is_under_nohup)]
