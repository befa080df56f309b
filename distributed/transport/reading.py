"""Puts a timeout on Reverb's reads, which ignore signals and wait forever on a dead server."""

import queue
from collections.abc import Callable
from typing import Any

from distributed.process.threads import start_thread


class Reader:
    """Makes one blocking call at a time on a daemon thread.

    When `channel()` changes, a call that is stuck on the old channel is made again on the new.
    """

    def __init__(self, name: str, call: Callable[[], Any], channel: Callable[[], object]) -> None:
        self._name, self._call, self._channel = name, call, channel
        self._asked = False
        self._answers: queue.Queue[Any] = queue.Queue()
        self._start()

    def read(self, timeout_s: float) -> Any:
        """Returns the answer, or None after `timeout_s`.

        The call goes on after a timeout, and the next `read` gets its answer, so nothing is lost.
        """
        if self._channel() != self._started_on:
            self._questions.put(False)
            self._start()
        if not self._asked and self._answers.empty():
            self._asked = True
            self._questions.put(True)
        try:
            questions, answer = self._answers.get(timeout=timeout_s)
        except queue.Empty:
            return None
        self._asked &= questions is not self._questions
        return answer

    def _start(self) -> None:
        self._started_on, self._asked = self._channel(), False
        self._questions: queue.Queue[bool] = queue.Queue()
        start_thread(self._name, self._answer_all, self._questions)

    def _answer_all(self, questions: "queue.Queue[bool]") -> None:
        while questions.get():
            self._answers.put((questions, self._call()))
