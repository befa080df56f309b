"""An algorithm is one builder. The roles know nothing else of it."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from distributed.algorithms.agent import Agent
from distributed.algorithms.datasets import Dataset, OnPolicyDataset, Supply
from distributed.algorithms.rollout import RolloutAssembler
from distributed.collection.buffered import BufferedUnroller
from distributed.collection.closing import AfterSteps, Closing, WholeEpisodes
from distributed.collection.exploration import CorrelatedExploration, Exploration
from distributed.collection.inference import Act
from distributed.collection.lockstep import Unroller
from distributed.collection.opponents import SelfPlayOpponents
from distributed.config.settings.algorithm import AlgorithmSettings
from distributed.config.settings.config import Config
from distributed.config.settings.registry import import_builder
from distributed.envs.batches.batch import EnvBatch
from distributed.envs.batches.multiplexer import FirstReady, InOrder
from distributed.envs.batches.wrappers import for_policy
from distributed.envs.spec.fields import Array, EnvSpec
from distributed.envs.spec.interpretation import interpreted
from distributed.experience.messages import Packer, Shipment, with_rewards
from distributed.experience.replay_rows import Transitions
from distributed.policy.actor import Actor
from distributed.policy.export.graphs import make_runner
from distributed.policy.heads import Head, make_head
from distributed.reporting.records.counters import Timers
from distributed.transport.tables import Table


class Builder(abc.ABC):
    """Makes an algorithm's parts. The defaults suit one with `OnPolicySettings`.

    Args:
        config: The run's settings, fitted to the spaces.
        spec: The spaces.

    Attributes:
        settings_class: Its gin section, whose values are `config.algorithm`.
        parallel_branches: How many independent parts of the update may run at once.
    """

    settings_class: ClassVar[type[AlgorithmSettings]]
    parallel_branches: ClassVar[int] = 1

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        self.config = config
        self.spec = interpreted(spec, config.policy)

    @classmethod
    def tables(cls, config: Config) -> list[Table]:
        """Describes the tables that the replay server needs besides its queue of unrolls."""
        return []

    def make_head(self) -> Head:
        """Makes the actor's last layer."""
        return make_head(self.config.policy, self.spec.action)

    def make_actor(self) -> Actor:
        """Makes the policy's network, in the learner and in every role that acts."""
        normalize = self.config.algorithm.normalizes_observations
        return Actor(self.spec, self.config.policy, self.make_head(), normalize)

    @abc.abstractmethod
    def make_agent(self, actor: Actor) -> Agent:
        """Makes what trains `actor`, in the learner and inside the strategy's scope."""

    def make_exploration(self, actor: Actor) -> Exploration:
        """Makes what draws the noise that a collector's environments act with."""
        if correlation := self.config.collection.noise_correlation:
            return CorrelatedExploration(actor.noise, correlation)
        return Exploration(actor.noise)

    def make_unroller(
        self,
        batches: Sequence[EnvBatch],
        act_for: Callable[[int], Act],
        actor: Actor,
        timers: Timers,
    ) -> Unroller | BufferedUnroller:
        """Makes what steps a collector's environments.

        Args:
            batches: The environments.
            act_for: Gives `actor.step` for a batch size, with the newest weights.
            actor: The policy.
            timers: Are told where the time goes.
        """
        config = self.collecting_config()
        batches = [for_policy(batch, self.spec) for batch in batches]
        envs = sum(batch.size for batch in batches)
        exploration = self.make_exploration(actor)
        is_async = config.steps_asynchronously and len(batches) > 1
        if not (is_async or config.collection.whole_episodes or self.spec.agents):
            return Unroller(batches, act_for, actor, config.unroll_length, timers, exploration)
        multiplexer = FirstReady(batches) if is_async else InOrder(batches)
        closing: Closing = AfterSteps(config.unroll_length, envs)
        if config.collection.whole_episodes:
            rewrite = config.collection.rewrite_rewards
            closing = WholeEpisodes(config.unroll_length * envs, batches[0].spec, rewrite)
        opponents = None
        if config.self_play.enabled:
            members = [make_runner(self.make_actor()) for _ in range(2)]
            opponents = SelfPlayOpponents(config.self_play, self.spec, envs, act_for, members)
        return BufferedUnroller(
            multiplexer, closing, opponents, act_for, actor, timers, exploration
        )

    def collecting_config(self) -> Config:
        """Returns the config, with what only the agent can tell about how to collect."""
        return self.config

    def rewards(self, steps: Transitions) -> Array:
        """Returns the rewards to train on. Returns and scores stay the environment's own.

        It runs in each collector, before rewards are summed or scaled.

        Args:
            steps: An unroll's single steps, as flat NumPy arrays. `discount` is 0 where the
                episode terminated, and `next_observation` then has no meaning. Elsewhere it is 1.
        """
        return np.asarray(steps.reward)

    def make_packer(self) -> Packer:
        """Makes what turns a collector's unrolls into what it sends."""
        return lambda unroll: Shipment(unroll.to_arrays(self.spec))

    def make_assembler(self, saved: Mapping[str, Any]) -> RolloutAssembler:
        """Makes what joins unrolls for the default dataset. `saved` is as in `Supply`."""
        return RolloutAssembler()

    def make_dataset(self, supply: Supply) -> Dataset:
        """Makes the learner's source of experience, which draws on `supply`."""
        assembler = self.make_assembler(supply.saved)
        return OnPolicyDataset(self.collecting_config(), self.spec, supply, assembler)


def packer_of(builder: Builder) -> Packer:
    """Returns the builder's packer, after its change of the rewards if it makes one."""
    pack = builder.make_packer()
    if type(builder).rewards is Builder.rewards:
        return pack
    return lambda unroll: pack(with_rewards(unroll, builder.rewards))


def builder_class(config: Config) -> type[Builder]:
    builder: type[Builder] = import_builder(config.run.algorithm)
    return builder
