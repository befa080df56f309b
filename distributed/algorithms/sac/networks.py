"""SAC's actor and its twin critics."""

import math

import tensorflow as tf

from distributed.algorithms.actor import Actor, Decision
from distributed.algorithms.critics import ValueNetwork
from distributed.algorithms.heads import BoxHead
from distributed.algorithms.networks.distributions import Gaussian, SquashedGaussian
from distributed.algorithms.networks.encoders import dense, make_encoder
from distributed.algorithms.networks.preprocessing import Tensors
from distributed.envs.spec import EnvSpec, Field
from distributed.run.settings import Policy

_LOG_STD_RANGE = (-20.0, 2.0)


class SquashedGaussianHead(BoxHead):
    def __init__(self, policy: Policy, action: Field) -> None:
        super().__init__(action)
        self.parameters = dense(policy, 2 * action.size, "mean_and_log_std")

    def call(self, features: tf.Tensor, legal: tf.Tensor | None = None) -> SquashedGaussian:
        mean, log_std = tf.split(self.parameters(features), 2, axis=1)
        return SquashedGaussian(Gaussian(mean, tf.clip_by_value(log_std, *_LOG_STD_RANGE)))


class SACActor(Actor):
    """Acts at random while `warming_up` is 1. That travels with the weights."""

    def __init__(self, spec: EnvSpec, policy: Policy, normalize: bool) -> None:
        super().__init__(spec, policy, SquashedGaussianHead(policy, spec.action), normalize)
        self.warming_up = tf.Variable([1.0], trainable=False, name="warming_up")

    def act(self, observation: Tensors, noise: tf.Tensor) -> Decision:
        _, choice, log_prob = super().act(observation, noise)
        uniform = tf.math.erf(noise * math.sqrt(0.5))
        choice += self.warming_up * (uniform - choice)
        return Decision(self.head.to_action(choice), choice, log_prob)


class TwinCritics(tf.keras.layers.Layer):
    """Two estimates of an action's value, over one encoder."""

    def __init__(self, actor: Actor, policy: Policy) -> None:
        super().__init__(name="critics")
        self.encoder = make_encoder(policy, actor.env_spec)
        features = self.encoder(actor.preparation(actor.blank_observation()))
        width = features.shape[1] + actor.env_spec.action.size
        self.twins = [ValueNetwork(policy, "qf", width) for _ in range(2)]

    def call(self, prepared: Tensors, choice: tf.Tensor) -> list[tf.Tensor]:
        features = tf.concat([self.encoder(prepared), choice], axis=1)
        return [twin(features)[0] for twin in self.twins]
