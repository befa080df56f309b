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


class Composite(NamedTuple):
    """Categoricals and a Gaussian, independent. A choice has the indices first, as floats."""

    discrete: Categoricals | None
    continuous: Gaussian | None

    def sample(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Samples every part from normal noise, so that one kind of noise serves them all."""
        samples, used = [], 0
        if self.discrete:
            used = math.prod(self.discrete.log_probs.shape[1:])
            samples.append(self.discrete.sample(_gumbel(noise[:, :used])))
        if self.continuous:
            samples.append(self.continuous.sample(noise[:, used:]))
        choice = tf.concat([tf.cast(choice, tf.float32) for choice, _ in samples], 1)
        return choice, sum(log_prob for _, log_prob in samples)

    def log_prob(self, choice: tf.Tensor) -> tf.Tensor:
        indices = self.discrete.log_probs.shape[1] if self.discrete else 0
        total = self.continuous.log_prob(choice[:, indices:]) if self.continuous else 0.0
        if self.discrete:
            total += self.discrete.log_prob(tf.cast(choice[:, :indices], tf.int32))
        return total

    def entropy(self) -> tf.Tensor:
        return sum(part.entropy() for part in self if part)


def _gumbel(normal: tf.Tensor) -> tf.Tensor:
    uniform = 0.5 + 0.5 * tf.math.erf(normal * math.sqrt(0.5))
    return -tf.math.log(-tf.math.log(tf.clip_by_value(uniform, 1e-20, 1 - 1e-7)))


class SquashedGaussian(NamedTuple):
    """The tanh of a Gaussian."""

    unsquashed: Gaussian

    def sample(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        raw, log_prob = self.unsquashed.sample(noise)
        # log(1 - tanh(x)^2), in a form that stays finite when tanh saturates.
        log_slope = 2 * (math.log(2) - raw - tf.nn.softplus(-2 * raw))
        return tf.tanh(raw), log_prob - tf.reduce_sum(log_slope, 1)
