"""Starts every thread, so that each has a name and none can fail unnoticed."""

import contextlib
import contextvars
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from threading import Thread
from typing import Any

from distributed.config.errors import RollcastError

_process_faults: list[RollcastError] = []
_faults = contextvars.ContextVar("faults", default=_process_faults)
_log = logging.getLogger(__name__)


def start_thread(name: str, target: Callable[..., object], *arguments: Any) -> Thread:
    """Runs `target` on a daemon thread. What it raises is raised again by `check_threads`."""
    faults = _faults.get()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            target(*arguments)
        except RollcastError as error:
            faults.append(error)
        except Exception as error:
            fault = RollcastError(f"The thread {name!r} failed: {type(error).__name__}: {error}")
            fault.__cause__ = error
            faults.append(fault)
            _log.info("The thread %r failed.", name, exc_info=True)

    thread = Thread(target=context.run, args=[run], name=name, daemon=True)
    thread.start()
    return thread


def call_on_thread(name: str, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """Calls `function` on a daemon thread, which is left behind if it hangs."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    start_thread(name, run)
    return outcome


def check_threads() -> None:
    """Raises the first fault of a thread, from then on. Every role's loop calls it."""
    if faults := _faults.get():
        raise faults[0]


@contextlib.contextmanager
def separate_thread_faults() -> Iterator[None]:
    """Keeps the faults of threads that start in the block from other runs in this process."""
    token = _faults.set([])
    try:
        yield
    finally:
        _faults.reset(token)
