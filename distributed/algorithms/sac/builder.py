"""SAC's builder."""

from distributed.algorithms.replay.builder import ReplayBuilder
from distributed.algorithms.sac.agent import SACAgent
from distributed.algorithms.sac.settings import SAC
from distributed.policy.actor import Actor, WarmUpActor
from distributed.policy.heads import CategoricalHead, Head, SquashedGaussianHead


class SACBuilder(ReplayBuilder):
    """Makes SAC's parts. A subclass may name its own `agent_class`, or change the `rewards`."""

    settings_class = SAC
    agent_class = SACAgent
    parallel_branches = 2  # The actor's gradients and the critics'.

    def make_head(self) -> Head:
        kind = CategoricalHead if self.spec.action.has_choices else SquashedGaussianHead
        return kind(self.config.policy, self.spec.action)

    def make_actor(self) -> WarmUpActor:
        normalize = self.config.algorithm.normalize_observations
        return WarmUpActor(self.spec, self.config.policy, self.make_head(), normalize)

    def make_agent(self, actor: Actor) -> SACAgent:
        return self.agent_class(actor, self.config)
