"""The learner's lease: as its holder renews it, and as the other roles watch it."""

import dataclasses
import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterable
from typing import Any

from distributed.config.errors import DeadlineError, RunFailed, SettingsError, option
from distributed.config.settings.options import Timeouts
from distributed.coordination.messages import BEAT_S, SILENT_S, RunState
from distributed.process.threads import start_thread
from distributed.storage.atomic_files import write_json
from distributed.storage.directory import RunDirectory

_EAGER_S = 0.05
_log = logging.getLogger(__name__)


class Superseded(SettingsError):
    """Another learner has taken over, so this one must write nothing more."""


def next_generation(earlier: Iterable[str]) -> str:
    """Returns a fencing token: a name that is unique, and sorts after all these."""
    number = 1 + max((int(name.partition("-")[0] or 0) for name in earlier), default=0)
    return f"{number:06d}-{secrets.token_hex(4)}"


class Lease:
    """The lease as the learner holds it.

    Attributes:
        state: What the other roles are told.
        wants_evaluator: Whether an evaluator may be appointed.
    """

    def __init__(self, state: RunState) -> None:
        self.state = state
        self.wants_evaluator = True
        self.is_superseded = False

    def observe(self, generation: str) -> None:
        """Notes a generation that was found on a server or in the run directory."""
        if generation > self.state.generation:
            self.is_superseded = True

    def check(self) -> None:
        if self.is_superseded:
            raise Superseded(
                "Another learner has taken over this run's directory or servers, so this one stops."
            )

    def enter(self, state: str, cause: str = "") -> None:
        self.check()
        self.state = dataclasses.replace(self.state, state=state, cause=cause)

    def renew(self, live_evaluators: Collection[str], task_starts: dict[str, int]) -> RunState:
        """Returns the next heartbeat. An evaluator stays appointed for as long as it lives."""
        self.check()
        live = live_evaluators if self.wants_evaluator else ()
        evaluator = self.state.evaluator
        self.state = dataclasses.replace(
            self.state,
            beat=self.state.beat + 1,
            task_starts=task_starts,
            evaluator=evaluator if evaluator in live else next(iter(live), None),
        )
        return self.state


class LeaseObserver:
    """The lease as another role sees it.

    Attributes:
        state: Of the learner that it follows.
        silent_s: For how long that has not changed, in a run that is not over.
    """

    def __init__(self, now: float) -> None:
        self.state: RunState | None = None
        self.silent_s = 0.0
        self._observed_at = now

    def observe(self, state: RunState | None, now: float) -> None:
        """Notes the result of one read. None is no answer."""
        known = self.state
        # A replaced learner may write once more on waking, before it has noticed.
        is_outdated = state and known and known.is_live and state.generation < known.generation
        if state and (not is_outdated or self.silent_s > SILENT_S):
            self.state = state
        # Time that this process spent suspended is not the learner's silence.
        waited_s = min(now - self._observed_at, 2 * BEAT_S)
        self._observed_at = now
        is_heard = self.state != known or (self.state and self.state.is_over)
        self.silent_s = 0.0 if is_heard else self.silent_s + waited_s


def generation_in(directory: RunDirectory) -> str:
    """Returns the generation that last held the directory, or "" if none has."""
    return str(directory.read_lease().get("learner", {}).get("generation", ""))


class DirectoryLease:
    """The lease on disk. Every method waits for that, so the servers' heartbeat calls none."""

    def __init__(self, lease: Lease, directory: RunDirectory) -> None:
        self.lease, self.directory = lease, directory
        self._lock = threading.Lock()
        self._cannot_write = False

    def acquire(self) -> None:
        """Lets an earlier learner, should it wake now, see that it has lost the directory."""
        learner = self.lease.state.described_learner()
        self.directory.write_lease("starting", learner)
        self.directory.update_summary(state="starting", learner=learner, roles=[])

    def confirm(self) -> None:
        """Raises `Superseded` if another learner has the directory. Call it before each write."""
        self.lease.observe(generation_in(self.directory))
        self.lease.check()

    def renew(self, summary: Callable[[], dict[str, Any]]) -> None:
        """Writes both files. A full disk is only a warning here."""
        with self._lock:
            self.confirm()
            state = self.lease.state
            try:
                self.directory.write_lease(state.state, state.described_learner())
                write_json(self.directory.summary, summary())
            except OSError as error:
                if not self._cannot_write:
                    _log.warning("Cannot write lease.json and summary.json: %s", error)
                self._cannot_write = True
            else:
                self._cannot_write = False


class LeaseWatcher:
    """Reads the run's state every second, and calls `on_beat` each time, on its own thread.

    Attributes:
        eager: While it is set the state is read often, because a change is awaited.
    """

    def __init__(
        self,
        role: str,
        read: Callable[[float], RunState | None],
        timeouts: Timeouts,
        on_beat: Callable[[], None] = lambda: None,
    ) -> None:
        """Starts watching. `read` returns the state, or None after its timeout."""
        self._observer = LeaseObserver(time.monotonic())
        self.eager = threading.Event()
        self._role, self._read, self._on_beat = role, read, on_beat
        # An idle role would only be restarted, and a server would lose the replay by that.
        self._limit_s = math.inf if timeouts.idle_when_done else timeouts.peer_timeout
        start_thread("lease-watcher", self._watch)

    @property
    def state(self) -> RunState | None:
        return self._observer.state

    def hears_live_learner(self) -> bool:
        return bool(self.state and self.state.is_live and self._observer.silent_s <= SILENT_S)

    def check(self) -> None:
        """Raises if the learner has been silent too long."""
        if self._observer.silent_s > self._limit_s:
            raise DeadlineError(
                f"{self._role}: no learner has been heard for {self._limit_s:g} s. Start it with "
                f"the same servers ({option('resume', True)} goes on), or raise "
                f"{option('peer_timeout')}."
            )

    def raise_if_failed(self) -> None:
        if self.state and self.state.state == "failed":
            raise RunFailed(f"{self._role}: the run has failed. {self.state.cause}")

    def _watch(self) -> None:
        while True:
            start = time.monotonic()
            was_silent = self._observer.silent_s > SILENT_S
            state = self._read(BEAT_S)
            had_learner = self.state is not None
            self._observer.observe(state, time.monotonic())
            if was_silent != (self._observer.silent_s > SILENT_S):
                self._log_change(was_silent, had_learner)
            self._on_beat()
            time.sleep(_EAGER_S)
            self.eager.wait(start + BEAT_S - time.monotonic())

    def _log_change(self, was_silent: bool, had_learner: bool) -> None:
        # `train` shows every role's warnings, and one of them is enough.
        level = logging.WARNING if had_learner and self._role == "variable_server" else logging.INFO
        if was_silent:
            _log.log(level, "%s: a learner is heard.", self._role)
        else:
            limit = f" up to {self._limit_s:g} s" if math.isfinite(self._limit_s) else ""
            _log.log(level, "%s: waiting%s to hear from a learner.", self._role, limit)
