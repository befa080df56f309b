"""The last layer of a policy: from features to a distribution, and from a choice to an action."""

import dataclasses
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from distributed.algorithms.inference.noise import Noise
from distributed.algorithms.networks.distributions import Categoricals, Gaussian
from distributed.algorithms.networks.encoders import dense
from distributed.envs.spec import Field
from distributed.run.settings import Policy

_POLICY_GAIN = 0.01
_IMPOSSIBLE = -1e9


@dataclasses.dataclass(frozen=True)
class ChoiceSpec:
    """A choice is the policy's own form of an action: a flat vector of this size and type."""

    size: int
    dtype: str

    @classmethod
    def of(cls, action: Field) -> "ChoiceSpec":
        """One number for each element of a Box, or else one index from 0."""
        return cls(action.size, "float32" if action.kind == "box" else "int32")


class Head(tf.keras.layers.Layer):
    """Called with features and an action mask or None, it returns a distribution.

    The distribution's `sample(noise)` returns a choice and its log-probability.

    Attributes:
        noise: What `sample` takes.
        choice: What it returns, from which unrolls and replay blocks are allocated. Without it,
            `ChoiceSpec.of` the action space is assumed.
    """

    noise: Noise
    choice: ChoiceSpec

    def to_action(self, choice: tf.Tensor) -> tf.Tensor:
        """Returns the action in the environment's own shape, type and units."""
        raise NotImplementedError


def choice_spec(head: Head, action: Field) -> ChoiceSpec:
    return getattr(head, "choice", None) or ChoiceSpec.of(action)


def make_head(policy: Policy, action: Field) -> Head:
    return GaussianHead(policy, action) if action.kind == "box" else CategoricalHead(policy, action)


def _output_layer(policy: Policy, width: int, name: str) -> Callable[[tf.Tensor], tf.Tensor]:
    """A `Policy.model` has its own."""
    return tf.identity if policy.model else dense(policy, width, name, _POLICY_GAIN)


class CategoricalHead(Head):
    """Serves Discrete, MultiDiscrete and MultiBinary actions: one categorical per element."""

    def __init__(self, policy: Policy, action: Field) -> None:
        super().__init__(name="head")
        self._action = action
        self.logits = _output_layer(policy, sum(action.choices), "logits")
        self.noise = Noise("gumbel", action.size * max(action.choices))
        self.choice = ChoiceSpec.of(action)

    def call(self, features: tf.Tensor, legal: tf.Tensor | None = None) -> Categoricals:
        logits, counts = self.logits(features), np.array(self._action.choices)
        if legal is not None:
            logits = tf.where(legal, logits, _IMPOSSIBLE)
        if counts.min() == counts.max():
            table = tf.reshape(logits, [-1, len(counts), counts[0]])
        else:
            exists = np.arange(counts.max()) < counts[:, None]
            columns = np.cumsum(exists).reshape(exists.shape) - 1
            table = tf.gather(logits, columns, axis=1) + np.float32(_IMPOSSIBLE) * ~exists
        return Categoricals(tf.nn.log_softmax(table))

    def to_action(self, choice: tf.Tensor) -> tf.Tensor:
        start = self._action.bounds[0].astype(np.int64)
        value = tf.cast(choice, tf.int64) + start if start.any() else choice
        return tf.reshape(tf.cast(value, self._action.dtype), [-1, *self._action.shape])


class BoxHead(Head):
    """Maps choices from -1 to 1 onto the action's bounds, and clips to them."""

    def __init__(self, action: Field) -> None:
        super().__init__(name="head")
        self._action = action
        self.noise = Noise("normal", action.size)
        self.choice = ChoiceSpec.of(action)

    def to_action(self, choice: tf.Tensor) -> tf.Tensor:
        field = self._action
        low, high = field.bounds
        start, end = np.where(field.bounded, low, -1), np.where(field.bounded, high, 1)
        value = choice * np.float32((end - start) / 2) + np.float32((end + start) / 2)
        # Clipping in the action's own type keeps rounding from crossing a bound.
        value = tf.cast(value, field.dtype)
        value = tf.minimum(tf.maximum(value, low.astype(field.dtype)), high.astype(field.dtype))
        return tf.reshape(value, [-1, *field.shape])


class GaussianHead(BoxHead):
    """A Gaussian whose spread is learnt but does not depend on the observation."""

    def __init__(self, policy: Policy, action: Field) -> None:
        super().__init__(action)
        self.mean = _output_layer(policy, action.size, "mean")
        self.log_std = tf.Variable(tf.fill([action.size], policy.log_std_init), name="log_std")

    def call(self, features: tf.Tensor, legal: tf.Tensor | None = None) -> Gaussian:
        return Gaussian(self.mean(features), tf.convert_to_tensor(self.log_std))
