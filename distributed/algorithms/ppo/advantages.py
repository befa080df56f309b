"""Generalised advantage estimation."""

from typing import Any

import tensorflow as tf

from distributed.algorithms.rollout import Rollout


def estimate_advantages(
    rollout: Rollout, value: tf.Tensor, next_value: tf.Tensor, gamma: float, gae_lambda: float
) -> tf.Tensor:
    """Returns advantages that bootstrap through time limits and never cross a reset."""
    bootstrap = tf.where(rollout.terminated, 0.0, next_value)
    advantage = tf.where(rollout.valid, rollout.reward + gamma * bootstrap - value, 0.0)
    goes_on = rollout.valid & ~(rollout.terminated | rollout.truncated)
    decay = gamma * gae_lambda * tf.cast(goes_on, tf.float32)

    def double(span: Any, advantage: tf.Tensor, decay: tf.Tensor) -> tuple[Any, ...]:
        return 2 * span, advantage + decay * _later(advantage, span), decay * _later(decay, span)

    # Each round doubles the steps summed, so there are log T rounds, and no loop if T is known.
    rounds = (1, advantage, decay)
    if advantage.shape[0] is None:
        length = tf.shape(advantage)[0]
        return tf.while_loop(lambda span, *_: span < length, double, rounds)[1]
    while rounds[0] < advantage.shape[0]:
        rounds = double(*rounds)
    return rounds[1]


def _later(values: tf.Tensor, steps: int) -> tf.Tensor:
    return tf.ensure_shape(tf.pad(values[steps:], [[0, steps], [0, 0]]), values.shape)
