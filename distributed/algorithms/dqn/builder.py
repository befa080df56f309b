"""DQN's builder."""

from typing import Any

import numpy as np

from distributed.algorithms.actor import Actor
from distributed.algorithms.datasets import Supply
from distributed.algorithms.dqn.actor import BEST_VALUE, CHOSEN_VALUE, QActor, QModelActor
from distributed.algorithms.dqn.agent import DQNAgent
from distributed.algorithms.dqn.exploration import EpsilonLadder, ExtendedExploration
from distributed.algorithms.dqn.head import QHead
from distributed.algorithms.dqn.recurrent_agent import RecurrentDQNAgent
from distributed.algorithms.dqn.rescaling import rescaled, unscaled
from distributed.algorithms.dqn.settings import DQN
from distributed.algorithms.inference.noise import Exploration
from distributed.algorithms.networks.memory import RecurrentCore
from distributed.algorithms.replay.blocks import BlockFormat, n_step_returns
from distributed.algorithms.replay.builder import ReplayBuilder
from distributed.algorithms.replay.dataset import ReplayDataset
from distributed.algorithms.replay.sequences import SequenceDataset, SequenceFormat
from distributed.algorithms.unroll import Unroll
from distributed.envs.spec import Array


class DQNBuilder(ReplayBuilder):
    settings_class = DQN

    def make_head(self) -> QHead:
        return QHead(self.config.policy, self.spec.action, self.config.algorithm)

    def make_actor(self) -> QActor:
        kind = QModelActor if self.config.policy.model else QActor
        return kind(self.spec, self.config.policy, self.make_head(), self.config.algorithm)

    def make_agent(self, actor: Any) -> DQNAgent:
        kind = RecurrentDQNAgent if self.config.policy.memory else DQNAgent
        return kind(actor, self.make_actor(), self.config)

    def make_exploration(self, actor: Actor) -> Exploration:
        settings: DQN = self.config.algorithm
        noise, duration = actor.head.noise, settings.exploration_duration
        exploration = Exploration(noise)
        if settings.exploration == "ladder":
            exploration = EpsilonLadder(noise, settings.ladder_eps, settings.ladder_exponent)
        return ExtendedExploration(exploration, duration) if duration > 1 else exploration

    def make_dataset(self, supply: Supply) -> ReplayDataset:
        kind = SequenceDataset if self.config.policy.memory else ReplayDataset
        return kind(self.config, self.block_format(), supply)

    def block_format(self) -> BlockFormat:
        policy, settings = self.config.policy, self.config.algorithm
        if not policy.memory:
            return super().block_format()
        state_size = RecurrentCore(policy, self.spec.action).state_size
        return SequenceFormat(self.spec, settings.block_length, settings.burn_in, state_size)

    def estimate_errors(self, unroll: Unroll) -> Array:
        """Uses the values that the collector computed to act."""
        settings: DQN = self.config.algorithm
        reward, discount, last = n_step_returns(unroll, settings.gamma, settings.n_step_returns)
        best = unroll.extras[BEST_VALUE]
        # Nothing was computed for the observation after a cut, so the one before stands in.
        following, is_known = best.copy(), unroll.valid[1:] & ~unroll.truncated[:-1]
        np.copyto(following[:-1], best[1:], where=is_known)
        bootstrap = np.take_along_axis(following, last, axis=0)
        if settings.rescale_values:
            targets = rescaled(reward + discount * unscaled(bootstrap))
        else:
            targets = reward + discount * bootstrap
        return np.asarray(targets - unroll.extras[CHOSEN_VALUE])
