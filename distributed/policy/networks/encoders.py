"""Encoders, as the `Policy` settings describe them."""

import math
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.networks import network
from tf_agents.utils import nest_utils

from distributed.config.errors import SettingsError
from distributed.config.settings.shared import Policy
from distributed.config.settings.sizes import EMBEDDING_WIDTH, GRID_FILTERS
from distributed.config.values import Reference
from distributed.envs.spec.fields import PLAIN_OBSERVATION, EnvSpec, Field
from distributed.policy.networks.kernels import image_type, is_tracing_for_cpu
from distributed.policy.networks.layers import HIDDEN_GAIN, dense, initializer
from distributed.policy.networks.preprocessing import Tensors, is_embedded
from distributed.policy.networks.sets import Rows, SetEncoder

# Filters, kernel size and stride of each convolution.
_CONVOLUTIONS = {"nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)), "light": ((16, 8, 4), (32, 4, 2))}
_GRID_CONVOLUTIONS = ((GRID_FILTERS, 3, 1), (GRID_FILTERS, 3, 1))


def make_encoder(policy: Policy, spec: EnvSpec) -> tf.keras.layers.Layer:
    """Returns a layer from prepared observations, by name, to a batch of feature vectors."""
    if policy.encoder is None:
        return FieldEncoder(policy, spec)
    return users_layer("Policy.encoder", policy.encoder, spec)


def users_layer(setting: str, reference: Reference, spec: EnvSpec) -> tf.keras.layers.Layer:
    """Makes the user's encoder or model, as a layer that takes a dict of fields."""
    try:
        layer = reference.load()(spec)
    except SettingsError:
        raise
    except Exception as error:
        raise SettingsError(
            f"{setting} ({reference.path}) is called with the EnvSpec, and raised {error!r}."
        ) from error
    if not isinstance(layer, tf.keras.layers.Layer):
        raise SettingsError(
            f"{setting} ({reference.path}) must return a Keras layer, not {layer!r}."
        )
    if not isinstance(layer, network.Network):
        return layer
    if tf.nest.flatten(layer.state_spec):
        raise SettingsError(
            f"{setting} ({reference.path}) is a recurrent Network, which it cannot be."
        )
    return _NetworkAdapter(layer)


class _NetworkAdapter(tf.keras.layers.Layer):
    """Gives a TF-Agents `Network` the nest of its `input_tensor_spec`, and drops its state."""

    def __init__(self, wrapped: network.Network) -> None:
        super().__init__(name="network", autocast=False)
        self.network = wrapped

    def call(self, prepared: Tensors) -> Any:
        nest = self.network.input_tensor_spec
        inputs = dict(prepared)
        if nest is not None and tf.nest.is_nested(nest):
            paths = (path for path, _ in nest_utils.flatten_with_joined_paths(nest))
            inputs = tf.nest.pack_sequence_as(nest, [prepared[path] for path in paths])
        elif len(prepared) == 1 and (nest is not None or PLAIN_OBSERVATION in prepared):
            (inputs,) = prepared.values()
        outputs, _ = self.network(inputs)
        return outputs


class FieldEncoder(tf.keras.layers.Layer):
    """Encodes images, sets and large discrete fields, flattens the rest, and joins them."""

    def __init__(self, policy: Policy, spec: EnvSpec) -> None:
        super().__init__(name="encoder")
        self._spec = spec
        # A raw image is for the user's own layers, which know its range.
        images = [f for f in spec.observation if f.image_layout and f.name not in policy.raw_fields]
        self._images = tuple(field.name for field in images)
        self.cnns = [
            _Cnn(policy, field.is_grid, f"cnn_{index}") for index, field in enumerate(images)
        ]
        self._embedded = tuple(f.name for f in spec.observation if is_embedded(f, policy))
        if self._embedded:  # Otherwise the checkpoint has no such part.
            self.embeddings = [_Embedding(f) for f in spec.observation if f.name in self._embedded]
        self._sets = [field for field in spec.observation if field.is_set]
        if self._sets:
            self.sets = SetEncoder(policy, self._sets, len(self._sets) < len(spec.observation))

    def call(self, prepared: Tensors) -> tf.Tensor:
        return self.with_rows(prepared).context

    def with_rows(self, prepared: Tensors) -> Rows:
        """Returns the features, and the rows of any set that the action chooses from."""
        parts = [
            self._encoded(f.name, prepared[f.name]) for f in self._spec.observation if not f.is_set
        ]
        if not self._sets:
            return Rows(_joined(parts), None)
        summary, rows = self.sets(prepared, _joined(parts) if parts else None)
        return Rows(_joined([*parts, summary]), rows.get(self._spec.action.row_of))

    def _encoded(self, name: str, values: tf.Tensor) -> tf.Tensor:
        if name in self._images:
            return self.cnns[self._images.index(name)](values)
        if name in self._embedded:
            return self.embeddings[self._embedded.index(name)](values)
        return _flat(tf.cast(values, tf.float32))


class _Embedding(tf.keras.layers.Layer):
    """Equals a linear layer over a field's one-hot form, without ever making that."""

    def __init__(self, field: Field) -> None:
        super().__init__(name="embedding", autocast=False)
        self._field = field
        rows = sum(field.choices)
        # As small as the first weights on one-hot inputs, so that what is learnt soon prevails.
        small = tf.keras.initializers.RandomNormal(stddev=rows**-0.5)
        self.table = self.add_weight("table", (rows, EMBEDDING_WIDTH), initializer=small)

    def call(self, values: tf.Tensor) -> tf.Tensor:
        counts = np.array(self._field.choices, np.int64)
        low, _ = self._field.bounds
        indices = tf.reshape(tf.cast(values, tf.int64), [-1, len(counts)]) - low.astype(np.int64)
        is_inside = (indices >= 0) & (indices < counts)
        rows = tf.where(is_inside, indices, tf.zeros_like(indices)) + (counts.cumsum() - counts)
        vectors = tf.gather(self.table, rows) * tf.cast(is_inside, tf.float32)[..., None]
        return tf.reduce_sum(vectors, 1)


class _Cnn(tf.keras.layers.Layer):
    def __init__(self, policy: Policy, is_grid: bool, name: str) -> None:
        super().__init__(name=name)
        self._policy, self._is_grid = policy, is_grid

    def build(self, shape: tf.TensorShape) -> None:
        policy = self._policy
        side = min(shape[1:3])
        convolutions = _GRID_CONVOLUTIONS if self._is_grid else _CONVOLUTIONS[policy.cnn]
        self.stages = []
        for index, (filters, kernel, stride) in enumerate(convolutions):
            if not (self._is_grid or self._is_padded):
                # A small image runs out of pixels before the last convolution.
                kernel = min(kernel, side)
                side = (side - kernel) // stride + 1
            self.stages.append(
                tf.keras.layers.Conv2D(
                    filters,
                    kernel,
                    stride,
                    "same" if self._is_grid else "valid",
                    activation="relu",
                    kernel_initializer=initializer(policy, HIDDEN_GAIN),
                    name=f"convolution_{index}",
                )
            )
        self.features = dense(policy, policy.features_dim or 0, "features", HIDDEN_GAIN, "relu")

    def call(self, images: tf.Tensor) -> tf.Tensor:
        if image_type() == tf.float32:
            for stage in self.stages:
                images = _convolved(stage, self._padded(images, stage))
            return self.features(_flat(images))
        values = tf.cast(images, image_type())
        for stage in (*self.stages, self.features):
            kernel, bias = (tf.cast(each, values.dtype) for each in (stage.kernel, stage.bias))
            if stage is self.features:
                values = tf.matmul(_flat(values), kernel)
            else:
                values = stage.convolution_op(self._padded(values, stage), kernel)
            values = tf.nn.relu(tf.nn.bias_add(values, bias))
        return tf.cast(values, tf.float32)

    @property
    def _is_padded(self) -> bool:
        return self._policy.pad_images is not False

    def _padded(self, values: tf.Tensor, stage: tf.keras.layers.Conv2D) -> tf.Tensor:
        """Adds the rows and columns without which the last stride would leave pixels unseen."""
        (kernel, _), (stride, _) = stage.kernel_size, stage.strides
        extra = [max(kernel - side, (kernel - side) % stride) for side in values.shape[1:3]]
        if self._is_grid or not self._is_padded or not any(extra):
            return values
        return tf.pad(values, [[0, 0], [0, extra[0]], [0, extra[1]], [0, 0]])


def _convolved(stage: tf.keras.layers.Conv2D, images: tf.Tensor) -> tf.Tensor:
    """Applies a convolution. In an update on a CPU, it takes a stride's columns as channels."""
    (size, _), (stride, _) = stage.kernel_size, stage.strides
    height, width, channels = images.shape[1:]
    if not is_tracing_for_cpu() or stride == 1 or size % stride or width % stride:
        return stage(images)
    images = tf.reshape(images, [-1, height, width // stride, stride * channels])
    kernel = tf.reshape(stage.kernel, [size, size // stride, stride * channels, stage.filters])
    values = tf.nn.conv2d(images, kernel, [1, stride, 1, 1], "VALID")
    return tf.nn.relu(tf.nn.bias_add(values, stage.bias))


def _joined(parts: list[tf.Tensor]) -> tf.Tensor:
    return tf.concat(parts, axis=1) if len(parts) > 1 else parts[0]


def _flat(values: tf.Tensor) -> tf.Tensor:
    if values.shape.rank == 2:
        return values
    return tf.reshape(values, [-1, math.prod(values.shape[1:])])
