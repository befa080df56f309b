"""Counts the updates that a run's steps call for, and the unrolls that its budget has left."""

import math

from distributed.algorithms.replay.settings import ReplaySettings
from distributed.run.config import Config
from distributed.run.counters import Counters

_SPARE_TICKETS, _MOST_SPARE_TICKETS = 32, 4096
_STARVED_S = 2.0


class UpdatePacing:
    """A state machine with no I/O. Reverb's limiter holds the ratio; this ends the run on time.

    Attributes:
        owed: Gradient steps that are due. It is negative during the warm-up.
    """

    def __init__(self, config: Config, owed: float) -> None:
        settings: ReplaySettings = config.algorithm
        self.owed, self._settings = owed, settings
        self._budget, self._unroll_steps = config.run.total_timesteps, config.unroll_steps
        per_call = settings.gradient_steps / settings.updates_per_step / config.unroll_steps
        self._spare_tickets = min(_SPARE_TICKETS + 2 * math.ceil(per_call), _MOST_SPARE_TICKETS)
        self._starved_s = 0.0

    @property
    def owes_updates(self) -> bool:
        return self.owed > self._settings.gradient_steps / 2

    def record(self, steps: int, has_minibatches: bool, waited_s: float) -> None:
        """Notes one wait, in which so many steps arrived, and perhaps one call's minibatches."""
        self.owed += steps * self._settings.updates_per_step
        self.owed -= has_minibatches * self._settings.gradient_steps
        self._starved_s = 0.0 if steps or has_minibatches else self._starved_s + waited_s

    def tickets_to_issue(self, counters: Counters, outstanding: int, held: int) -> int:
        unrolls = math.ceil((self._budget - counters.env_steps) / self._unroll_steps)
        if unrolls <= 0 and self._starved_s > _STARVED_S:
            # The rest is owed for steps in unfinished blocks, or on a server that was lost.
            self.owed = self._starved_s = 0.0
            unrolls = 0 if counters.updates else 1
        wanted = min(unrolls, held + self._spare_tickets)
        return max(0, min(wanted - outstanding, _SPARE_TICKETS))
