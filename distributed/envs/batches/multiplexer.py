"""Steps several batches of environments at once, and returns those that are ready."""

import os
import queue
import select
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

from distributed.envs.batches.batch import EnvBatch, PollableBatch, Step
from distributed.envs.spec.fields import Array, Observation
from distributed.process.threads import start_thread

Ready = list[tuple[int, Step | Observation]]
"""The index of a batch, and its step or what its reset returned."""

_WATCH_INTERVAL_S = 0.1


class Multiplexer(Protocol):
    """Says which of its `batches` can be acted on next."""

    @property
    def batches(self) -> Sequence[EnvBatch]: ...

    def reset(self, index: int, seeds: Sequence[int]) -> None:
        """Starts new episodes in a batch. Whatever it was doing is not reported."""

    def send(self, index: int, actions: Array) -> None:
        """Starts a step of a batch that `ready` has returned."""

    def ready(self) -> Ready:
        """Returns what has finished. That may be nothing, so that the caller can stop."""


class InOrder:
    """Waits for every batch, so that a run repeats exactly. It takes any `EnvBatch`."""

    def __init__(self, batches: Sequence[EnvBatch]) -> None:
        self.batches = batches
        self._pending: dict[int, Callable[[], Step | Observation]] = {}

    def reset(self, index: int, seeds: Sequence[int]) -> None:
        self._pending[index] = lambda: self.batches[index].reset(seeds)

    def send(self, index: int, actions: Array) -> None:
        self.batches[index].send(actions)
        self._pending[index] = self.batches[index].receive

    def ready(self) -> Ready:
        pending, self._pending = self._pending, {}
        return [(index, finish()) for index, finish in sorted(pending.items())]


class FirstReady:
    """Polls the sockets of worker processes.

    What would block, such as a seeded reset or replacing a worker, runs on a thread. The batches
    keep their own deadlines.
    """

    def __init__(self, batches: Sequence[EnvBatch]) -> None:
        self.batches = cast(Sequence[PollableBatch], batches)
        self._stepping: set[int] = set()
        self._socket_of: dict[int, int] = {}
        self._batch_of: dict[int, int] = {}
        self._threads: dict[int, Any] = {}
        self._finished: queue.Queue[tuple[int, Any, Step | Observation | Exception]] = queue.Queue()
        self._wake_up = os.eventfd(0, os.EFD_CLOEXEC)
        weakref.finalize(self, os.close, self._wake_up)
        self._poll = select.poll()
        self._poll.register(self._wake_up, select.POLLIN)
        self._watched_at = time.monotonic()

    def reset(self, index: int, seeds: Sequence[int]) -> None:
        self._on_thread(index, lambda: self.batches[index].reset(seeds))

    def send(self, index: int, actions: Array) -> None:
        batch = self.batches[index]
        batch.send(actions)
        if not batch.is_pollable:
            self._on_thread(index, batch.receive)
            return
        self._stepping.add(index)
        if index not in self._socket_of:
            socket = self._socket_of[index] = batch.fileno()
            self._batch_of[socket] = index
            self._poll.register(socket, select.POLLIN)

    def ready(self) -> Ready:
        ready: Ready = []
        for socket, _ in self._poll.poll(1000 * _WATCH_INTERVAL_S):
            if socket == self._wake_up:
                ready += self._from_threads()
            elif (index := self._batch_of[socket]) not in self._stepping:
                self._unregister(index)  # It has exited while idle, which its next step will find.
            elif step := (batch := self.batches[index]).poll():
                self._stepping.remove(index)
                ready.append((index, step))
            elif not batch.is_pollable:
                self._on_thread(index, batch.receive)
        if (now := time.monotonic()) - self._watched_at >= _WATCH_INTERVAL_S:
            self._watched_at = now
            for index in [each for each in self._stepping if self.batches[each].is_overdue]:
                self._on_thread(index, self.batches[index].receive)
        return ready

    def _on_thread(self, index: int, work: Callable[[], Step | Observation]) -> None:
        self._unregister(index)  # A new worker would have another socket.
        earlier = self._threads.get(index)

        def run() -> None:
            result: Step | Observation | Exception
            if earlier:
                earlier.join()
            try:
                result = work()
            except Exception as error:
                result = error
            self._finished.put((index, threading.current_thread(), result))
            os.eventfd_write(self._wake_up, 1)

        self._threads[index] = start_thread(f"env-batch-{index}", run)

    def _from_threads(self) -> Ready:
        os.eventfd_read(self._wake_up)
        ready: Ready = []
        while not self._finished.empty():
            index, thread, result = self._finished.get()
            if isinstance(result, Exception):
                raise result
            if self._threads.get(index) is thread:
                del self._threads[index]
                ready.append((index, result))
        return ready

    def _unregister(self, index: int) -> None:
        self._stepping.discard(index)
        if (socket := self._socket_of.pop(index, None)) is not None:
            del self._batch_of[socket]
            self._poll.unregister(socket)
