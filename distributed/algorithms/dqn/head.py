"""DQN's head: the value of each action, and epsilon-greedy choice among the legal ones."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from distributed.algorithms.dqn.settings import DQN
from distributed.algorithms.heads import CategoricalHead
from distributed.algorithms.inference.noise import Noise
from distributed.algorithms.networks.encoders import dense
from distributed.envs.spec import Field
from distributed.run.settings import Policy

_LOWEST = float(np.finfo(np.float32).min)


class ActionValues(NamedTuple):
    """`values` has the axes [batch, action], and with quantile regression [quantile] too."""

    values: tf.Tensor
    legal: tf.Tensor | None
    epsilon: tf.Variable

    @property
    def means(self) -> tf.Tensor:
        return self.values if self.values.shape.rank == 2 else tf.reduce_mean(self.values, 2)

    def greedy(self) -> tf.Tensor:
        return self._best(self.means)

    def of(self, choice: tf.Tensor) -> tf.Tensor:
        """Returns the value of each row's choice, or its quantiles."""
        chosen = tf.cast(tf.equal(choice, tf.range(self.values.shape[1])), tf.float32)
        chosen = chosen if self.values.shape.rank == 2 else chosen[:, :, None]
        return tf.reduce_sum(self.values * chosen, 1)

    def sample(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The last number of the Gumbel noise decides whether the others pick the action.

        Nothing reads the log-probability, which is given as 0.
        """
        coin = noise[:, -1:]
        explores = (tf.exp(-tf.exp(-coin)) <= self.epsilon) & tf.not_equal(coin, 0.0)
        choice = self._best(tf.where(explores, noise[:, :-1], self.means))
        return choice, 0.0 * tf.cast(choice[:, 0], tf.float32)

    def _best(self, scores: tf.Tensor) -> tf.Tensor:
        if self.legal is not None:
            scores = tf.where(self.legal, scores, _LOWEST)
        return tf.expand_dims(tf.argmax(scores, axis=1, output_type=tf.int32), 1)


class QHead(CategoricalHead):
    """`epsilon` travels with the weights. It is 1 until the first update, to fill the replay."""

    def __init__(self, policy: Policy, action: Field, settings: DQN) -> None:
        super().__init__(policy, action)
        (count,), quantiles = action.choices, settings.n_quantiles
        self.row_shape = (count, quantiles) if quantiles > 1 else (count,)
        self.noise = Noise("gumbel", count + 1)
        self.epsilon = tf.Variable([1.0], trainable=False, name="epsilon")
        self.state_value = None
        if not policy.model:
            self.logits = dense(policy, count * quantiles, "q")
            self.state_value = dense(policy, quantiles, "value") if settings.dueling else None

    def call(  # type: ignore[override]
        self, features: tf.Tensor, legal: tf.Tensor | None = None
    ) -> ActionValues:
        values, has_quantiles = self.logits(features), len(self.row_shape) > 1
        if has_quantiles:
            values = tf.reshape(values, [-1, *self.row_shape])
        if self.state_value:
            shared = self.state_value(features)
            shared = shared[:, None] if has_quantiles else shared
            values += shared - tf.reduce_mean(values, 1, keepdims=True)
        return ActionValues(values, legal, self.epsilon)
