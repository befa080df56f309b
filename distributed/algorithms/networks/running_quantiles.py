"""Normalises heavy-tailed numbers by their running quantiles."""

import math

import numpy as np
import tensorflow as tf

_INTERVALS = 32
_MOST_SORTED_NUMBERS, _FEWEST_ROWS, _MOST_ROWS = 2**20, 64, 1024
_NARROWEST = 1e-20


class RunningQuantiles(tf.keras.layers.Layer):
    """Maps each element to its place in its own distribution, with a mean of 0 and a variance of 1.

    The quantiles are the mean of those of all batches. Before the first, they are spread
    logarithmically around zero.
    """

    def __init__(self, shape: tuple[int, ...], name: str) -> None:
        super().__init__(name=name)
        start = np.sinh(np.linspace(-16, 16, _INTERVALS + 1, dtype=np.float32))
        self.quantiles = tf.Variable(np.tile(start, (*shape, 1)), trainable=False, name="quantiles")
        self.count = tf.Variable(0.0, trainable=False, name="batches")

    def normalised(self, values: tf.Tensor) -> tf.Tensor:
        low, high = self.quantiles[..., :-1], self.quantiles[..., 1:]
        width = tf.maximum(high - low, _NARROWEST)
        passed = tf.minimum(tf.nn.relu(tf.expand_dims(values, -1) - low), width) / width
        return (tf.reduce_mean(passed, -1) - 0.5) * math.sqrt(12)

    def update(self, values: tf.Tensor, rows: tf.Tensor) -> None:
        """Takes in a sample of these rows, of which there may be none."""
        affordable = _MOST_SORTED_NUMBERS // math.prod(values.shape[1:])
        size = min(max(affordable, _FEWEST_ROWS), _MOST_ROWS)
        seed = tf.stack([tf.cast(self.count, tf.int32), 0])
        places = tf.random.stateless_uniform(
            [size], seed, 0, tf.maximum(tf.size(rows), 1), tf.int32
        )
        sample = tf.gather(values, tf.gather(tf.pad(rows, [[0, 1]]), places))
        ordered = tf.sort(tf.experimental.numpy.moveaxis(tf.cast(sample, tf.float32), 0, -1))
        ranks = np.linspace(0, size - 1, _INTERVALS + 1).round().astype(np.int32)
        added = tf.cast(tf.size(rows) > 0, tf.float32)
        share = tf.math.divide_no_nan(added, self.count + added)
        seen, known = tf.gather(ordered, ranks, axis=-1), tf.convert_to_tensor(self.quantiles)
        # In this form equal quantiles stay exactly equal, which a common value such as 0 needs.
        self.quantiles.assign(tf.where(share < 1, known + share * (seen - known), seen))
        self.count.assign(self.count + added)
