"""What a collector needs of DQN: its exploration, and its first priorities."""

from distributed.algorithms.dqn.settings import DQN
from distributed.algorithms.dqn.targets import td_errors
from distributed.algorithms.replay.collecting import ReplayCollectorBuilder
from distributed.collection.exploration import EpsilonLadder, Exploration, ExtendedExploration
from distributed.collection.inference import PolicySpec
from distributed.envs.spec.fields import Array
from distributed.experience.unroll import Unroll


class DQNCollectorBuilder(ReplayCollectorBuilder):
    def make_exploration(self, actor: PolicySpec) -> Exploration:
        settings: DQN = self.config.algorithm
        exploration = Exploration(actor.noise)
        if settings.exploration == "ladder":
            exploration = EpsilonLadder(actor.noise, settings.ladder_eps, settings.ladder_exponent)
        if settings.exploration_duration != 1:
            exploration = ExtendedExploration(exploration, settings.exploration_duration)
        return exploration

    def estimate_errors(self, unroll: Unroll) -> Array:
        return td_errors(unroll, self.config.algorithm)
