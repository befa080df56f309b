"""Encoders as users write them, for the plain observations of `known_answers`."""

import gin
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


class Penalised(tf.keras.layers.Layer):
    """Has two weights that reach no output, so only a layer's own losses can move them."""

    def __init__(self, spec):
        super().__init__()
        self.dense = tf.keras.layers.Dense(8, "tanh")
        self.decayed = self.add_weight("decayed", (), initializer="ones", regularizer="l2")
        self.pulled = self.add_weight("pulled", (), initializer="zeros")

    def call(self, prepared):
        features = self.dense(prepared["observation"])
        self.add_loss(tf.square(self.pulled - 3))
        self.add_metric(0 * features[:, 0] + 7, name="seven")
        return features


def functional(spec):
    """Has its loss and its metric from a `tf.keras.Model`, and no weights of its own for them."""
    given = tf.keras.Input(spec.observation[0].shape)
    features = tf.keras.layers.Dense(8, activity_regularizer="l2")(given)
    model = tf.keras.Model({"observation": given}, features)
    model.add_loss(tf.reduce_mean(tf.abs(features)))
    model.add_metric(0 * features[:, 0] + 7, name="seven")
    return model


class OverTime(tf.keras.layers.Layer):
    """Reads the rows of a matrix with one of Keras's recurrent layers."""

    def __init__(self, spec, kind):
        super().__init__()
        layers = tf.keras.layers
        self.reader = layers.GRU(4) if kind == "gru" else layers.Bidirectional(layers.LSTM(4))

    def call(self, prepared):
        return self.reader(prepared["observation"])


@gin.configurable
class Tunable(tf.keras.layers.Layer):
    """`penalty` changes only how it learns, and the others how it acts."""

    def __init__(self, spec, gain=1.0, penalty=0.0, width=4, offset=0.0):
        super().__init__()
        self.gain, self.penalty = gain, penalty
        self.dense = tf.keras.layers.Dense(width)
        self.table = tf.fill([200], offset)  # Too large for TensorFlow to copy into a graph.

    def call(self, prepared):
        features = self.gain * self.dense(prepared["observation"]) + tf.reduce_mean(self.table)
        self.add_loss(self.penalty * tf.reduce_mean(tf.square(features)))
        return features
