"""What a collector needs of PPO."""

from distributed.algorithms.collecting import CollectorBuilder
from distributed.experience.messages import Packer, packer_with_returns


class PPOCollectorBuilder(CollectorBuilder):
    def make_packer(self) -> Packer:
        config = self.config
        whole_episodes = config.collection.whole_episodes
        is_curious = bool(config.curiosity.coef)
        return packer_with_returns(self.spec, config.algorithm.gamma, whole_episodes, is_curious)
