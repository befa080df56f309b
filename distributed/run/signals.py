"""Turns SIGTERM and Ctrl-C into an orderly exit."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Signalled(KeyboardInterrupt):
    """Raised wherever the main thread is. No `except Exception` in an environment swallows it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def raise_on_signals() -> None:
    def leave(signal_number: int, _: FrameType | None) -> None:
        # A second signal would break off the clean-up that the first one began.
        for each in _SIGNALS:
            signal.signal(each, lambda *_: None)
        raise Signalled(signal_number)

    for each in _SIGNALS:
        signal.signal(each, leave)


@contextlib.contextmanager
def deferred_signals() -> Iterator[Callable[[], int | None]]:
    """Holds signals back, and yields a function that returns the one that came, if any."""
    received: list[int] = []
    handled = _SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = {each: signal.signal(each, lambda n, _: received.append(n)) for each in handled}
    try:
        yield lambda: received[0] if received else None
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
