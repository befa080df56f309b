"""An algorithm whose table's size is a default that depends on the spaces."""

from distributed.algorithms.ppo.builder import PPOBuilder
from distributed.extend import Table


class FittedTables(PPOBuilder):
    @classmethod
    def tables(cls, config):
        return [Table("own", "queue", config.algorithm.n_epochs * config.policy.features_dim)]
