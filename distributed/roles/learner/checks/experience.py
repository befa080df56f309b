"""Ends a run whose collectors send nothing that it can train on."""

import collections
import logging
import math

from distributed.config.errors import DeadlineError, NonFiniteError, option
from distributed.config.settings.options import Timeouts
from distributed.coordination.member_registry import MemberRegistry
from distributed.experience.messages import UnrollMessage
from distributed.reporting.records.counters import Counters

_UNROLLS_OF_GRACE = 3
_DROPS_PER_WINDOW = 10
_SHORTEST_WINDOW = 100
_log = logging.getLogger(__name__)


class StallCheck:
    """Finds a stall. A slow environment is none, as long as its unrolls arrive."""

    def __init__(
        self, registry: MemberRegistry, unroll_steps: int, timeouts: Timeouts, now: float
    ) -> None:
        self.updated_at = self._arrived_at = now
        self._had_collectors_at = self._had_none_at = now
        self._registry, self._unroll_steps, self._timeouts = registry, unroll_steps, timeouts
        self._most_usable = self._taken_before = 0
        self._error_before = ""

    def check(self, usable_steps: int, now: float) -> None:
        """Raises `DeadlineError` on a stall. `usable_steps` are trained on, or waiting."""
        registry = self._registry
        limit = self._timeouts.peer_timeout
        if usable_steps > self._most_usable:
            self._most_usable = usable_steps
            self._arrived_at = now
            self._taken_before = registry.steps_taken
            self._error_before = registry.last_error
        if self._is_waiting_for_collectors(now):
            return
        last_error = registry.last_error and f"\nThe last to fail was {registry.last_error}"
        last_error += self._refusals()
        if min(now - self.updated_at, now - self._had_none_at, registry.still_s) > limit:
            raise DeadlineError(
                f"learner: no collector has taken a step for {limit:g} s. Start one with the "
                f"same servers, or raise {option('peer_timeout')}.{last_error}"
            )
        if now - self._arrived_at <= limit:
            return
        taken = registry.steps_taken - self._taken_before
        if taken > _UNROLLS_OF_GRACE * self._unroll_steps * max(1, len(registry.live("collector"))):
            raise DeadlineError(
                f"learner: the collectors have taken {taken:,} steps, and none that can be "
                f"trained on has arrived for {limit:g} s. Check that they have this learner's "
                "--replay_buffer_server_address, and their logs for failing environments. With "
                f"Collection.whole_episodes, episodes must end within {option('peer_timeout')}."
                + last_error
            )

    def _refusals(self) -> str:
        return "".join(f"\n{name}: {cause}" for cause, name in self._registry.refused.items())

    def _is_waiting_for_collectors(self, now: float) -> bool:
        """Collectors that have failed are a fault. Those that have no machine yet are not."""
        registry = self._registry
        limit = self._timeouts.collector_timeout
        if limit is None or registry.live("collector") or registry.last_error != self._error_before:
            self._had_collectors_at = now
            return False
        if now - self._had_collectors_at > limit:
            raise DeadlineError(
                f"learner: there has been no collector for {limit:g} s. Start one with the same "
                f"servers, or raise --collector_timeout.{self._refusals()}"
            )
        # The unrolls that the last ones had begun will never arrive, and are no sign of a stall.
        self._had_none_at = self._arrived_at = now
        self._taken_before = registry.steps_taken
        return True


class NonFiniteLimit:
    """Counts the unrolls that collectors dropped for a NaN, and allows a share of recent ones."""

    def __init__(self, share: float, counters: Counters) -> None:
        self._share, self._counters = share, counters
        size = max(_SHORTEST_WINDOW, math.ceil(_DROPS_PER_WINDOW / share)) if share else 1
        self._size = size
        self._seen = 0
        self._dropped_at: collections.deque[int] = collections.deque()
        self._named: set[str] = set()

    def record(self, message: UnrollMessage) -> None:
        self._seen += 1
        if not message.non_finite:
            return
        self._counters.non_finite_unrolls += 1
        self._dropped_at.append(self._seen)
        while self._dropped_at[0] <= self._seen - self._size:
            self._dropped_at.popleft()
        if len(self._dropped_at) > self._share * self._size:
            raise NonFiniteError(
                f"{len(self._dropped_at)} of the last {min(self._seen, self._size):,} unrolls were "
                f"not finite, and Collection.max_non_finite_share is {self._share:g}. "
                f"The last came from {message.non_finite}"
            )
        if message.collector not in self._named:
            self._named.add(message.collector)
            _log.warning(
                "An unroll is dropped; later ones are only counted. %s", message.non_finite
            )
