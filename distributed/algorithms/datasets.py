"""How experience gets from the learner's inbox to the agent."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from distributed.algorithms.rollout import RolloutAssembler
from distributed.config.settings.config import Config
from distributed.config.settings.shared import POLICY
from distributed.envs.spec.fields import EnvSpec
from distributed.experience.messages import UnrollMessage
from distributed.experience.unroll import MalformedUnroll, Unroll
from distributed.reporting.records.counters import Counters
from distributed.transport.items import Arrays, Weights
from distributed.transport.shards import Replay

_BY_POLICY = "by_policy"


class UpdateQueue(Protocol):
    """Gathers fresh unrolls until they make an on-policy update.

    Attributes:
        most_collectors: How many can be at work at once.
        waiting: The unrolls that have arrived, and have not been taken.
    """

    most_collectors: int
    waiting: list[UnrollMessage]

    def take(self, published: Weights, timeout_s: float) -> tuple[list[Any], list[Any]]:
        """Returns one update's unrolls or none, and those that have become stale."""


class Inbox(Protocol):
    """The unrolls that collectors send, each once, and the means to pace the collectors."""

    def __len__(self) -> int: ...

    def take(self, timeout_s: float) -> list[UnrollMessage]:
        """Returns all that has arrived, waiting at most `timeout_s` for the first."""

    def reject(self, message: UnrollMessage, flaw: MalformedUnroll) -> None:
        """Counts an unroll that was taken as dropped."""

    def request(self, published: Weights, unrolls: int, ahead: int) -> None:
        """Lets collectors make so many more `unrolls`, and at most `ahead` wait for a collector."""

    def update_queue(self, config: Config, unpack: Callable[[str, Arrays], Unroll]) -> UpdateQueue:
        """Returns a queue that takes all unrolls. `unpack` gets each one's policy and arrays."""


class Supply(NamedTuple):
    """What the learner gives a dataset to draw on.

    Attributes:
        inbox: The unrolls that collectors send.
        replay: The server that has the algorithm's own tables, or its shards as one.
        counters: The run's progress, to read.
        folder: Where the dataset may keep files for a resume.
        saved: What its `save` returned for the checkpoint that the run resumes from.
        prefetch: Copies a nest of arrays to the learner's device, from any thread.
        builders: With several policies, each one's. One dataset serves them all.
        config: With several policies, the whole run's.
    """

    inbox: Inbox
    replay: Replay
    counters: Counters
    folder: Path
    saved: Mapping[str, Any]
    prefetch: Callable[[Any], Any]
    builders: Mapping[str, Any] | None = None
    config: Config | None = None


class Delivery(NamedTuple):
    """What a dataset returns.

    Attributes:
        experience: For one call of the agent, or None if there is not enough yet.
        trained: The messages of the unrolls whose steps now count as trained on.
        stale: Those that were dropped for their age.
        policy: The one that `experience` is for.
    """

    experience: Any = None
    trained: Sequence[UnrollMessage] = ()
    stale: Sequence[UnrollMessage] = ()
    policy: str = POLICY


class Dataset(abc.ABC):
    """The learner's source of experience.

    Attributes:
        paces_collectors: They make only the unrolls that it asks its inbox for.
        most_collectors: How many can be at work at once; None if there is no such limit.
    """

    paces_collectors = False
    most_collectors: int | None = None

    @abc.abstractmethod
    def next(self, published: Weights, timeout_s: float) -> Delivery:
        """Returns what is ready for an update.

        Args:
            published: The agent's present weights.
            timeout_s: About the longest that it may wait.
        """

    @property
    def waiting_steps(self) -> int:
        """Steps taken from the inbox and not yet delivered."""
        return 0

    @property
    @abc.abstractmethod
    def fill(self) -> float:
        """How full the queue or the replay is, from 0 to 1."""

    @property
    def owes_updates(self) -> bool:
        """Whether steps that were delivered still lack updates, which come before the end."""
        return False

    def take_feedback(self, feedback: Any) -> None:  # noqa: B027
        """Takes what the update returned as feedback on the last experience delivered."""

    def save(self) -> dict[str, Any]:
        """Returns plain values to keep in a checkpoint."""
        return {}

    def commit(self) -> None:  # noqa: B027
        """Notes that this checkpoint is complete. Only now may older files be removed."""


def saved_of(saved: Mapping[str, Any], policy: str) -> Mapping[str, Any]:
    """Returns a policy's part of what an `OnPolicyDataset` has saved."""
    return saved.get(_BY_POLICY, {}).get(policy, saved)


class OnPolicyDataset(Dataset):
    """Delivers a `Rollout` of `n_steps` fresh steps.

    `sources` has each policy's spaces, and what joins its unrolls.
    """

    paces_collectors = True

    def __init__(
        self,
        config: Config,
        sources: Mapping[str, tuple[EnvSpec, RolloutAssembler]],
        supply: Supply,
    ) -> None:
        self._sources = sources
        self._supply = supply
        self._per_update: int = config.algorithm.unrolls_per_update(config)
        self._queue = supply.inbox.update_queue(config, self._unpack)
        self.most_collectors = self._queue.most_collectors

    @property
    def waiting_steps(self) -> int:
        return sum(message.steps for message in self._queue.waiting)

    @property
    def fill(self) -> float:
        return min(1.0, (len(self._queue.waiting) + len(self._supply.inbox)) / self._per_update)

    def next(self, published: Weights, timeout_s: float) -> Delivery:
        trained, stale = self._queue.take(published, timeout_s)
        if not trained:
            return Delivery(stale=stale)
        policy = trained[0].policy
        _, assembler = self._sources[policy]
        rollout = assembler.rollout([message.unroll for message in trained])
        # The rollout has its own copy, so theirs need not outlast the update.
        emptied = [dataclasses.replace(message, arrays={}, unroll=None) for message in trained]
        return Delivery(rollout, emptied, stale, policy)

    def save(self) -> dict[str, Any]:
        saved = {name: assembler.save() for name, (_, assembler) in self._sources.items()}
        return saved[POLICY] if list(saved) == [POLICY] else {_BY_POLICY: saved}

    def _unpack(self, policy: str, arrays: Arrays) -> Unroll:
        if policy not in self._sources:
            raise MalformedUnroll(f"its policy {policy!r} is not trained here")
        spec, assembler = self._sources[policy]
        unroll = Unroll.from_arrays(arrays, spec)
        if missing := [name for name in assembler.extras if name not in unroll.extras]:
            raise MalformedUnroll(f"it lacks the extra array {missing[0]!r}")
        return dataclasses.replace(unroll, observation=self._supply.prefetch(unroll.observation))
