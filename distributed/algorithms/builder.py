"""An algorithm is one builder. The roles know nothing else of it."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from distributed.algorithms.actor import Actor
from distributed.algorithms.agent import Agent
from distributed.algorithms.async_unroller import AsyncUnroller
from distributed.algorithms.datasets import (
    Dataset,
    LockstepDataset,
    OnPolicyDataset,
    RolloutAssembler,
    Supply,
)
from distributed.algorithms.episode_unroller import EpisodeUnroller
from distributed.algorithms.heads import Head, make_head
from distributed.algorithms.inference.noise import CorrelatedExploration, Exploration
from distributed.algorithms.inference.runners import Act
from distributed.algorithms.multi_agent_unroller import MultiAgentUnroller
from distributed.algorithms.self_play.unroller import SelfPlayUnroller
from distributed.algorithms.unroll import Shipment, Unroll
from distributed.algorithms.unroller import Unroller
from distributed.envs.batch import EnvBatch
from distributed.envs.images import interpreted
from distributed.envs.last_reward import for_policy
from distributed.envs.multiplexer import FirstReady, InOrder
from distributed.envs.spec import EnvSpec
from distributed.run.algorithm_registry import import_builder
from distributed.run.algorithm_settings import AlgorithmSettings
from distributed.run.config import Config
from distributed.run.counters import Timers
from distributed.transport.tables import Table

Packer = Callable[[Unroll], Shipment]


class Builder(abc.ABC):
    """Makes an algorithm's parts. The defaults suit one with `OnPolicySettings`.

    Attributes:
        settings_class: Its gin section, whose values are `config.algorithm`.
        parallel_branches: How many independent parts of the update may run at once.
    """

    settings_class: ClassVar[type[AlgorithmSettings]]
    parallel_branches: ClassVar[int] = 1

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        self.config, self.spec = config, interpreted(spec, config.policy)

    @classmethod
    def tables(cls, config: Config) -> list[Table]:
        """Describes the tables that the replay server needs besides its queue of unrolls."""
        return []

    def make_head(self) -> Head:
        """Runs wherever `make_actor` does."""
        return make_head(self.config.policy, self.spec.action)

    def make_actor(self) -> Actor:
        """Runs in every role that acts, and in the learner."""
        normalize = self.config.algorithm.normalizes_observations
        return Actor(self.spec, self.config.policy, self.make_head(), normalize)

    @abc.abstractmethod
    def make_agent(self, actor: Actor) -> Agent:
        """Runs in the learner, inside the strategy's scope."""

    def make_exploration(self, actor: Actor) -> Exploration:
        """Runs in each collector."""
        if correlation := self.config.collection.noise_correlation:
            return CorrelatedExploration(actor.head.noise, correlation)
        return Exploration(actor.head.noise)

    def make_unroller(
        self,
        batches: Sequence[EnvBatch],
        act_for: Callable[[int], Act],
        actor: Actor,
        timers: Timers,
    ) -> Unroller | AsyncUnroller:
        """Runs in each collector. `act_for` gives `actor.step` for a batch size."""
        batches = [for_policy(batch, self.spec) for batch in batches]
        config, collection = self.config, self.config.collection
        shared = act_for, actor, config.unroll_length, timers, self.make_exploration(actor)
        is_async = config.steps_asynchronously and len(batches) > 1
        if not (is_async or collection.whole_episodes or self.spec.agents):
            return Unroller(batches, *shared)
        multiplexer = FirstReady(batches) if is_async else InOrder(batches)
        if config.self_play.enabled:
            return SelfPlayUnroller(
                batches, multiplexer, *shared, settings=config.self_play, make_actor=self.make_actor
            )
        if self.spec.agents:
            return MultiAgentUnroller(batches, multiplexer, *shared)
        if collection.whole_episodes:
            rewrite = collection.rewrite_rewards
            return EpisodeUnroller(batches, multiplexer, *shared, rewrite_rewards=rewrite)
        return AsyncUnroller(batches, multiplexer, *shared)

    def make_packer(self) -> Packer:
        """Runs in each collector, which hands the packer its unrolls in order."""
        return lambda unroll: Shipment(unroll.to_arrays(self.spec))

    def make_assembler(self, saved: Mapping[str, Any]) -> RolloutAssembler:
        """Runs in the learner, for the default dataset. `saved` is as in `Supply`."""
        return RolloutAssembler()

    def make_dataset(self, supply: Supply) -> Dataset:
        """Runs in the learner."""
        kind = LockstepDataset if self.config.run.deterministic else OnPolicyDataset
        return kind(self.config, self.spec, supply, self.make_assembler(supply.saved))


def builder_class(config: Config) -> type[Builder]:
    builder: type[Builder] = import_builder(config.run.algorithm)
    return builder
