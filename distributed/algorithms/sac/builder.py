"""SAC's builder."""

from distributed.algorithms.replay.builder import ReplayBuilder
from distributed.algorithms.replay.warm_up import WarmUpActor
from distributed.algorithms.sac.agent import SACAgent
from distributed.algorithms.sac.head import SquashedGaussianHead
from distributed.algorithms.sac.settings import SAC


class SACBuilder(ReplayBuilder):
    settings_class = SAC
    parallel_branches = 2  # The actor's gradients and the critics'.

    def make_head(self) -> SquashedGaussianHead:
        return SquashedGaussianHead(self.config.policy, self.spec.action)

    def make_actor(self) -> WarmUpActor:
        normalize = self.config.algorithm.normalize_observations
        return WarmUpActor(self.spec, self.config.policy, self.make_head(), normalize)

    def make_agent(self, actor: WarmUpActor) -> SACAgent:
        return SACAgent(actor, self.config)
