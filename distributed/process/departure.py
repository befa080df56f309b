"""Makes a role leave within 10 s of SIGTERM or Ctrl-C, whatever its main thread is doing.

Python runs a signal's handler only on the main thread, and not during a call such as an update.
"""

import os
import signal
import threading
import time
from collections.abc import Callable

from distributed.process.exits import leave_with
from distributed.process.shutdown import STOP_SIGNALS
from distributed.run.errors import Interrupted

_PATIENCE_S = 4.0
_LAST_WORDS_S = 5.0

when_late: list[Callable[[Interrupted], None]] = []
"""Each is called, on a thread of its own, if the process is still there after `_PATIENCE_S`."""


def enforce_departure(is_stuck: Callable[[], bool] = lambda: True) -> None:
    """Call it once, on the main thread, after the signals have got their handlers.

    A process is given more time for as long as `is_stuck` is false.
    """
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    # A signal to a process that an environment forks is none to this one.
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    threading.Thread(target=_await_signal, args=(reading, is_stuck), daemon=True).start()


def _await_signal(descriptor: int, is_stuck: Callable[[], bool]) -> None:
    while (number := os.read(descriptor, 1)[0]) not in STOP_SIGNALS:
        pass
    interruption = Interrupted(number)
    time.sleep(_PATIENCE_S)
    for last_words in when_late:
        threading.Thread(target=last_words, args=(interruption,), daemon=True).start()
    time.sleep(_LAST_WORDS_S)
    while not is_stuck():
        time.sleep(_PATIENCE_S)
    leave_with(interruption, at_once=True)
