"""What the built-in agents share: the methods that a subclass overrides."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from distributed.algorithms.agent import Agent
from distributed.algorithms.curiosity import NoveltyBonus
from distributed.algorithms.devices.replicas import Metrics
from distributed.config.errors import SettingsError
from distributed.config.settings.config import Config
from distributed.policy.actor import Actor
from distributed.policy.critics import privileged_preparation
from distributed.policy.models import Output
from distributed.policy.networks.preprocessing import Preprocessing, Tensors


class ExtensibleAgent(Agent):
    """The base of the agents of PPO, SAC and DQN. The `extra_` methods are for subclasses.

    Attributes:
        settings: The algorithm's section.
        policy_variables: What the policy's loss trains.
    """

    def __init__(self, actor: Actor, config: Config) -> None:
        super().__init__(actor, config.run)
        self.settings = config.algorithm
        self.replicas.check_divides(f"{self._section}.batch_size", self.settings.batch_size)
        self._privileged = privileged_preparation(actor.env_spec, config.policy)
        self._curiosity = None
        if config.curiosity.coef:
            self._curiosity = NoveltyBonus(actor.env_spec, config, self.replicas)
            self.optional_state.update(curiosity=self._curiosity)
        self.policy_variables = list(actor.trainable_variables)
        for name, layer in self.extra_networks().items():
            if not layer.trainable_variables:
                raise SettingsError(
                    f"Call the layer {name!r} once in extra_networks(), to build it."
                )
            self.networks[f"extra_{name}"] = layer
            self.policy_variables += layer.trainable_variables

    def setters(self, section: str) -> dict[str, Callable[[float], None]]:
        of_curiosity = {"Curiosity.coef": self._curiosity.coef.set} if self._curiosity else {}
        return super().setters(section) | of_curiosity

    def extra_networks(self) -> dict[str, tf.keras.layers.Layer]:
        """Makes further layers, which are saved and which `extra_losses` trains. Build each."""
        return {}

    def extra_losses(self, steps: Any, output: Output) -> Metrics:
        """Returns terms by name, whose means join the policy's loss and are logged.

        Args:
            steps: The minibatch: `Transitions`, or for PPO a `PPOMinibatch`.
            output: What the actor gives for `steps.observation`.

        Returns:
            For each term, a float32 for every step, or a scalar.
        """
        return {}

    def extra_metrics(self, steps: Any, output: Output) -> Metrics:
        """Returns terms as `extra_losses` does, which are only logged."""
        return {}

    @property
    def _section(self) -> str:
        return type(self.settings).__name__

    def _extras(self, steps: Any, output: Output) -> tuple[list[tf.Tensor], Metrics]:
        """Returns the extra losses, and all extra terms by their logged names, each per step."""
        losses = {f"loss/extra_{name}": x for name, x in self.extra_losses(steps, output).items()}
        metrics = {f"extra/{name}": x for name, x in self.extra_metrics(steps, output).items()}
        terms = {}
        for name, term in (losses | metrics).items():
            term = tf.cast(term, tf.float32)
            if term.shape.as_list() not in ([], steps.choice.shape[:1].as_list()):
                raise SettingsError(
                    f"{type(self).__name__} gives {name} the shape {term.shape}. Give one number "
                    f"for each of the {steps.choice.shape[0]} steps, or one in all."
                )
            terms[name] = tf.broadcast_to(term, steps.choice.shape[:1])
        return [terms[name] for name in losses], terms

    def _preparations(self) -> list[Preprocessing]:
        return [each for each in (self.actor.preparation, self._privileged) if each]

    def _update_statistics(self, observation: Tensors, rows: tf.Tensor | None = None) -> None:
        for preparation in self._preparations():
            preparation.update(observation, rows)
