"""Networks that estimate returns."""

from typing import Any

import tensorflow as tf
from tf_agents.networks import network

from distributed.algorithms.networks.encoders import Hidden, dense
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
