"""What a collector sends for one unroll: a message to the learner, and any items for the replay."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distributed.config.settings.shared import POLICY
from distributed.envs.spec.fields import Array, EnvSpec
from distributed.experience.blocks import BLOCKS
from distributed.experience.episodes import Meeting
from distributed.experience.replay_rows import ReplayRows, Transitions
from distributed.experience.rewards import (
    DISCOUNTED_RETURN,
    FIRST_VISIT,
    FirstVisits,
    RunningReturns,
    checked_rewards,
    returns_to_go,
)
from distributed.experience.unroll import MalformedUnroll, Unroll
from distributed.reporting.records.monitor import Episode
from distributed.transport.items import Arrays, pack

_LOCAL = ("arrays", "unroll", "flaw")
FIRST_PRIORITIES = "priorities"
"""Among the arrays of an unroll's message, beside the blocks to be saved."""
LEAST_PRIORITY = 1e-6
_MOST_PRIORITY = 1e12


class Shipment(NamedTuple):
    """An unroll as an algorithm has packed it.

    Attributes:
        arrays: Travel to the learner, in the unroll's message.
        items: Go to the algorithm's own tables first: the table, the content and any priority.
    """

    arrays: Arrays
    items: tuple[tuple[str, bytes] | tuple[str, bytes, float], ...] = ()


Packer = Callable[[Unroll], Shipment]
"""Is given a collector's unrolls in order."""


@dataclasses.dataclass(frozen=True)
class UnrollMessage:
    """One unroll on the wire.

    Attributes:
        collector: The identity of the process that made it.
        sequence: Counts that process's unrolls.
        generation: The learner start whose weights acted.
        version: The version of those weights.
        ticket: The number of the ticket that it was collected on, if any.
        slot: That ticket's slot.
        steps: The transitions in it.
        episodes: Return, length and metrics of each episode that ended since the last message.
        timers: The collector's seconds since then, by phase.
        worker_restarts: Workers replaced since then.
        skipped_episodes: Episodes since then that had no decision.
        non_finite: If the collector dropped the unroll for a NaN or an infinity, where that was.
        policy: The one whose steps these are.
        meetings: How the games since then against members of a pool have ended.
        arrays: What the algorithm's packer made of the unroll.
        unroll: In an on-policy learner, those arrays unpacked.
        flaw: In the learner, why it cannot be used.
    """

    collector: str
    sequence: int
    generation: str
    version: int
    ticket: int | None = None
    slot: int | None = None
    steps: int = 0
    episodes: Sequence[Any] = ()
    timers: dict[str, float] = dataclasses.field(default_factory=dict)
    worker_restarts: int = 0
    skipped_episodes: int = 0
    non_finite: str = ""
    policy: str = POLICY
    meetings: Sequence[Any] = ()
    arrays: Arrays = dataclasses.field(default_factory=dict)
    unroll: Any = None
    flaw: MalformedUnroll | None = None

    def packed(self) -> bytes:
        header = {name: value for name, value in vars(self).items() if name not in _LOCAL}
        return pack(header, self.arrays)

    def check_identity(self) -> None:
        """Raises `TypeError` unless it can be told from other unrolls, and counted."""
        texts = self.collector, self.generation, self.non_finite, self.policy
        counts = self.sequence, self.version, self.steps, self.ticket or 0, self.slot or 0
        if not (all(type(x) is str for x in texts) and all(type(x) is int for x in counts)):
            raise TypeError("A number or a name in its header has another type.")

    def check_report(self) -> None:
        """Raises `MalformedUnroll` unless the learner could record its episodes and timers."""
        try:
            numbers = [self.worker_restarts, self.skipped_episodes, *self.timers.values()]
            for episode in (Episode(*each) for each in self.episodes):
                numbers += [episode.reward, episode.length, *episode.metrics.values()]
            numbers += [Meeting(*each).mean_return for each in self.meetings]
            sum(numbers)  # Raises for whatever is no number.
        except (TypeError, AttributeError) as error:
            raise MalformedUnroll(f"its report cannot be read ({error})") from None


def packer_with_returns(
    spec: EnvSpec, gamma: float, whole_episodes: bool, marks_first_visits: bool = False
) -> Packer:
    """Returns a packer that sends each unroll whole, with the extra `DISCOUNTED_RETURN`."""
    running = RunningReturns(gamma)
    visits = FirstVisits(spec.observation)

    def pack(unroll: Unroll) -> Shipment:
        returns = returns_to_go(unroll, gamma) if whole_episodes else running.of(unroll)
        extras = unroll.extras | {DISCOUNTED_RETURN: returns}
        if marks_first_visits:
            extras[FIRST_VISIT] = visits.of(unroll)
        unroll = dataclasses.replace(unroll, extras=extras)
        return Shipment(unroll.to_arrays(spec))

    return pack


def replay_packer(
    rows: ReplayRows, settings: Any, estimate_errors: Callable[[Unroll], Array]
) -> Packer:
    """Returns a packer that sends blocks to the replay, and a copy to a learner that saves it."""
    gives_priorities = settings.has_first_priorities and settings.priority_exponent

    def pack(unroll: Unroll) -> Shipment:
        blocks, errors = rows.blocks(unroll, estimate_errors(unroll) if gives_priorities else None)
        arrays = blocks_as_arrays(blocks) if settings.save_replay else {}
        if not gives_priorities:
            return Shipment(arrays, tuple((BLOCKS, block) for block in blocks))
        priorities = block_priorities(errors, settings.priority_max_share)
        if settings.save_replay:
            arrays[FIRST_PRIORITIES] = priorities
        pairs = zip(blocks, priorities.tolist(), strict=True)
        return Shipment(arrays, tuple((BLOCKS, *pair) for pair in pairs))

    return pack


def block_priorities(errors: Array, max_share: float) -> Array:
    """Returns a finite priority for each block, from errors with the axes [block, step]."""
    sizes = np.abs(errors, dtype=np.float64)
    mixed = max_share * sizes.max(1) + (1 - max_share) * sizes.mean(1)
    return np.asarray(np.clip(np.nan_to_num(mixed), LEAST_PRIORITY, _MOST_PRIORITY))


def blocks_as_arrays(blocks: Sequence[bytes]) -> Arrays:
    lengths = np.array([len(block) for block in blocks], np.int64)
    return {"blocks": np.frombuffer(b"".join(blocks), np.uint8), "lengths": lengths}


def blocks_from_arrays(arrays: Arrays) -> list[bytes]:
    ends = np.cumsum(arrays["lengths"])
    return [part.tobytes() for part in np.split(arrays["blocks"], ends)[:-1]]


def with_rewards(unroll: Unroll, rewards: Callable[[Transitions], Any]) -> Unroll:
    """Returns the unroll with the rewards that this function gives to its valid steps."""
    valid = unroll.valid
    before = {name: table[unroll.before[valid]] for name, table in unroll.observation.items()}
    after = {name: table[unroll.after[valid]] for name, table in unroll.observation.items()}
    discount = (~unroll.terminated[valid]).astype(np.float32)
    weight = np.ones_like(discount)
    steps = Transitions(before, unroll.choice[valid], unroll.reward[valid], discount, after, weight)
    reward = np.zeros_like(unroll.reward)
    reward[valid] = checked_rewards(rewards, steps, len(discount), "The builder's rewards()")
    return dataclasses.replace(unroll, reward=reward)
