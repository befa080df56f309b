"""Networks for fields whose rows are a set: their encoder, and a layer that scores each row."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from distributed.config.settings.shared import SET_HEADS, Policy
from distributed.envs.spec.fields import Field
from distributed.policy.networks.layers import HIDDEN_GAIN, dense, rms_norm

_IGNORED = -1e9
# A block starts close to changing nothing.
_RESIDUAL_GAIN = 0.3


class Rows(NamedTuple):
    """What a head takes if the action chooses a row.

    Attributes:
        context: [batch, width], which the order of the rows does not change.
        rows: [batch, item, width].
    """

    context: Any
    rows: Any


def is_present(rows: tf.Tensor) -> tf.Tensor:
    """Returns whether each row of a set, as the environment gives it, is not all zeros."""
    return tf.reduce_max(tf.abs(tf.cast(rows, tf.float32)), -1) > 0


class SetEncoder(tf.keras.layers.Layer):
    """Encodes each row with the same weights, and lets the rows of all sets attend to each other.

    A prepared row ends with a flag that says whether it is present.
    """

    def __init__(self, policy: Policy, fields: Sequence[Field], has_context: bool) -> None:
        super().__init__(name="sets")
        width = policy.set_width
        self._names = tuple(field.name for field in fields)
        self._counts = tuple(field.shape[0] for field in fields)
        self.from_rows = [dense(policy, width, "rows", HIDDEN_GAIN) for _ in fields]
        self.from_context = dense(policy, width, "context") if has_context else None
        self.blocks = [_AttentionBlock(policy) for _ in range(policy.set_layers)]

    def call(
        self, prepared: Mapping[str, tf.Tensor], context: tf.Tensor | None
    ) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """Returns a summary of all sets, and each one's rows. `context` is what else is seen."""
        sets = [prepared[name] for name in self._names]
        present = tf.concat([each[:, :, -1:] for each in sets], 1)  # [batch, item, 1]
        rows = tf.concat(list(map(_by_row, self.from_rows, sets)), 1)
        if self.from_context:
            rows += self.from_context(context)[:, None]
        rows = tf.nn.relu(rows)
        for block in self.blocks:
            rows = block(rows, present)
        by_set = tf.split(rms_norm(rows) * present, self._counts, 1)
        summaries = []
        for own, flags in zip(by_set, tf.split(present, self._counts, 1), strict=True):
            count = tf.reduce_sum(flags, 1)
            summaries += [tf.reduce_sum(own, 1) / tf.maximum(count, 1), tf.math.log(1 + count)]
        return tf.concat(summaries, 1), dict(zip(self._names, by_set, strict=True))


class RowScores(tf.keras.layers.Layer):
    """From `Rows` to so many `outputs` for each row, one row after another."""

    def __init__(self, policy: Policy, outputs: int, name: str, gain: float) -> None:
        super().__init__(name=name)
        self.from_rows = dense(policy, policy.set_width, "rows", HIDDEN_GAIN)
        self.from_context = dense(policy, policy.set_width, "context")
        self.scores = dense(policy, outputs, "scores", gain)

    def call(self, features: Rows) -> tf.Tensor:
        hidden = (
            _by_row(self.from_rows, features.rows) + self.from_context(features.context)[:, None]
        )
        scores = _by_row(self.scores, tf.nn.relu(hidden))
        return tf.reshape(scores, [-1, scores.shape[1] * scores.shape[2]])


class _AttentionBlock(tf.keras.layers.Layer):
    """A transformer's layer, written in the few operations that ONNX and TFLite both have."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(name="attention")
        width = policy.set_width
        self.projections = dense(policy, 3 * width, "projections")
        self.attended = dense(policy, width, "attended", _RESIDUAL_GAIN)
        self.hidden = dense(policy, width, "hidden", HIDDEN_GAIN, "relu")
        self.change = dense(policy, width, "change", _RESIDUAL_GAIN)

    def call(self, rows: tf.Tensor, present: tf.Tensor) -> tf.Tensor:
        parts = tf.split(_by_row(self.projections, rms_norm(rows)), 3 * SET_HEADS, 2)
        unseen = _IGNORED * (1 - tf.transpose(present, [0, 2, 1]))  # [batch, 1, item]
        heads = []
        for query, key, value in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            scores = tf.matmul(query * key.shape[2] ** -0.5, key, transpose_b=True)
            heads.append(tf.matmul(tf.nn.softmax(scores + unseen), value))
        rows += _by_row(self.attended, tf.concat(heads, 2))
        return rows + _by_row(self.change, _by_row(self.hidden, rms_norm(rows)))


def _by_row(layer: tf.keras.layers.Layer, rows: tf.Tensor) -> tf.Tensor:
    """Applies a dense layer to [batch, item, width] as one matrix product."""
    _, items, width = rows.shape
    return tf.reshape(layer(tf.reshape(rows, [-1, width])), [-1, items, layer.units])
