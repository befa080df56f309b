"""An algorithm is one builder. The roles know nothing else of it."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar

from distributed.algorithms.agent import Agent
from distributed.algorithms.collecting import CollectorBuilder
from distributed.algorithms.datasets import Dataset, OnPolicyDataset, Supply, saved_of
from distributed.algorithms.rollout import RolloutAssembler
from distributed.collection.inference import Runner
from distributed.config.settings.algorithm import AlgorithmSettings
from distributed.config.settings.config import Config
from distributed.config.settings.registry import import_builder
from distributed.config.settings.shared import POLICY
from distributed.experience.unroll import ChoiceSpec
from distributed.policy.actor import Actor, choice_spec
from distributed.policy.export.graphs import make_runner
from distributed.policy.heads import Head, make_head


class Builder(CollectorBuilder, abc.ABC):
    """Makes an algorithm's parts. The defaults suit one with `OnPolicySettings`.

    Attributes:
        settings_class: Its gin section, whose values are `config.algorithm`.
        parallel_branches: How many independent parts of the update may run at once.
    """

    settings_class: ClassVar[type[AlgorithmSettings]]
    parallel_branches: ClassVar[int] = 1

    @property
    def suits_serial_executor(self) -> bool:
        """Whether the update's operations may run in turn on a CPU, which makes small ones faster.

        That executor leaves out oneDNN's convolutions, and refuses a user's schedule that branches.
        Where it gives way to the usual one, the order of sums may vary.
        """
        own_code = self.config.algorithm.fields_with_own_code()
        return not (self.spec.has_images or own_code or self.config.run.deterministic)

    def make_head(self) -> Head:
        """Makes the actor's last layer."""
        return make_head(self.config.policy, self.spec.action)

    def make_actor(self) -> Actor:
        """Makes the policy's network, in the learner and wherever else TensorFlow acts."""
        normalize = self.config.algorithm.normalizes_observations
        return Actor(self.spec, self.config.policy, self.make_head(), normalize)

    @abc.abstractmethod
    def make_agent(self, actor: Actor) -> Agent:
        """Makes what trains `actor`, in the learner and inside the strategy's scope."""

    def choice_spec(self) -> ChoiceSpec:
        return choice_spec(self.make_head(), self.spec.action)

    def make_runner(self, threads: int = 1) -> Runner:
        return (
            super().make_runner(threads) if self.graph else make_runner(self.make_actor(), threads)
        )

    def make_assembler(self, saved: Mapping[str, Any]) -> RolloutAssembler:
        """Makes what joins unrolls for the default dataset. `saved` is as in `Supply`."""
        return RolloutAssembler()

    def make_dataset(self, supply: Supply) -> Dataset:
        """Makes the learner's source of experience, which draws on `supply`."""
        sources = {
            name: (each.spec, each.make_assembler(saved_of(supply.saved, name)))
            for name, each in (supply.builders or {POLICY: self}).items()
        }
        return OnPolicyDataset(supply.config or self.collecting_config(), sources, supply)


def builder_class(config: Config) -> type[Builder]:
    builder: type[Builder] = import_builder(config.run.algorithm)
    return builder
