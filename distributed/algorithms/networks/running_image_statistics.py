"""Normalises images by their mean image and their contrast."""

import math

import tensorflow as tf

# What differs from the mean image typically becomes this large.
_CONTRAST = 2.0
# Below this share of the pixels' size, a difference is rounding.
_LEAST_CONTRAST = 1e-6


class RunningImageStatistics(tf.keras.layers.Layer):
    """Subtracts the mean of the images that `update` has seen, and scales each channel.

    The scale follows the size of the deviations where they occur, sqrt(E[d^4] / E[d^2]). The
    standard deviation would make a ball of four pixels forty times too large. As in
    `RunningMoments`, only the float32 `shift` and `scale` travel to the collectors.
    """

    def __init__(
        self, shape: tuple[int, ...], bounds: tuple[float, float] | None, name: str
    ) -> None:
        """`shape` is [height, width, channels]. Until the first update, `bounds` scale it."""
        super().__init__(name=name)
        low, high = bounds or (0.0, 1.0)
        self._scale_by_bounds = 1 / (high - low)

        def statistic(name: str, value: float, dtype: tf.DType, of: tuple[int, ...]) -> tf.Variable:
            return tf.Variable(tf.constant(value, dtype, of), trainable=False, name=name)

        channels = shape[-1:]
        self.count = statistic("count", 0, tf.float64, ())
        self.mean = statistic("mean", 0, tf.float64, shape)
        self.second_moment = statistic("second_moment", 0, tf.float64, channels)
        self.fourth_moment = statistic("fourth_moment", 0, tf.float64, channels)
        self.shift = statistic("shift", low, tf.float32, shape)
        self.scale = statistic("scale", self._scale_by_bounds, tf.float32, channels)

    def normalised(self, images: tf.Tensor) -> tf.Tensor:
        """Works on flat rows, since broadcasting over a few channels is several times slower."""
        height, width, channels = self.shift.shape
        rows = tf.reshape(images, [-1, height * width * channels])
        rows = (rows - tf.reshape(self.shift, [-1])) * tf.tile(self.scale, [height * width])
        return tf.reshape(rows, [-1, height, width, channels])

    def update(self, images: tf.Tensor) -> None:
        """Takes in a batch of at least one image. Call it outside `strategy.run`."""
        shape = self.mean.shape
        rows = tf.cast(tf.reshape(images, [-1, math.prod(shape)]), tf.float64)
        added = tf.cast(tf.shape(rows)[0], tf.float64)
        share = added / (self.count + added)

        def moved(statistic: tf.Variable, seen: tf.Tensor) -> tf.Tensor:
            return statistic + share * (seen - statistic)

        def mean_image(values: tf.Tensor) -> tf.Tensor:
            return tf.reshape(tf.reduce_mean(values, 0), shape)

        mean = moved(self.mean, mean_image(rows))
        squares = tf.square(rows - tf.reshape(mean, [-1]))
        second = moved(self.second_moment, tf.reduce_mean(mean_image(squares), (0, 1)))
        fourth = moved(self.fourth_moment, tf.reduce_mean(mean_image(tf.square(squares)), (0, 1)))
        contrast = tf.sqrt(tf.math.divide_no_nan(fourth, second))
        has_varied = contrast > _LEAST_CONTRAST * tf.reduce_max(tf.abs(mean), (0, 1))
        scale = tf.where(
            has_varied, tf.cast(_CONTRAST / contrast, tf.float32), self._scale_by_bounds
        )

        self.count.assign_add(added)
        self.mean.assign(mean)
        self.second_moment.assign(second)
        self.fourth_moment.assign(fourth)
        self.shift.assign(tf.cast(mean, tf.float32))
        self.scale.assign(scale)
