"""The builder of `--algorithm=tf_agents`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents.reinforce.reinforce_agent import ReinforceAgent

from distributed.algorithms.builder import Builder
from distributed.algorithms.datasets import Dataset, Supply
from distributed.algorithms.replay.builder import ReplayBuilder
from distributed.algorithms.rollout import RolloutAssembler
from distributed.algorithms.tf_agents.actors import CollectActor, StockHead
from distributed.algorithms.tf_agents.agent import (
    OffPolicyStockAgent,
    OnPolicyStockAgent,
    StockAgent,
)
from distributed.algorithms.tf_agents.factory import MadeAgent, make_stock_agent
from distributed.algorithms.tf_agents.settings import TFAgents
from distributed.collection.exploration import Exploration
from distributed.collection.inference import PolicySpec
from distributed.config.settings.config import Config
from distributed.experience.messages import Packer
from distributed.experience.replay_rows import TrajectoryRows
from distributed.experience.unroll import FIRST
from distributed.transport.tables import Table


class TFAgentsBuilder(ReplayBuilder):
    """Makes a stock agent's parts. With `TFAgents.on_policy` they are `Builder`'s: no replay."""

    settings_class = TFAgents
    suits_serial_executor = False  # A stock agent is traced before that could be tried.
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

    def make_exploration(self, actor: PolicySpec) -> Exploration:
        return _SeedingExploration(actor.noise)

    def collecting_config(self) -> Config:
        # REINFORCE ignores the steps of an episode whose end it is not given with them.
        if isinstance(self._agent(), ReinforceAgent):
            return self.config.changed("collection", whole_episodes=True)
        return self.config

    def make_assembler(self, saved: Mapping[str, Any]) -> RolloutAssembler:
        return RolloutAssembler([FIRST])

    def make_packer(self) -> Packer:
        base = Builder if self.config.algorithm.on_policy else ReplayBuilder
        return base.make_packer(self)

    def make_dataset(self, supply: Supply) -> Dataset:
        base = Builder if self.config.algorithm.on_policy else ReplayBuilder
        return base.make_dataset(self, supply)

    def make_replay_rows(self) -> TrajectoryRows:
        agent = self._agent()
        leaves = tf.nest.flatten(agent.collect_policy.info_spec)
        info = [(leaf.dtype.as_numpy_dtype, tuple(leaf.shape)) for leaf in leaves]
        length = self.config.algorithm.block_length
        return TrajectoryRows(self.spec, length, agent.train_sequence_length, info)

    def _agent(self) -> Any:
        return (self._made or self.make_actor().made).agent


class _SeedingExploration(Exploration):
    """Gives each collector's policy its own stream of TensorFlow's random numbers."""

    _is_seeded = False

    def reset(self, random: np.random.Generator, envs: int) -> None:
        if not self._is_seeded:  # The policy is traced at its first step, and keeps that seed.
            tf.random.set_seed(int(random.integers(2**31)))
            self._is_seeded = True
        super().reset(random, envs)
