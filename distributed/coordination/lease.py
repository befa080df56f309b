"""The learner's lease, as its holder and as an observer see it. State machines with no I/O."""

import dataclasses
import uuid
from collections.abc import Collection, Iterable

from distributed.config.errors import SettingsError
from distributed.coordination.messages import RunState
from distributed.coordination.timeouts import BEAT_S, SILENT_S


class Superseded(SettingsError):
    """Another learner has taken over, so this one must write nothing more."""


def next_generation(earlier: Iterable[str]) -> str:
    """Returns a fencing token: a name that is unique, and sorts after all these."""
    number = 1 + max((int(name.partition("-")[0] or 0) for name in earlier), default=0)
    return f"{number:06d}-{uuid.uuid4().hex[:8]}"


class Lease:
    """The holder's side.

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
        live, evaluator = live_evaluators if self.wants_evaluator else (), self.state.evaluator
        self.state = dataclasses.replace(
            self.state,
            beat=self.state.beat + 1,
            task_starts=task_starts,
            evaluator=evaluator if evaluator in live else next(iter(live), None),
        )
        return self.state


class LeaseObserver:
    """Another role's side.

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
        waited_s, self._observed_at = min(now - self._observed_at, 2 * BEAT_S), now
        is_heard = self.state != known or (self.state and self.state.is_over)
        self.silent_s = 0.0 if is_heard else self.silent_s + waited_s
