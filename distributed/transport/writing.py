"""Inserts items without waiting for the server."""

import logging
import time
from collections.abc import Callable, Mapping

import numpy as np
import reverb

_log = logging.getLogger(__name__)


class Writer:
    """Inserts items in the background, on whatever `client()` is. One thread uses it at a time.

    Reverb resends what a short outage interrupts. After a long one the client is another, and
    those items are dropped, as they would be out of date, unless `resend` is set. That holds on
    to every item until a `flush`.
    """

    def __init__(
        self, client: Callable[[], reverb.Client | None], tags: Mapping[str, bytes], *, resend: bool
    ) -> None:
        """`tags` has, by table, what is appended to each item."""
        self._client, self._tags, self._resend = client, tags, resend
        self._bound_to: reverb.Client | None = None
        self._writer: reverb.TrajectoryWriter | None = None
        self._unconfirmed: list[tuple[str, bytes, float]] = []

    def put(self, table: str, content: bytes, priority: float = 1.0) -> None:
        """Returns at once. The item may arrive twice, or not at all if the server is away."""
        content += self._tags.get(table, b"")
        if self._bind():
            self._insert(table, content, priority)
        if self._resend:
            self._unconfirmed.append((table, content, priority))

    def flush(self, timeout_s: float, but: int = 0) -> bool:
        """Waits until all `but` so many items have arrived. After False they are still sent."""
        if not (writer := self._bind()):
            time.sleep(timeout_s)
            return False
        try:
            writer.flush(but, max(1, int(timeout_s * 1000)))  # 0 would wait forever.
        except reverb.DeadlineExceededError:
            return False
        except (RuntimeError, ValueError) as error:
            self._give_up(error)
            time.sleep(timeout_s)
            return False
        del self._unconfirmed[: max(0, len(self._unconfirmed) - but)]
        return True

    def _bind(self) -> reverb.TrajectoryWriter | None:
        client = self._client()
        if client is not None and client is not self._bound_to:
            self._bound_to = client
            self._writer = client.trajectory_writer(1, validate_items=False)
            for item in self._unconfirmed:
                self._insert(*item)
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
