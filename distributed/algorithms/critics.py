"""Networks that estimate returns."""

from typing import Any

import tensorflow as tf
from tf_agents.networks import network

from distributed.algorithms.actor import Actor
from distributed.algorithms.networks.encoders import Hidden, dense, make_encoder
from distributed.algorithms.networks.preprocessing import Tensors
from distributed.run.settings import Policy


class ValueNetwork(network.Network):
    """From a batch of feature vectors to one number each, through the head 'vf' or 'qf'."""

    def __init__(self, policy: Policy, head: str, width: int) -> None:
        super().__init__(tf.TensorSpec([width]), name=head)
        self.hidden = Hidden(policy, head)
        self.value = dense(policy, 1, "value")
        self(tf.zeros([1, width]))

    def call(self, features: tf.Tensor, network_state: Any = ()) -> tuple[tf.Tensor, Any]:
        return tf.squeeze(self.value(self.hidden(features)), 1), network_state


class TwinCritics(tf.keras.layers.Layer):
    """Two estimates of an action's value, over one encoder."""

    def __init__(self, actor: Actor, policy: Policy) -> None:
        super().__init__(name="critics")
        self.encoder = make_encoder(policy, actor.env_spec)
        features = self.encoder(actor.preparation(actor.blank_observation()))
        width = features.shape[1] + actor.choice_spec.size
        self.twins = [ValueNetwork(policy, "qf", width) for _ in range(2)]

    def call(self, prepared: Tensors, choice: tf.Tensor) -> list[tf.Tensor]:
        features = tf.concat([self.encoder(prepared), choice], axis=1)
        return [twin(features)[0] for twin in self.twins]


class TwinActionCritics(tf.keras.layers.Layer):
    """`TwinCritics` for a Discrete action, with one output for each of its values."""

    def __init__(self, actor: Actor, policy: Policy) -> None:
        super().__init__(name="critics")
        (self._count,) = actor.env_spec.action.choices
        self.encoder = make_encoder(policy, actor.env_spec)
        self.hidden = [Hidden(policy, "qf") for _ in range(2)]
        self.values = [dense(policy, self._count, "values") for _ in range(2)]
        self(actor.preparation(actor.blank_observation()), tf.zeros([1, 1], tf.int32))

    def call(self, prepared: Tensors, choice: tf.Tensor) -> list[tf.Tensor]:
        chosen = tf.one_hot(choice[:, 0], self._count)
        return [tf.reduce_sum(chosen * values, 1) for values in self.of_every_action(prepared)]

    def of_every_action(self, prepared: Tensors) -> list[tf.Tensor]:
        features = self.encoder(prepared)
        twins = zip(self.hidden, self.values, strict=True)
        return [values(hidden(features)) for hidden, values in twins]
