"""DQN's network: the value of each action, and epsilon-greedy choice among the legal ones."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from distributed.algorithms.dqn.settings import DQN
from distributed.algorithms.dqn.targets import BEST_VALUE, CHOSEN_VALUE, RETURN_SIZE
from distributed.collection.exploration import Noise
from distributed.config.settings.shared import Policy
from distributed.envs.spec.fields import EnvSpec, Field
from distributed.experience.replay_rows import NEXT_STATE
from distributed.policy.actor import Actor
from distributed.policy.heads import IMPOSSIBLE, Categoricals, StandardHead
from distributed.policy.networks.layers import dense

_LOWEST = float(np.finfo(np.float32).min)


class ActionValues(NamedTuple):
    """The value of each action, as [batch, action] or [batch, action, quantile]."""

    values: tf.Tensor
    legal: tf.Tensor | None
    epsilon: tf.Variable

    @property
    def means(self) -> tf.Tensor:
        return self.values if self.values.shape.rank == 2 else tf.reduce_mean(self.values, 2)

    def greedy(self) -> tf.Tensor:
        return self._best(self.means)

    def softmax(self) -> Categoricals:
        """Returns the distribution whose logits are the values of the legal actions."""
        logits = self.means if self.legal is None else tf.where(self.legal, self.means, IMPOSSIBLE)
        return Categoricals(tf.nn.log_softmax(logits)[:, None])

    def of(self, choice: tf.Tensor) -> tf.Tensor:
        """Returns the value of each row's choice, or its quantiles."""
        chosen = tf.cast(tf.equal(choice, tf.range(self.values.shape[1])), tf.float32)
        chosen = chosen if self.values.shape.rank == 2 else chosen[:, :, None]
        return tf.reduce_sum(self.values * chosen, 1)

    def sample(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Chooses epsilon-greedily. The noise's last number says if the others pick the action.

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


class QHead(StandardHead):
    """Gives `ActionValues`. Its `epsilon` travels with the weights, and is 1 until an update."""

    hidden_layers = "qf"

    def __init__(self, policy: Policy, action: Field, settings: DQN) -> None:
        (count,) = action.choices
        super().__init__(action, Noise("gumbel", count + 1))
        quantiles = settings.n_quantiles
        self._row_shape = (count, quantiles) if quantiles > 1 else (count,)
        self.epsilon = tf.Variable([1.0], trainable=False, name="epsilon")
        # Collectors need it to estimate errors as the learner would.
        self.return_size = None
        if settings.normalize_rewards:
            self.return_size = tf.Variable([1.0], trainable=False, name="return_size")
        self.logits = self._output_layer(policy, "q", self._row_shape, gain=1.0)
        is_dueling = settings.dueling and not policy.model
        self.state_value = dense(policy, quantiles, "value") if is_dueling else None

    def call(self, features: Any, legal: tf.Tensor | None = None) -> ActionValues:
        values = self.logits(features)
        has_quantiles = len(self._row_shape) > 1
        if has_quantiles:
            values = tf.reshape(values, [-1, *self._row_shape])
        if self.state_value:
            shared = self.state_value(features.context if self.takes_rows else features)
            shared = shared[:, None] if has_quantiles else shared
            values += shared - tf.reduce_mean(values, 1, keepdims=True)
        return ActionValues(values, legal, self.epsilon)


class QActor(Actor):
    """A Q-network. With priorities, it records the values that they are first estimated from."""

    def __init__(self, spec: EnvSpec, policy: Policy, head: QHead, settings: DQN) -> None:
        super().__init__(spec, policy, head, bool(settings.normalize_observations))
        self._settings = settings

    def extras(self, distribution: Any, choice: tf.Tensor, state: tf.Tensor) -> dict[str, Any]:
        extras = {NEXT_STATE: state} if self.state_layout else {}
        if self._settings.priority_exponent:
            means = distribution._replace(values=distribution.means)
            extras |= {CHOSEN_VALUE: means.of(choice), BEST_VALUE: means.of(means.greedy())}
            if self.head.return_size is not None:
                extras[RETURN_SIZE] = tf.zeros_like(extras[BEST_VALUE]) + self.head.return_size
        return extras

    def end_warm_up(self) -> None:
        self.head.epsilon.assign([self._settings.exploration_final_eps])
