"""What a collector needs of PPO."""

from distributed.algorithms.collecting import CollectorBuilder
from distributed.experience.messages import Packer, packer_with_returns


class PPOCollectorBuilder(CollectorBuilder):
    def make_packer(self) -> Packer:
        gamma = self.config.algorithm.gamma
        return packer_with_returns(self.spec, gamma, self.config.collection.whole_episodes)
