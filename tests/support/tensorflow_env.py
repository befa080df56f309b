"""An environment whose module, constructor and steps all run TensorFlow operations."""

import gymnasium
import tensorflow as tf

from tests.support.known_answers import Cue

PAY = tf.constant(1.0) + 1


def make():
    model = tf.keras.layers.Dense(1, kernel_initializer="zeros")
    model(tf.ones([1, 1]))
    return gymnasium.wrappers.TransformReward(Cue(), lambda _: float(PAY + model(tf.ones([1, 1]))))
