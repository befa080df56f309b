"""SAC's builder."""

from distributed.algorithms.heads import Head
from distributed.algorithms.replay.builder import ReplayBuilder
from distributed.algorithms.replay.warm_up import DiscreteWarmUpActor, WarmUpActor
from distributed.algorithms.sac.agent import SACAgent
from distributed.algorithms.sac.discrete_agent import DiscreteSACAgent
from distributed.algorithms.sac.head import SquashedGaussianHead
from distributed.algorithms.sac.settings import SAC


class SACBuilder(ReplayBuilder):
    settings_class = SAC
    parallel_branches = 2  # The actor's gradients and the critics'.

    def make_head(self) -> Head:
        if self._is_discrete:
            return super().make_head()
        return SquashedGaussianHead(self.config.policy, self.spec.action)

    def make_actor(self) -> WarmUpActor:
        normalize = self.config.algorithm.normalize_observations
        kind = DiscreteWarmUpActor if self._is_discrete else WarmUpActor
        return kind(self.spec, self.config.policy, self.make_head(), normalize)

    def make_agent(self, actor: WarmUpActor) -> SACAgent:
        return (DiscreteSACAgent if self._is_discrete else SACAgent)(actor, self.config)

    @property
    def _is_discrete(self) -> bool:
        return self.spec.action.kind == "discrete"
