"""Generalised advantage estimation."""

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
    # Each round doubles the steps summed, so the graph has log T rounds and no loop.
    span = 1
    while span < advantage.shape[0]:
        advantage += decay * _later(advantage, span)
        decay *= _later(decay, span)
        span *= 2
    return advantage


def _later(values: tf.Tensor, steps: int) -> tf.Tensor:
    return tf.pad(values[steps:], [[0, steps], [0, 0]])
