"""How far a policy's distribution is from the demonstrated choices."""

import math
from typing import Any

import tensorflow as tf

from distributed.algorithms.dqn.network import ActionValues
from distributed.config.settings.shared import Pretrain
from distributed.policy.distributions import Categoricals, Composite, Gaussian, SquashedGaussian

DISTRIBUTIONS = (ActionValues, Categoricals, Composite, Gaussian, SquashedGaussian)
LOSS, ACCURACY, SQUARED_ERROR = "loss", "accuracy", "squared_error"
# A masked choice has a log-probability of about -1e9.
_LEAST_LEGAL = -1e8
# tanh reaches a bound only at infinity, and reinforcement learning gets no gradient near there.
_MOST_SQUASHED = 0.99


def cloning_terms(distribution: Any, choice: tf.Tensor, settings: Pretrain) -> dict[str, tf.Tensor]:
    """Returns, by row, the loss, and the greedy choice's accuracy or squared error, or both.

    The loss is the cross-entropy from the demonstration with noise added. The likelihood alone
    would make the clone of a deterministic teacher too certain to explore.
    """
    if isinstance(distribution, ActionValues):
        distribution = distribution.softmax()
    if isinstance(distribution, Categoricals):
        return _discrete(distribution, tf.cast(choice, tf.int32), settings.label_smoothing)
    if isinstance(distribution, Gaussian):
        return _continuous(distribution, choice, settings.min_std)
    if isinstance(distribution, SquashedGaussian):
        mean, log_std = distribution.unsquashed
        target = tf.clip_by_value(choice, -_MOST_SQUASHED, _MOST_SQUASHED)
        return _continuous(Gaussian(tf.tanh(mean), log_std), target, settings.min_std)
    indices = distribution.discrete.log_probs.shape[1] if distribution.discrete else 0
    sides = zip(distribution, (choice[:, :indices], choice[:, indices:]), strict=True)
    parts = [cloning_terms(side, own, settings) for side, own in sides if side]
    return parts[0] | parts[-1] | {LOSS: tf.add_n([part[LOSS] for part in parts])}


def _discrete(
    distribution: Categoricals, choice: tf.Tensor, smoothing: float
) -> dict[str, tf.Tensor]:
    log_probs = distribution.log_probs  # [row, element, choice]
    legal = tf.cast(log_probs > _LEAST_LEGAL, tf.float32)
    uniform = legal / tf.reduce_sum(legal, 2, keepdims=True)
    target = (1 - smoothing) * tf.one_hot(choice, log_probs.shape[2]) + smoothing * uniform
    is_right = tf.reduce_all(tf.argmax(log_probs, 2, tf.int32) == choice, 1)
    return {
        LOSS: -tf.reduce_sum(target * log_probs, [1, 2]),
        ACCURACY: tf.cast(is_right, tf.float32),
    }


def _continuous(distribution: Gaussian, choice: tf.Tensor, min_std: float) -> dict[str, tf.Tensor]:
    mean, log_std = distribution
    squares = tf.square(choice - mean)
    loss = 0.5 * (squares + min_std**2) * tf.exp(-2 * log_std) + log_std + math.log(2 * math.pi) / 2
    return {LOSS: tf.reduce_sum(loss, 1), SQUARED_ERROR: tf.reduce_mean(squares, 1)}
