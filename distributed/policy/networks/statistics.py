"""Running statistics that normalise inputs: moments, quantiles, and those of images."""

import math

import numpy as np
import tensorflow as tf

# The weight of the first guess, a variance of 1, and the least variance.
_FOR_UNIT_SCALE = 1e-4, 1e-8
_FOR_ANY_SCALE = 1e-30, 1e-20
_FLOAT32_ROUNDING = 1e-7
_LIMIT = 10.0
_INTERVALS = 32
_MOST_SORTED_NUMBERS, _FEWEST_ROWS, _MOST_ROWS = 2**20, 64, 1024
_NARROWEST = 1e-20
# What differs from the mean image typically becomes this large.
_CONTRAST = 2.0
# Below this share of the pixels' size, a difference is rounding.
_LEAST_CONTRAST = 1e-6


def standardised(values: tf.Tensor, shift: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value((values - shift) * scale, -_LIMIT, _LIMIT)


class RunningMoments(tf.keras.layers.Layer):
    """Standardises by the statistics of all that `update` has seen.

    The statistics are float64, so that a long run still moves them. Only the float32 `shift`
    and `scale` that follow from them travel to the collectors.
    """

    def __init__(self, shape: tuple[int, ...], name: str, *, any_scale: bool = False) -> None:
        """With `any_scale`, the result does not depend on the units of the values."""
        super().__init__(name=name)
        prior, self._least_variance = _FOR_ANY_SCALE if any_scale else _FOR_UNIT_SCALE
        self._rounding = _FLOAT32_ROUNDING * any_scale
        self.count = _statistic("count", prior, tf.float64, ())
        self.mean = _statistic("mean", 0, tf.float64, shape)
        self.variance = _statistic("variance", 1, tf.float64, shape)
        self.shift = _statistic("shift", 0, tf.float32, shape)
        self.scale = _statistic("scale", 1, tf.float32, shape)

    def standardised(self, values: tf.Tensor) -> tf.Tensor:
        return standardised(values, self.shift, self.scale)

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
        floor = self._least_variance + tf.square(self._rounding * mean)
        self.scale.assign(tf.cast(tf.math.rsqrt(variance + floor), tf.float32))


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
        seen = tf.gather(ordered, ranks, axis=-1)
        known = tf.convert_to_tensor(self.quantiles)
        # In this form equal quantiles stay exactly equal, which a common value such as 0 needs.
        self.quantiles.assign(tf.where(share < 1, known + share * (seen - known), seen))
        self.count.assign(self.count + added)


class RunningImageStatistics(tf.keras.layers.Layer):
    """Subtracts the mean of the images that `update` has seen, and scales each channel.

    The scale follows the size of the deviations where they occur, sqrt(E[d^4] / E[d^2]). The
    standard deviation would make a ball of four pixels forty times too large. As in
    `RunningMoments`, only the float32 `shift` and `scale` travel to the collectors.
    """

    def __init__(
        self, shape: tuple[int, ...], bounds: tuple[float, float] | None, name: str
    ) -> None:
        """Takes the shape [height, width, channels]. `bounds` scale until the first update."""
        super().__init__(name=name)
        low, high = bounds or (0.0, 1.0)
        self._scale_by_bounds = 1 / (high - low)

        channels = shape[-1:]
        self.count = _statistic("count", 0, tf.float64, ())
        self.mean = _statistic("mean", 0, tf.float64, shape)
        self.second_moment = _statistic("second_moment", 0, tf.float64, channels)
        self.fourth_moment = _statistic("fourth_moment", 0, tf.float64, channels)
        self.shift = _statistic("shift", low, tf.float32, shape)
        self.scale = _statistic("scale", self._scale_by_bounds, tf.float32, channels)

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


def _statistic(name: str, value: float, dtype: tf.DType, shape: tuple[int, ...]) -> tf.Variable:
    return tf.Variable(tf.constant(value, dtype, shape), trainable=False, name=name)
