"""Soft actor-critic on a Discrete action (Christodoulou, 2019): sums stand in for samples."""

from typing import Any

import tensorflow as tf

from distributed.algorithms.critics import TwinActionCritics
from distributed.algorithms.sac.agent import SACAgent
from distributed.envs.spec import ACTION_MASK

# A target that the legal actions cannot reach would raise the temperature without end.
_MOST_ENTROPY_SHARE = 0.98


class DiscreteSACAgent(SACAgent):
    critics_class = TwinActionCritics

    def _soft_value(self, critics: Any, observation: Any, noise: tf.Tensor) -> Any:
        """The log-probability that it returns is the expected one."""
        prepared = self.actor.preparation(observation)
        distribution = self.actor.distribution(self.actor.encoder(prepared), observation)
        values = tf.minimum(*critics.of_every_action(prepared))
        expected = tf.reduce_sum(tf.exp(distribution.log_probs[:, 0]) * values, 1)
        entropy = distribution.entropy()
        return expected + self._temperature() * entropy, -entropy

    def _distances(self, distribution: Any, choice: tf.Tensor) -> tf.Tensor:
        return -distribution.log_prob(choice)

    def _target_entropy(self, observation: Any) -> Any:
        settings = self._settings
        count = tf.constant(self.actor.env_spec.action.choices[0], tf.float32)
        if (legal := observation.get(ACTION_MASK)) is not None:
            count = tf.reduce_sum(tf.cast(legal, tf.float32), 1)
        most = tf.math.log(tf.maximum(count, 1))
        if settings.target_entropy is None:
            return settings.target_entropy_share * most
        return tf.minimum(settings.target_entropy, _MOST_ENTROPY_SHARE * most)
