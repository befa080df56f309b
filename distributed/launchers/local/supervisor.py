"""Keeps the roles of a local run alive until the learner has finished."""

import dataclasses
import queue
import time
from collections.abc import Callable, Sequence
from typing import Any

from distributed.config.errors import RollcastError, SettingsError, how_it_ended
from distributed.launchers.local.role_processes import FORK_SERVER, Processes
from distributed.process.launcher_link import Message
from distributed.transport.sockets import Listener

LEARNER = "learner"
EVALUATOR = "evaluator"
_ESSENTIAL = ("learner", "replay_server", "variable_server")
_POLL_S = 0.1
_FIRST_BACK_OFF_S = 0.25
_LONGEST_BACK_OFF_S = 8.0
_STEADY_S = 10.0


@dataclasses.dataclass
class Role:
    """One process to keep alive.

    Attributes:
        again: Replaces `flags` at a restart.
        must_claim: But only once the run directory has been claimed.
        listener: A server's socket, which outlasts its restarts.
        is_light: It needs no TensorFlow.
        may_be_dropped: The run goes on without it, while another of its kind is left.
        is_optional: The run goes on without any of its kind.
        failures: How many there have been in a row.
        failed_at_step: The furthest that the run had come at the last of them.
        is_to_blame: Its error is its own, and not just the news that the run has failed.
    """

    name: str
    binary: str
    flags: Sequence[str]
    again: Sequence[str] | None = None
    must_claim: bool = False
    listener: Listener | None = None
    is_light: bool = False
    may_be_dropped: bool = False
    is_optional: bool = False
    starts_at: float | None = 0.0
    started_at: float = 0.0
    failures: int = 0
    failed_at_step: int = 0
    error: str = ""
    is_to_blame: bool = True


class Supervisor:
    """Starts roles and restarts those that fail. `listen` gets their messages, and notes."""

    def __init__(
        self,
        processes: Processes,
        roles: Sequence[Role],
        max_restarts: int,
        listen: Callable[[Message], None],
    ) -> None:
        self.is_claimed = False
        self._processes, self._max_restarts, self._listen = processes, max_restarts, listen
        self._roles = {role.name: role for role in roles}
        self._orders: dict[str, dict[str, Any]] = {}
        self._dropped: dict[str, str] = {}
        self._furthest_step = 0

    def run(self, check: Callable[[], None]) -> None:
        """Returns once the learner has exited with 0. `check` ends the wait by raising."""
        while True:
            check()
            self._start_those_due()
            try:
                name, message = self._processes.reports.get(timeout=_POLL_S)
            except queue.Empty:
                continue
            if name == FORK_SERVER:
                output = self._processes.logs[FORK_SERVER].tail()
                raise RollcastError(f"The process that starts the roles has died.\n{output}")
            if message["kind"] == "error":
                self._roles[name].error = message["message"]
                self._roles[name].is_to_blame = message.get("is_own", True)
            elif message["kind"] != "exit":
                self.is_claimed |= message["kind"] == "claimed"
                env_steps = message.get("summary", {}).get("env_steps", 0)
                self._furthest_step = max(self._furthest_step, env_steps)
                self._listen(message)
            elif message["status"]:
                self._handle_failure(self._roles[name], message["status"])
            elif name == LEARNER:
                return

    def order(self, kind: str, **content: Any) -> None:
        """Tells the learner, and any that replaces it, to "stop" or "prune", or who is "dropped".

        Any thread may call it.
        """
        self._orders[kind] = content
        self._processes.order(LEARNER, kind, **content)

    def _start_those_due(self) -> None:
        for role in self._roles.values():
            if role.starts_at is not None and role.starts_at <= time.monotonic():
                role.starts_at = None
                role.started_at = time.monotonic()
                role.error = ""
                role.is_to_blame = True
                goes_on = role.failures and (self.is_claimed or not role.must_claim)
                flags = role.again if goes_on and role.again else role.flags
                self._processes.start(
                    role.name, role.binary, flags, role.listener, is_light=role.is_light
                )
                for kind, content in self._orders.copy().items() if role.name == LEARNER else ():
                    self.order(kind, **content)

    def _handle_failure(self, role: Role, status: int) -> None:
        if not role.is_to_blame:
            # The learner is about to exit with the cause. If it is killed first, the run goes on.
            role.starts_at = time.monotonic() + _STEADY_S
            return
        if status == SettingsError.exit_status and role.error:
            self._drop(role, SettingsError(role.error))
            return
        # What these explain is the end of the run: a server's only fault is a silent learner.
        if role.binary in _ESSENTIAL and status == 1 and role.error:
            raise RollcastError(role.error)
        how = how_it_ended(status)
        steady = time.monotonic() - role.started_at > _STEADY_S
        # Without progress, a fault that takes long to show would be restarted for good.
        advanced = self._furthest_step > role.failed_at_step
        role.failures = 1 if steady and advanced else role.failures + 1
        role.failed_at_step = self._furthest_step
        if role.failures <= self._max_restarts:
            delay_s = min(_FIRST_BACK_OFF_S * 2 ** (role.failures - 1), _LONGEST_BACK_OFF_S)
            role.starts_at = time.monotonic() + delay_s
            cause = "".join(f" {line}" for line in role.error.splitlines()[-1:])
            self._note(f"{role.name} ended {how}, and restarts in {delay_s:g} s.{cause}")
            return
        cause = role.error or f"The end of its log:\n{self._processes.logs[role.name].tail()}"
        failure = f"{role.name} ended {how}, after {self._max_restarts} restarts. {cause}"
        if role.is_optional:
            self._note(f"{failure}\nThe run goes on without it.")
        else:
            self._drop(role, RollcastError(failure))

    def _drop(self, role: Role, error: RollcastError) -> None:
        """Goes on without a collector, or raises `error` if the run cannot."""
        left = sum(each.may_be_dropped for each in self._roles.values()) - len(self._dropped) - 1
        if not (role.may_be_dropped and left):
            raise error
        self._dropped[role.name] = str(error)
        self.order("dropped", collectors=dict(self._dropped))
        self._note(f"{role.name} is dropped, and the run goes on with {left} more. {error}")

    def _note(self, text: str) -> None:
        self._listen({"kind": "note", "text": text})
