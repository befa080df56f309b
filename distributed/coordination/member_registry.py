"""The learner's knowledge of the collectors and evaluators, from their heartbeats."""

import dataclasses
import logging
from typing import Any

from distributed.coordination.messages import BEAT_S, SILENT_S, Heartbeat

_FORGOTTEN_S = 600.0
_MOST_REFUSALS = 5
_log = logging.getLogger(__name__)


@dataclasses.dataclass
class _Member:
    heartbeat: Heartbeat
    heard_at: float
    steps_per_s: float = 0.0
    silent_s: float = 0.0

    @property
    def is_lost(self) -> bool:
        return self.silent_s > SILENT_S


class MemberRegistry:
    """Follows the other roles by their heartbeats. It is a state machine with no I/O.

    Attributes:
        fault: The first cause for which a collector has ended the run.
        last_error: The last collector to leave with an error of its own, and that error.
        refused: The last member to be refused for each of the latest causes, by that cause.
        operative: What the user's configurables have been called with in the other roles.
        steps_taken: The steps that collectors have reported.
        still_s: For how long no collector has reported new steps.
        task_starts: How many collectors of each `--task` have joined the run.
    """

    def __init__(self, generation: str, task_starts: dict[str, int], now: float) -> None:
        self.fault = self.last_error = ""
        self.refused: dict[str, str] = {}
        self.steps_taken = 0
        self.operative: dict[str, str] = {}
        self.still_s = 0.0
        self.task_starts = dict(task_starts)
        self._generation = generation
        self._expired_at = now
        self._members: dict[str, _Member] = {}

    def live(self, role: str) -> dict[str, Heartbeat]:
        members = list(self._members.items())
        return {i: m.heartbeat for i, m in members if m.heartbeat.role == role and not m.is_lost}

    def held_tickets(self) -> set[int]:
        return {h.holding for h in self.live("collector").values() if h.holding is not None}

    def expire(self, now: float, *, can_hear: bool) -> None:
        """Marks silent members as lost. Time without the server, or suspended, does not count."""
        waited_s = min(now - self._expired_at, 2 * BEAT_S) if can_hear else 0.0
        self._expired_at = now
        self.still_s += waited_s
        for identity, member in list(self._members.items()):
            was_lost = member.is_lost
            member.silent_s += min(waited_s, now - member.heard_at)
            if member.silent_s > _FORGOTTEN_S:
                self._members.pop(identity, None)
            elif member.is_lost and not was_lost:
                _log.warning("%s is lost: no heartbeat for %d s.", identity, member.silent_s)

    def described(self, version: int, now: float) -> list[dict[str, Any]]:
        return [
            {
                "identity": identity,
                "role": member.heartbeat.role,
                "lost": member.is_lost,
                "heartbeat_age_s": round(now - member.heard_at, 1),
                "steps_per_s": round(member.steps_per_s, 1),
                "policy_lag": max(0, version - member.heartbeat.version)
                if member.heartbeat.role == "collector"
                else None,
                "memory_mb": round(member.heartbeat.memory_mb),
            }
            for identity, member in sorted(self._members.copy().items())
        ]

    def record(self, heartbeat: Heartbeat, now: float) -> bool:
        """Returns whether a member has joined, left or come back."""
        if heartbeat.generation != self._generation:
            return False
        identity = heartbeat.identity
        self.fault = self.fault or heartbeat.fault
        if heartbeat.refusal:
            self._record_refusal(heartbeat)
        else:
            self.operative = self.operative | heartbeat.operative
        before = self._members.get(identity)
        if before and heartbeat.role == "collector":
            self.steps_taken += heartbeat.steps - before.heartbeat.steps
        if heartbeat.leaving:
            self._members.pop(identity, None)
            _log.info("%s has left. %s", identity, heartbeat.error)
            if heartbeat.error:
                self.last_error = f"{identity}: {heartbeat.error}"
        elif before is None:
            self._members[identity] = _Member(heartbeat, now)
            if heartbeat.task is not None:
                task = str(heartbeat.task)
                self.task_starts = self.task_starts | {task: self.task_starts.get(task, 0) + 1}
            _log.info("%s has joined.", identity)
        else:
            steps = heartbeat.steps - before.heartbeat.steps
            rate = steps / max(now - before.heard_at, 0.5)
            self._members[identity] = _Member(heartbeat, now, rate)
            if steps and heartbeat.role == "collector":
                self.still_s = 0.0
            if not before.is_lost:
                return False
            _log.warning("%s is back.", identity)
        return True

    def _record_refusal(self, heartbeat: Heartbeat) -> None:
        """Warns once of each cause, since a cluster starts a refused member again and again."""
        cause = f"It was refused, because {heartbeat.refusal}."
        if cause not in self.refused:
            _log.warning("%s is dropped. %s", heartbeat.identity, cause)
        refused = self.refused | {cause: heartbeat.identity}
        self.refused = dict(list(refused.items())[-_MOST_REFUSALS:])
