"""Critics that predict a distribution of returns over fixed atoms (Bellemare et al., 2017)."""

from typing import Any

import numpy as np
import tensorflow as tf

from distributed.config.settings.shared import Policy
from distributed.policy.actor import Actor
from distributed.policy.critics import TwinCritics
from distributed.policy.networks.preprocessing import Preprocessing

LAST_ATOM = 5.0
"""The atoms span the scaled returns from minus this to this."""
# Critics learn slowly where values crowd against the last atom.
_ROOM_ABOVE_MEAN = 2.0
_ROOM_ABOVE_REWARD = 1.25
_LEAST_BOUND = 1e-20
_LONGEST_HORIZON = 1e3


class CategoricalCritics(TwinCritics):
    """Twin critics of a continuous choice, whose values are the means of their distributions."""

    def __init__(
        self,
        actor: Actor,
        policy: Policy,
        privileged: Preprocessing | None,
        remembers: bool,
        atoms: int,
    ) -> None:
        super().__init__(actor, policy, privileged, remembers, atoms)
        self.atoms = np.linspace(-LAST_ATOM, LAST_ATOM, atoms, dtype=np.float32)

    def logits_of(self, features: tf.Tensor, choice: tf.Tensor) -> list[tf.Tensor]:
        """Returns each twin's logits, [batch, atom]."""
        return super().values_of(features, choice)

    def values_of(self, features: tf.Tensor, choice: tf.Tensor) -> list[tf.Tensor]:
        return [self.mean(tf.nn.softmax(each)) for each in self.logits_of(features, choice)]

    def joint_probabilities(
        self, features: tf.Tensor, choice: tf.Tensor, pessimism: float
    ) -> tf.Tensor:
        """Returns the mixture of the twins' distributions whose mean is their `joint_estimate`."""
        first, second = map(tf.nn.softmax, self.logits_of(features, choice))
        leaning = pessimism * tf.sign(self.mean(second) - self.mean(first))
        share = (1 + leaning[:, None]) / 2
        return share * first + (1 - share) * second

    def mean(self, probabilities: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(probabilities * self.atoms, 1)

    def projected(self, returns: tf.Tensor, probabilities: tf.Tensor) -> tf.Tensor:
        """Shares each return's probability between the two atoms around it. Both are [batch, n]."""
        spacing = self.atoms[1] - self.atoms[0]
        places = (tf.clip_by_value(returns, -LAST_ATOM, LAST_ATOM) + LAST_ATOM) / spacing
        distances = places[:, :, None] - np.arange(len(self.atoms), dtype=np.float32)
        return tf.reduce_sum(probabilities[:, :, None] * tf.nn.relu(1 - tf.abs(distances)), 1)


class ReturnBound(tf.keras.layers.Layer):
    """Scales rewards so that returns fit between the atoms. The bound never falls."""

    def __init__(self) -> None:
        super().__init__(name="reward_scale")
        self.bound = tf.Variable(_LEAST_BOUND, trainable=False, name="bound")

    def update_and_scale(self, experience: Any) -> Any:
        """Widens the bound for these `Transitions`, and returns them scaled."""
        reward, discount = experience.reward, experience.discount
        goes_on = tf.cast(discount > 0, tf.float32)
        typical = tf.abs(_mean_return(reward, discount, tf.ones_like(goes_on)))
        # A better policy may keep up what it earns, where the replay's episodes end early.
        lasting = _mean_return(reward, discount, goes_on)
        for_mean = _ROOM_ABOVE_MEAN * tf.maximum(typical, lasting)
        for_largest = _ROOM_ABOVE_REWARD * tf.reduce_max(tf.abs(reward))
        bound = tf.maximum(self.bound, tf.maximum(for_mean, for_largest))
        self.bound.assign(bound)
        return experience._replace(reward=experience.reward * (LAST_ATOM / bound))

    def widen_for(self, returns: tf.Tensor) -> None:
        """Makes room for scaled returns that lie beyond the atoms, as a rare rich state's may."""
        excess = tf.maximum(tf.reduce_max(tf.abs(returns)) / LAST_ATOM, 1)
        self.bound.assign(self.bound * excess)


def _mean_return(reward: tf.Tensor, discount: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Returns the return of steps that all have the weighted mean reward and discount."""
    ending = tf.reduce_sum(weights * (1 - discount))
    least = tf.reduce_sum(weights) / _LONGEST_HORIZON
    return tf.math.divide_no_nan(tf.reduce_sum(weights * reward), tf.maximum(ending, least))
