"""A running mean and variance."""

import tensorflow as tf

_EPSILON = 1e-8
_LIMIT = 10.0


class RunningMoments(tf.keras.layers.Layer):
    """Standardises by the statistics of all that `update` has seen.

    The statistics are float64, so that a long run still moves them. Only the float32 `shift`
    and `scale` that follow from them travel to the collectors.
    """

    def __init__(self, shape: tuple[int, ...], name: str) -> None:
        super().__init__(name=name)

        def statistic(name: str, value: float, dtype: tf.DType, of: tuple[int, ...]) -> tf.Variable:
            return tf.Variable(tf.constant(value, dtype, of), trainable=False, name=name)

        self.count = statistic("count", 1e-4, tf.float64, ())
        self.mean = statistic("mean", 0, tf.float64, shape)
        self.variance = statistic("variance", 1, tf.float64, shape)
        self.shift = statistic("shift", 0, tf.float32, shape)
        self.scale = statistic("scale", 1, tf.float32, shape)

    def standardised(self, values: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value((values - self.shift) * self.scale, -_LIMIT, _LIMIT)

    def update(self, values: tf.Tensor) -> None:
        """Takes in a batch, which may be empty. Call it outside `strategy.run`."""
        values = tf.cast(values, tf.float64)
        added = tf.cast(tf.shape(values)[0], tf.float64)
        count = self.count + added
        deviations = values - self.mean
        step = tf.reduce_sum(deviations, 0) / count
        squares = self.count * self.variance + tf.reduce_sum(tf.square(deviations), 0)
        variance = tf.nn.relu(squares / count - tf.square(step))
        mean = self.mean + step
        self.count.assign(count)
        self.mean.assign(mean)
        self.variance.assign(variance)
        self.shift.assign(tf.cast(mean, tf.float32))
        self.scale.assign(tf.cast(tf.math.rsqrt(variance + _EPSILON), tf.float32))
