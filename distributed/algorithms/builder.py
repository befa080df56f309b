"""An algorithm is one builder. The roles know nothing else of it."""

import abc
from collections.abc import Callable
from typing import ClassVar

from distributed.algorithms.actor import Actor
from distributed.algorithms.agent import Agent
from distributed.algorithms.datasets import Dataset, LockstepDataset, OnPolicyDataset, Supply
from distributed.algorithms.heads import make_head
from distributed.algorithms.unroll import Shipment, Unroll
from distributed.envs.images import interpreted
from distributed.envs.spec import EnvSpec
from distributed.run.algorithm_settings import AlgorithmSettings
from distributed.run.config import Config
from distributed.run.references import import_object
from distributed.transport.tables import Table

Packer = Callable[[Unroll], Shipment]
_BUILT_IN = {
    "ppo": "distributed.algorithms.ppo.builder:PPOBuilder",
    "sac": "distributed.algorithms.sac.builder:SACBuilder",
}


class Builder(abc.ABC):
    """Makes an algorithm's parts. The defaults suit one with `OnPolicySettings`.

    Attributes:
        settings_class: Its gin section, whose values are `config.algorithm`.
        parallel_branches: How many independent parts of the update may run at once.
    """

    settings_class: ClassVar[type[AlgorithmSettings]]
    parallel_branches: ClassVar[int] = 1

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        self.config, self.spec = config, interpreted(spec, config.policy)

    @classmethod
    def tables(cls, config: Config) -> list[Table]:
        """Describes the tables that the replay server needs besides its queue of unrolls."""
        return []

    def make_actor(self) -> Actor:
        """Runs in every role that acts, and in the learner."""
        policy = self.config.policy
        normalize = getattr(self.config.algorithm, "normalize_observations", False)
        return Actor(self.spec, policy, make_head(policy, self.spec.action), normalize)

    @abc.abstractmethod
    def make_agent(self, actor: Actor) -> Agent:
        """Runs in the learner, inside the strategy's scope."""

    def make_packer(self) -> Packer:
        """Runs in each collector, which hands the packer its unrolls in order."""
        return lambda unroll: Shipment(unroll.to_arrays(self.spec))

    def make_dataset(self, supply: Supply) -> Dataset:
        """Runs in the learner."""
        kind = LockstepDataset if self.config.run.deterministic else OnPolicyDataset
        return kind(self.config, self.spec, supply)


def builder_class(config: Config) -> type[Builder]:
    name = config.run.algorithm
    builder: type[Builder] = import_object(_BUILT_IN.get(name, name))
    return builder
