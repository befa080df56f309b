"""Distributions over choices, in plain operations that convert to ONNX.

They sample from noise that is given to them, so acting is a pure function.
"""

import math
from typing import NamedTuple

import tensorflow as tf

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Categoricals(NamedTuple):
    """Independent categoricals; `log_probs` has the axes [batch, element, choice]."""

    log_probs: tf.Tensor

    def sample(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns a choice and its log-probability."""
        perturbed = self.log_probs + tf.reshape(noise, [-1, *self.log_probs.shape[1:]])
        choice = tf.argmax(perturbed, axis=2, output_type=tf.int32)
        return choice, self.log_prob(choice)

    def log_prob(self, choice: tf.Tensor) -> tf.Tensor:
        chosen = tf.equal(tf.expand_dims(choice, 2), tf.range(self.log_probs.shape[2]))
        return tf.reduce_sum(self.log_probs * tf.cast(chosen, tf.float32), [1, 2])

    def entropy(self) -> tf.Tensor:
        return -tf.reduce_sum(tf.exp(self.log_probs) * self.log_probs, [1, 2])


class Gaussian(NamedTuple):
    """A diagonal Gaussian; `log_std` may lack the batch axis."""

    mean: tf.Tensor
    log_std: tf.Tensor

    def sample(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self.mean + tf.exp(self.log_std) * noise, self._log_prob_of_noise(noise)

    def log_prob(self, choice: tf.Tensor) -> tf.Tensor:
        return self._log_prob_of_noise((choice - self.mean) * tf.exp(-self.log_std))

    def entropy(self) -> tf.Tensor:
        return tf.reduce_sum(self.log_std + (0.5 + _HALF_LOG_2PI), -1)

    def _log_prob_of_noise(self, noise: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_sum(0.5 * tf.square(noise) + self.log_std + _HALF_LOG_2PI, 1)


class SquashedGaussian(NamedTuple):
    """The tanh of a Gaussian."""

    unsquashed: Gaussian

    def sample(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        raw, log_prob = self.unsquashed.sample(noise)
        # log(1 - tanh(x)^2), in a form that stays finite when tanh saturates.
        log_slope = 2 * (math.log(2) - raw - tf.nn.softplus(-2 * raw))
        return tf.tanh(raw), log_prob - tf.reduce_sum(log_slope, 1)
