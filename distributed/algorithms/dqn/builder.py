"""DQN's builder."""

from distributed.algorithms.dqn.agent import DQNAgent
from distributed.algorithms.dqn.network import QActor, QHead
from distributed.algorithms.dqn.settings import DQN
from distributed.algorithms.dqn.targets import td_errors
from distributed.algorithms.replay.builder import ReplayBuilder
from distributed.collection.exploration import EpsilonLadder, Exploration, ExtendedExploration
from distributed.envs.spec.fields import Array
from distributed.experience.unroll import Unroll
from distributed.policy.actor import Actor


class DQNBuilder(ReplayBuilder):
    """Makes DQN's parts. A subclass may name its own `agent_class`, or change the `rewards`."""

    settings_class = DQN
    agent_class = DQNAgent

    def make_head(self) -> QHead:
        return QHead(self.config.policy, self.spec.action, self.config.algorithm)

    def make_actor(self) -> QActor:
        return QActor(self.spec, self.config.policy, self.make_head(), self.config.algorithm)

    def make_agent(self, actor: Actor) -> DQNAgent:
        return self.agent_class(actor, self.make_actor(), self.config)

    def make_exploration(self, actor: Actor) -> Exploration:
        settings: DQN = self.config.algorithm
        exploration = Exploration(actor.noise)
        if settings.exploration == "ladder":
            exploration = EpsilonLadder(actor.noise, settings.ladder_eps, settings.ladder_exponent)
        if settings.exploration_duration > 1:
            exploration = ExtendedExploration(exploration, settings.exploration_duration)
        return exploration

    def estimate_errors(self, unroll: Unroll) -> Array:
        return td_errors(unroll, self.config.algorithm)
