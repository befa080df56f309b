"""Fully connected layers, as the `Policy` settings describe them."""

import inspect
import math
from typing import Any

import tensorflow as tf

from distributed.config.settings.shared import Policy
from distributed.config.values import Reference

HIDDEN_GAIN = math.sqrt(2)
_LEAST_MEAN_SQUARE = 1e-6


def dense(
    policy: Policy, width: int, name: str, gain: float = 1.0, activation: Any = None
) -> tf.keras.layers.Layer:
    first = initializer(policy, gain)
    return tf.keras.layers.Dense(width, activation, kernel_initializer=first, name=name)


class Hidden(tf.keras.layers.Layer):
    """The hidden layers of the head 'pi', 'vf' or 'qf'."""

    def __init__(self, policy: Policy, head: str) -> None:
        super().__init__(name=head)
        is_critic = head == "vf"
        for_critic = policy.critic_activation_fn if is_critic else None
        activation = _activation(for_critic or policy.activation_fn)
        if is_critic if policy.normalize_layers == "critic" else policy.normalize_layers:
            activation = _after_rms_norm(activation)
        self.stages = [
            dense(policy, width, f"hidden_{index}", HIDDEN_GAIN, activation)
            for index, width in enumerate(policy.layers(head))
        ]

    def call(self, features: tf.Tensor) -> tf.Tensor:
        for stage in self.stages:
            features = stage(features)
        return features


def _activation(choice: str | Reference | None) -> Any:
    if isinstance(choice, Reference):
        function = choice.load()
        return function() if inspect.isclass(function) else function
    return _leaky_relu if choice == "leaky_relu" else getattr(tf.nn, str(choice))


def rms_norm(values: tf.Tensor) -> tf.Tensor:
    mean_square = tf.reduce_mean(tf.square(values), -1, keepdims=True)
    return values * tf.math.rsqrt(mean_square + _LEAST_MEAN_SQUARE)


def _after_rms_norm(activation: Any) -> Any:
    def normalized(values: tf.Tensor) -> tf.Tensor:
        return activation(rms_norm(values))

    return normalized


def _leaky_relu(values: tf.Tensor) -> tf.Tensor:
    return tf.nn.leaky_relu(values, alpha=0.01)  # PyTorch's slope; TensorFlow's is 0.2.


def initializer(policy: Policy, gain: float) -> Any:
    if policy.ortho_init:
        return tf.keras.initializers.Orthogonal(gain)
    return tf.keras.initializers.VarianceScaling(1 / 3, distribution="uniform")  # As PyTorch does.
