"""The builder of `--algorithm=tf_agents`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from distributed.algorithms.actor import Actor
from distributed.algorithms.builder import Builder, Packer
from distributed.algorithms.datasets import Supply
from distributed.algorithms.inference.runners import Act
from distributed.algorithms.replay.builder import ReplayBuilder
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
from distributed.algorithms.unroller import Unroller
from distributed.envs.batch import EnvBatch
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

    def make_unroller(
        self,
        batches: Sequence[EnvBatch],
        act_for: Callable[[int], Act],
        actor: Actor,
        timers: Timers,
    ) -> Unroller:
        return _SeedingUnroller(batches, act_for, actor, self.config.unroll_length, timers)

    def make_packer(self) -> Packer:
        if self.config.algorithm.on_policy:
            return Builder.make_packer(self)
        return super().make_packer()

    def make_dataset(self, supply: Supply) -> Any:
        if self.config.algorithm.on_policy:
            return Builder.make_dataset(self, supply)
        return WindowDataset(self.config, self.block_format(), supply)

    def block_format(self) -> WindowFormat:
        made = self._made or self.make_actor().made
        return WindowFormat(self.spec, self.config.algorithm.block_length, made.agent)


class _SeedingUnroller(Unroller):
    """Gives each collector's policy its own stream of TensorFlow's random numbers."""

    _is_seeded = False

    def reset(self, seeds: Sequence[int], random: np.random.Generator) -> None:
        if not self._is_seeded:  # The policy is traced at its first step, and keeps that seed.
            tf.random.set_seed(int(random.integers(2**31)))
            self._is_seeded = True
        super().reset(seeds, random)
