"""Scales the rewards of an off-policy algorithm."""

from typing import Any

import tensorflow as tf

from distributed.algorithms.networks.running_moments import RunningMoments

_LONGEST_HORIZON = 1e4
_EPSILON = 1e-16


class RewardScale(tf.keras.layers.Layer):
    """Divides rewards by the running size of the discounted return.

    A replay holds no returns. With independent rewards, their mean square is
    E[reward^2] / (1 - E[discount^2]).
    """

    def __init__(self) -> None:
        super().__init__(name="reward_scale")
        self.squares = RunningMoments((2,), "squares")

    @property
    def return_size(self) -> tf.Tensor:
        reward_square, discount_square = tf.unstack(self.squares.mean)
        horizon = 1 / tf.maximum(1 - discount_square, 1 / _LONGEST_HORIZON)
        return tf.cast(tf.sqrt(reward_square * horizon + _EPSILON), tf.float32)

    def update_and_scale(self, experience: Any) -> Any:
        """Adds `Transitions` or `Sequences` to the statistics, and returns them scaled."""
        columns = [tf.reshape(each, [-1]) for each in (experience.reward, experience.discount)]
        self.squares.update(tf.square(tf.cast(tf.stack(columns, 1), tf.float64)))
        return experience._replace(reward=experience.reward / self.return_size)
