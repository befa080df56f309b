"""SAC's head."""

import tensorflow as tf

from distributed.algorithms.heads import BoxHead
from distributed.algorithms.networks.distributions import Gaussian, SquashedGaussian
from distributed.algorithms.networks.encoders import dense
from distributed.envs.spec import Field
from distributed.run.settings import Policy

_LOG_STD_RANGE = (-20.0, 2.0)


class SquashedGaussianHead(BoxHead):
    def __init__(self, policy: Policy, action: Field) -> None:
        super().__init__(action)
        self.parameters = dense(policy, 2 * action.size, "mean_and_log_std")

    def call(self, features: tf.Tensor, legal: tf.Tensor | None = None) -> SquashedGaussian:
        mean, log_std = tf.split(self.parameters(features), 2, axis=1)
        return SquashedGaussian(Gaussian(mean, tf.clip_by_value(log_std, *_LOG_STD_RANGE)))
