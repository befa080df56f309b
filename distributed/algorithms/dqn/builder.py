"""DQN's builder."""

from distributed.algorithms.dqn.agent import DQNAgent
from distributed.algorithms.dqn.collecting import DQNCollectorBuilder
from distributed.algorithms.dqn.network import QActor, QHead
from distributed.algorithms.dqn.settings import DQN
from distributed.algorithms.replay.builder import ReplayBuilder
from distributed.policy.actor import Actor


class DQNBuilder(DQNCollectorBuilder, ReplayBuilder):
    """Makes DQN's parts. A subclass may name its own `agent_class`, or change the `rewards`."""

    settings_class = DQN
    agent_class = DQNAgent

    def make_head(self) -> QHead:
        return QHead(self.config.policy, self.spec.action, self.config.algorithm)

    def make_actor(self) -> QActor:
        return QActor(self.spec, self.config.policy, self.make_head(), self.config.algorithm)

    def make_agent(self, actor: Actor) -> DQNAgent:
        return self.agent_class(actor, self.make_actor(), self.config)
