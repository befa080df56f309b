"""Encoders as users write them, for the plain observations of `known_answers`."""

import tensorflow as tf


class Own(tf.keras.layers.Layer):
    def __init__(self, spec, width=8):
        super().__init__()
        self.dense = tf.keras.layers.Dense(width, "tanh")

    def call(self, prepared):
        return self.dense(prepared["observation"])


class Unconvertible(Own):
    """ONNX has no gamma function."""

    def call(self, prepared):
        return tf.math.lgamma(2 + super().call(prepared))


class Scattering(Own):
    """Scatter-add converts only from opset 16 on."""

    def call(self, prepared):
        columns = tf.transpose(super().call(prepared))
        return tf.transpose(tf.tensor_scatter_nd_add(columns, [[0]], columns[1:2]))


class Impure(Own):
    """Its answer for one observation depends on the others in the batch."""

    def call(self, prepared):
        features = super().call(prepared)
        return 10 * (features - tf.reduce_mean(features, 0))


class Flat(Own):
    def call(self, prepared):
        return tf.reduce_sum(super().call(prepared), 1)


class Picky(Own):
    def call(self, prepared):
        return prepared["camera"]


def no_layer(spec):
    return lambda prepared: prepared["observation"]
