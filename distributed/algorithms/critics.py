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
