"""The builder of `--algorithm=tf_agents`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents.reinforce.reinforce_agent import ReinforceAgent

from distributed.algorithms.actor import Actor
from distributed.algorithms.builder import Builder, Packer
from distributed.algorithms.datasets import OnPolicyDataset, RolloutAssembler, Supply
from distributed.algorithms.episode_unroller import EpisodeUnroller
from distributed.algorithms.inference.noise import Exploration
from distributed.algorithms.inference.runners import Act
from distributed.algorithms.replay.builder import ReplayBuilder
from distributed.algorithms.rollout import Rollout
from distributed.algorithms.stock_agents.actors import CollectActor
from distributed.algorithms.stock_agents.agent import (
    OffPolicyStockAgent,
    OnPolicyStockAgent,
    StockAgent,
)
from distributed.algorithms.stock_agents.factory import MadeAgent, make_stock_agent
from distributed.algorithms.stock_agents.replay import WindowDataset, WindowFormat
from distributed.algorithms.stock_agents.settings import TFAgents
from distributed.algorithms.stock_agents.specs import StockHead
from distributed.algorithms.unroll import FIRST, Unroll
from distributed.algorithms.unroller import Unroller
from distributed.envs.batch import EnvBatch
from distributed.envs.multiplexer import InOrder
from distributed.run.config import Config
from distributed.run.counters import Timers
from distributed.transport.tables import Table


class StockBuilder(ReplayBuilder):
    """With `TFAgents.on_policy` its experience travels as `Builder`'s does, without a replay."""

    settings_class = TFAgents
    _made: MadeAgent | None = None

    @classmethod
    def tables(cls, config: Config) -> list[Table]:
        return [] if config.algorithm.on_policy else super().tables(config)

    def make_head(self) -> StockHead:
        return StockHead(self.spec.action)

    def make_actor(self) -> CollectActor:
        self._made = make_stock_agent(self.config.algorithm, self.spec)
        return CollectActor(self.spec, self._made)

    def make_agent(self, actor: CollectActor) -> StockAgent:
        kind = OnPolicyStockAgent if self.config.algorithm.on_policy else OffPolicyStockAgent
        return kind(actor, self.config)

    def make_exploration(self, actor: Actor) -> Exploration:
        return _SeedingExploration(actor.head.noise)

    def make_unroller(
        self,
        batches: Sequence[EnvBatch],
        act_for: Callable[[int], Act],
        actor: Actor,
        timers: Timers,
    ) -> Unroller | EpisodeUnroller:
        shared = act_for, actor, self.config.unroll_length, timers, self.make_exploration(actor)
        if not self._trains_on_episodes():
            return Unroller(batches, *shared)
        rewrite = self.config.collection.rewrite_rewards
        return EpisodeUnroller(batches, InOrder(batches), *shared, rewrite_rewards=rewrite)

    def make_assembler(self, saved: Mapping[str, Any]) -> RolloutAssembler:
        kind = _EndToEnd if self._trains_on_episodes() else RolloutAssembler
        return kind([FIRST])

    def make_packer(self) -> Packer:
        if self.config.algorithm.on_policy:
            return Builder.make_packer(self)
        return super().make_packer()

    def make_dataset(self, supply: Supply) -> Any:
        if not self.config.algorithm.on_policy:
            return WindowDataset(self.config, self.block_format(), supply)
        config = self.config.changed("collection", whole_episodes=self._trains_on_episodes())
        return OnPolicyDataset(config, self.spec, supply, self.make_assembler(supply.saved))

    def block_format(self) -> WindowFormat:
        return WindowFormat(self.spec, self.config.algorithm.block_length, self._agent())

    def _agent(self) -> Any:
        return (self._made or self.make_actor().made).agent

    def _trains_on_episodes(self) -> bool:
        """REINFORCE ignores the steps of an episode whose end it is not given with them."""
        return self.config.collection.whole_episodes or isinstance(self._agent(), ReinforceAgent)


class _EndToEnd(RolloutAssembler):
    """Joins whole episodes into one sequence."""

    def rollout(self, unrolls: Sequence[Unroll]) -> Rollout:
        return Rollout.end_to_end(unrolls, 1)


class _SeedingExploration(Exploration):
    """Gives each collector's policy its own stream of TensorFlow's random numbers."""

    _is_seeded = False

    def reset(self, random: np.random.Generator, envs: int) -> None:
        if not self._is_seeded:  # The policy is traced at its first step, and keeps that seed.
            tf.random.set_seed(int(random.integers(2**31)))
            self._is_seeded = True
        super().reset(random, envs)
