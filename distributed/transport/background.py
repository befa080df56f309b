"""Reads and writes in the background, since Reverb's calls wait forever on a dead server."""

import logging
import queue
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import reverb

from distributed.process.threads import start_thread

# From 50 on, Reverb logs a warning for every ten items.
_MOST_UNDER_WAY = 48
_log = logging.getLogger(__name__)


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
        self._started_on = self._channel()
        self._asked = False
        self._questions: queue.Queue[bool] = queue.Queue()
        start_thread(self._name, self._answer_all, self._questions)

    def _answer_all(self, questions: "queue.Queue[bool]") -> None:
        while questions.get():
            self._answers.put((questions, self._call()))


class Writer:
    """Inserts items in the background, on whatever `client()` is. One thread uses it at a time.

    Reverb resends what a short outage interrupts. After a long one the client is another, and
    those items are dropped, as they would be out of date, unless `resend` is set. That holds on
    to every item until a `flush`, and sends only the first few before it.
    """

    def __init__(
        self, client: Callable[[], reverb.Client | None], tags: Mapping[str, bytes], *, resend: bool
    ) -> None:
        """Takes `tags`, which has by table what is appended to each item."""
        self._client, self._tags, self._resend = client, tags, resend
        self._bound_to: reverb.Client | None = None
        self._writer: reverb.TrajectoryWriter | None = None
        self._unconfirmed: list[tuple[str, bytes, float]] = []
        self._sent = 0

    def put(self, table: str, content: bytes, priority: float = 1.0) -> None:
        """Returns at once. The item may arrive twice, or not at all if the server is away."""
        item = table, content + self._tags.get(table, b""), priority
        if self._resend:
            self._unconfirmed.append(item)
            self._bind()
        elif self._bind():
            self._insert(*item)

    def flush(self, timeout_s: float, but: int = 0) -> bool:
        """Waits until all `but` so many items have arrived. After False, call it again."""
        deadline = time.monotonic() + timeout_s
        while writer := self._bind():
            has_more = len(self._unconfirmed) > self._sent
            left = 0 if has_more else but
            try:
                # 0 would wait forever.
                writer.flush(left, max(1, int((deadline - time.monotonic()) * 1000)))
            except reverb.DeadlineExceededError:
                return False
            except (RuntimeError, ValueError) as error:
                self._give_up(error)
                break
            arrived = max(0, self._sent - left)
            del self._unconfirmed[:arrived]
            self._sent -= arrived
            if not has_more:
                return True
        time.sleep(timeout_s)
        return False

    @property
    def has_unconfirmed(self) -> bool:
        return bool(self._unconfirmed)

    def take_unconfirmed(self) -> list[tuple[str, bytes, float]]:
        """Gives up on the items that are held, and returns them as they were put."""
        items = self._unconfirmed
        self._unconfirmed = []
        self._sent = 0
        self._bound_to = self._writer = None
        return [(t, content.removesuffix(self._tags.get(t, b"")), p) for t, content, p in items]

    def _bind(self) -> reverb.TrajectoryWriter | None:
        """Returns the current client's writer, and sends it the held items that have room."""
        client = self._client()
        if client is not None and client is not self._bound_to:
            self._bound_to = client
            self._sent = 0
            self._writer = client.trajectory_writer(1, validate_items=False)
        for item in self._unconfirmed[self._sent : _MOST_UNDER_WAY] if self._writer else ():
            self._insert(*item)
            self._sent += 1
        return self._writer

    def _insert(self, table: str, content: bytes, priority: float) -> None:
        if writer := self._writer:
            try:
                writer.append([np.array(content, dtype=object)])
                writer.create_item(table, priority, [writer.history[0][-1]])
            except (RuntimeError, ValueError) as error:
                self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        _log.warning("A server did not take an item: %s", error)
        self._bound_to = self._writer = None
