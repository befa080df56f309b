"""Turns observations, as the environment gives them, into float32 that a network can take."""

import functools
import operator
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from distributed.config.settings.shared import Policy
from distributed.envs.spec.fields import EnvSpec, Field
from distributed.policy.networks.kernels import gather_rows
from distributed.policy.networks.sets import is_present
from distributed.policy.networks.statistics import (
    RunningImageStatistics,
    RunningMoments,
    RunningQuantiles,
    standardised,
)

Tensors = Mapping[str, tf.Tensor]
# Keeps a blank screen finite, and the noise on a nearly blank one small.
_LEAST_IMAGE_VARIANCE = 1e-3
_NUMBERS_PER_CHUNK = 2**20
# Images are large, so their statistics take only a sample of each batch.
_FIRST_SAMPLED_IMAGES = 256
_SAMPLED_IMAGES = 16


class Preprocessing(tf.keras.layers.Layer):
    """Prepares each leaf of a batch of observations.

    Images become [height, width, channels], normalised by running statistics or else from 0 to 1.
    Discrete and MultiDiscrete become one-hot, unless the encoder embeds them, and MultiBinary
    becomes zeros and ones. If asked, an image is standardised by its own pixels, and a grid's
    channels or another Box by running statistics. `Policy.raw_fields` and `Policy.quantile_fields`
    name the exceptions. Each row of a set gets a last number that says whether it is present.
    """

    def __init__(self, spec: EnvSpec, normalize: bool, policy: Policy) -> None:
        super().__init__(name="preparation", autocast=False)
        self.spec = spec
        self._policy = policy
        boxes = [
            f for f in spec.observation if f.kind == "box" and (f.is_grid or not f.image_layout)
        ]
        boxes = [f for f in boxes if f.name not in (*policy.raw_fields, *policy.quantile_fields)]
        self._normalised = {f.name: i for i, f in enumerate(boxes)} if normalize else {}
        self.moments = [
            RunningMoments(
                _shape_of_statistics(field),
                f"moments_{i}",
                any_scale=not policy.assume_unit_scale,
            )
            for i, field in enumerate(boxes if normalize else ())
        ]
        self._by_quantiles = [f.name for f in spec.observation if f.name in policy.quantile_fields]
        shapes = {field.name: field.shape for field in spec.observation}
        self.quantiles = [
            RunningQuantiles(shapes[name], f"quantiles_{i}")
            for i, name in enumerate(self._by_quantiles)
        ]
        prepared_otherwise = (*policy.raw_fields, *self._normalised)
        images = [
            field
            for field in spec.observation
            if policy.normalize_images
            and field.image_layout
            and field.name not in prepared_otherwise
        ]
        self._normalised_images = {field.name: i for i, field in enumerate(images)}
        self.image_statistics = [
            RunningImageStatistics(
                (*field.sides, *_channels(field)),
                field.pixel_bounds(policy.image_bounds),
                f"image_statistics_{i}",
            )
            for i, field in enumerate(images)
        ]

    def call(self, observation: Tensors) -> dict[str, tf.Tensor]:
        vectors = self._standardised_vectors(observation)
        return {
            f.name: vectors[f.name] if f.name in vectors else self._prepared(f, observation[f.name])
            for f in self.spec.observation
        }

    def initialize(self, observation: Tensors) -> None:
        """Sets the images' statistics from this batch, unless they have seen one.

        Call it before training: one update on a bright image can leave a CNN's units dead.
        """
        if self.image_statistics:
            is_first = tf.equal(self.image_statistics[0].count, 0)
            fields = self.spec.observation
            rows = {f.name: tf.reshape(observation[f.name], [-1, *f.shape]) for f in fields}
            self._update_images(rows, None, _FIRST_SAMPLED_IMAGES, is_first)

    def update(self, observation: Tensors, rows: tf.Tensor | None = None) -> None:
        """Adds a batch, or only these rows of it, to the statistics."""
        if moments := self._moments_by_field():
            _update_in_chunks(moments, observation, rows)
        for name, quantiles in zip(self._by_quantiles, self.quantiles, strict=True):
            values = observation[name]
            quantiles.update(values, tf.range(tf.shape(values)[0]) if rows is None else rows)
        if self.image_statistics:
            self._update_images(observation, rows, _SAMPLED_IMAGES, True)

    def _update_images(
        self, observation: Tensors, rows: tf.Tensor | None, most: int, is_due: tf.Tensor | bool
    ) -> None:
        """Adds up to `most` evenly spaced rows to the images' statistics, if `is_due`."""
        fields = [f for f in self.spec.observation if f.name in self._normalised_images]
        if rows is None:
            rows = tf.range(tf.shape(observation[fields[0].name])[0])
        stride = (tf.size(rows) - 1) // most + 1

        def add_sample() -> None:
            sampled_rows = tf.gather(rows, tf.range(0, tf.size(rows), stride))
            for field, statistics in zip(fields, self.image_statistics, strict=True):
                sample = gather_rows(observation[field.name], sampled_rows)
                statistics.update(_channels_last(field, sample))

        tf.cond((tf.size(rows) > 0) & is_due, add_sample, lambda: None)

    def _standardised_vectors(self, observation: Tensors) -> dict[str, tf.Tensor]:
        """Standardises several vectors side by side, as an operation costs more than a field."""
        vectors = {f: x for f, x in self._moments_by_field().items() if len(f.shape) == 1}
        if len(vectors) < 2:
            return {}
        joined = standardised(
            tf.concat([tf.cast(observation[field.name], tf.float32) for field in vectors], -1),
            tf.concat([moments.shift for moments in vectors.values()], 0),
            tf.concat([moments.scale for moments in vectors.values()], 0),
        )
        parts = tf.split(joined, [field.size for field in vectors], -1)
        return {field.name: part for field, part in zip(vectors, parts, strict=True)}

    def _moments_by_field(self) -> dict[Field, RunningMoments]:
        fields = (f for f in self.spec.observation if f.name in self._normalised)
        return {field: self.moments[self._normalised[field.name]] for field in fields}

    def _prepared(self, field: Field, values: tf.Tensor) -> tf.Tensor:
        if field.name in self._policy.raw_fields or is_embedded(field, self._policy):
            return tf.convert_to_tensor(values)
        if field.name in self._by_quantiles:
            quantiles = self.quantiles[self._by_quantiles.index(field.name)]
            return quantiles.normalised(tf.cast(values, tf.float32))
        if field.image_layout:
            images = _channels_last(field, values)
            if field.name in self._normalised:
                images = self.moments[self._normalised[field.name]].standardised(images)
            elif field.name in self._normalised_images:
                statistics = self.image_statistics[self._normalised_images[field.name]]
                images = statistics.normalised(images)
            elif bounds := field.pixel_bounds(self._policy.image_bounds):
                low, high = bounds
                images = (images - low if low else images) * (1 / (high - low))
            return _standardised(images) if self._policy.standardize_images else images
        if field.is_categorical:
            return _one_hot(field, values)
        prepared = tf.cast(values, tf.float32)
        if field.name in self._normalised:
            prepared = self.moments[self._normalised[field.name]].standardised(prepared)
        if field.is_set:
            present = tf.cast(is_present(values), tf.float32)[..., None]
            return tf.concat([prepared * present, present], -1)
        return prepared


def is_embedded(field: Field, policy: Policy) -> bool:
    """Whether the built-in encoder looks the field's values up in a table."""
    return field.is_categorical and policy.embeds(field.name, field.choices)


def _update_in_chunks(
    moments: Mapping[Field, RunningMoments], observation: Tensors, rows: tf.Tensor | None
) -> None:
    """Adds rows to float64 statistics in chunks, as all at once would take seven times more.

    The fields share one loop, since tracing a loop is slow.
    """
    size = max(1, _NUMBERS_PER_CHUNK // max(field.size for field in moments))
    some_values = observation[next(iter(moments)).name]

    def add(chunk_of: Callable[[tf.Tensor], tf.Tensor]) -> None:
        for field, statistics in moments.items():
            chunk = chunk_of(observation[field.name])
            if field.is_grid:
                chunk = tf.reshape(_channels_last(field, chunk), [-1, *_channels(field)])
            elif field.is_set:
                chunk = tf.boolean_mask(chunk, is_present(chunk))
            statistics.update(chunk)

    # XLA pads a slice that varies in a loop to its full size, and the padding would be counted.
    if rows is None and some_values.shape[0] is not None:
        for first in range(0, some_values.shape[0], size):
            add(operator.itemgetter(slice(first, first + size)))
        return
    rows = tf.range(tf.shape(some_values)[0]) if rows is None else rows

    def add_chunk(start: tf.Tensor) -> list[tf.Tensor]:
        add(functools.partial(gather_rows, rows=rows[start : start + size]))
        return [start + size]

    tf.while_loop(lambda start: start < tf.size(rows), add_chunk, [0], parallel_iterations=1)


def _shape_of_statistics(field: Field) -> tuple[int, ...]:
    """A grid's cells share theirs, and so do a set's rows."""
    if field.is_set:
        return field.shape[1:]
    return _channels(field) if field.is_grid else field.shape


def _channels(field: Field) -> tuple[int]:
    return (field.size // field.pixels,)


def _channels_last(field: Field, values: tf.Tensor) -> tf.Tensor:
    if field.image_layout == "hw":
        values = values[..., None]
    elif field.image_layout == "chw":
        values = tf.transpose(values, [0, 2, 3, 1])
    elif field.image_layout == "shwc":
        stack, height, width, channels = field.shape
        values = tf.transpose(values, [0, 2, 3, 1, 4])
        values = tf.reshape(values, [-1, height, width, stack * channels])
    return tf.cast(values, tf.float32)


def _standardised(images: tf.Tensor) -> tf.Tensor:
    """Standardises a stack as one image, so that what changes between its frames is kept."""
    centred = images - tf.reduce_mean(images, (1, 2, 3), keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), (1, 2, 3), keepdims=True)
    return centred * tf.math.rsqrt(variance + _LEAST_IMAGE_VARIANCE)


def _one_hot(field: Field, values: tf.Tensor) -> tf.Tensor:
    """Returns a one-hot vector for each element, side by side."""
    low, _ = field.bounds
    element = np.repeat(np.arange(field.size), field.choices)
    value = np.concatenate([np.arange(count) for count in field.choices]) + low[element]
    flat = tf.reshape(tf.cast(values, tf.int64), [-1, field.size])
    spread = flat if field.size == 1 else tf.gather(flat, element, axis=1)
    return tf.cast(tf.equal(spread, value.astype(np.int64)), tf.float32)
