"""The Q-network as an `Actor`."""

from typing import Any

import tensorflow as tf

from distributed.algorithms.actor import Actor, ActorStep
from distributed.algorithms.dqn.head import ActionValues, QHead
from distributed.algorithms.dqn.settings import DQN
from distributed.algorithms.networks.encoders import Hidden
from distributed.algorithms.networks.preprocessing import Tensors
from distributed.algorithms.networks.user_model import ModelActor
from distributed.algorithms.replay.sequences import NEXT_STATE
from distributed.envs.spec import ACTION_MASK, EnvSpec
from distributed.run.settings import Policy

CHOSEN_VALUE, BEST_VALUE = "chosen_value", "best_value"
"""Extras of an unroll, from which a collector estimates its first priorities."""


class QActor(Actor):
    head: QHead

    def __init__(self, spec: EnvSpec, policy: Policy, head: QHead, settings: DQN) -> None:
        super().__init__(spec, policy, head, settings.normalize_observations)
        self._records_values = bool(settings.priority_exponent)

    def encode(self, prepared: Tensors) -> tf.Tensor:
        """Returns what `remember` or `distribution` takes."""
        return self.encoder(prepared)

    def step(
        self, observation: Tensors, state: tf.Tensor, first: tf.Tensor, noise: tf.Tensor
    ) -> ActorStep:
        features = self.encode(self.preparation(observation))
        features, carried = self.remember(features, observation, state, first)
        values = self.distribution(features, observation)
        choice, log_prob = values.sample(noise)
        state = self.next_state(carried, choice)
        extras = {NEXT_STATE: state} if self.core else {}
        if self._records_values:
            means = values._replace(values=values.means)
            extras |= {CHOSEN_VALUE: means.of(choice), BEST_VALUE: means.of(means.greedy())}
        return ActorStep(self.head.to_action(choice), choice, log_prob, state, extras)

    def _add_layers(self, policy: Policy) -> None:
        super()._add_layers(policy)
        if not policy.model:
            self.hidden = Hidden(policy, "qf")


class QModelActor(QActor, ModelActor):
    """The user's `Policy.model` gives `q`."""

    def call(self, observation: Tensors, network_state: Any = ()) -> tuple[Any, Any]:
        values = self.encode(self.preparation(observation))
        return self.distribution(values, observation), network_state

    def encode(self, prepared: Tensors) -> tf.Tensor:
        return tf.reshape(self.model(prepared)["q"], [-1, *self.head.row_shape])

    def distribution(self, features: tf.Tensor, observation: Tensors) -> ActionValues:
        values: ActionValues = self.head(features, observation.get(ACTION_MASK))
        return values

    def _output_shapes(self, size: int) -> dict[str, list[list[int]]]:
        return {"q": [[size, *self.head.row_shape]]}
