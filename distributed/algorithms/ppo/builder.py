"""PPO's builder."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from distributed.algorithms.actor import Actor
from distributed.algorithms.builder import Builder, Packer
from distributed.algorithms.datasets import RolloutAssembler
from distributed.algorithms.networks.user_model import ModelActor
from distributed.algorithms.ppo.agent import PPOAgent
from distributed.algorithms.ppo.baselines import EpisodeAssembler
from distributed.algorithms.ppo.returns import DISCOUNTED_RETURN, RunningReturns, returns_to_go
from distributed.algorithms.ppo.settings import PPO
from distributed.algorithms.unroll import FIRST, STATE, Shipment, Unroll


class PPOBuilder(Builder):
    settings_class = PPO

    def make_actor(self) -> Actor:
        if not self.config.policy.model:
            return super().make_actor()
        normalize = self.config.algorithm.normalize_observations
        return ModelActor(self.spec, self.config.policy, self.make_head(), normalize)

    def make_agent(self, actor: Actor) -> PPOAgent:
        return PPOAgent(actor, self.config)

    def make_assembler(self, saved: Mapping[str, Any]) -> RolloutAssembler:
        extras = [DISCOUNTED_RETURN, *([STATE, FIRST] if self.config.policy.memory else [])]
        if self.config.collection.whole_episodes:
            return EpisodeAssembler(self.config.algorithm, saved, extras)
        return RolloutAssembler(extras)

    def make_packer(self) -> Packer:
        gamma = self.config.algorithm.gamma
        returns_of = RunningReturns(gamma).of
        if self.config.collection.whole_episodes:
            returns_of = functools.partial(returns_to_go, gamma=gamma)

        def pack(unroll: Unroll) -> Shipment:
            extras = unroll.extras | {DISCOUNTED_RETURN: returns_of(unroll)}
            return Shipment(dataclasses.replace(unroll, extras=extras).to_arrays(self.spec))

        return pack
