"""The last layer of a policy: from features to a distribution, and from a choice to an action."""

import dataclasses
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from distributed.algorithms.inference.noise import Noise
from distributed.algorithms.networks.distributions import Categoricals, Composite, Gaussian
from distributed.algorithms.networks.encoders import dense
from distributed.envs.spec import Array, Field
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
        """An index from 0 for each discrete element, then a number for each continuous one."""
        return cls(action.size, "int32" if action.discrete is action else "float32")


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

    def to_choice(self, actions: Array) -> Array:
        """Undoes `to_action` for a batch, so that demonstrations can be cloned."""
        raise NotImplementedError


def choice_spec(head: Head, action: Field) -> ChoiceSpec:
    return getattr(head, "choice", None) or ChoiceSpec.of(action)


def make_head(policy: Policy, action: Field) -> Head:
    if action.parts:
        return CompositeHead(policy, action)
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
        return _discrete_action(self._action, choice)

    def to_choice(self, actions: Array) -> Array:
        return (np.reshape(actions, (len(actions), -1)) - self._action.bounds[0]).astype(np.int32)


class BoxHead(Head):
    """Maps choices from -1 to 1 onto the action's bounds, and clips to them."""

    def __init__(self, action: Field) -> None:
        super().__init__(name="head")
        self._action = action
        self.noise = Noise("normal", action.size)
        self.choice = ChoiceSpec.of(action)

    def to_action(self, choice: tf.Tensor) -> tf.Tensor:
        return _box_action(self._action, choice)

    def to_choice(self, actions: Array) -> Array:
        middle, half = _middle_and_half_range(self._action)
        offsets = np.reshape(actions, (len(actions), -1)) - middle
        return np.asarray(offsets / np.where(half > 0, half, 1), np.float32)


class GaussianHead(BoxHead):
    """A Gaussian whose spread is learnt but does not depend on the observation."""

    def __init__(self, policy: Policy, action: Field) -> None:
        super().__init__(action)
        self.mean = _output_layer(policy, action.size, "mean")
        self.log_std = tf.Variable(tf.fill([action.size], policy.log_std_init), name="log_std")

    def call(self, features: tf.Tensor, legal: tf.Tensor | None = None) -> Gaussian:
        return Gaussian(self.mean(features), tf.convert_to_tensor(self.log_std))


class CompositeHead(Head):
    """Serves Dict and Tuple actions, whose parts are independent given the observation."""

    def __init__(self, policy: Policy, action: Field) -> None:
        super().__init__(name="head")
        self._action, self._is_after_model = action, bool(policy.model)
        discrete, continuous = action.discrete, action.continuous
        self.discrete = CategoricalHead(policy, discrete) if discrete else None
        self.continuous = GaussianHead(policy, continuous) if continuous else None
        self._sides = lambda: [side for side in (self.discrete, self.continuous) if side]
        self.noise = Noise("normal", sum(side.noise.size for side in self._sides()))
        self.choice = ChoiceSpec.of(action)

    def call(self, features: tf.Tensor, legal: tf.Tensor | None = None) -> Composite:
        for_logits = for_mean = features
        if self._is_after_model:  # It gives the logits and then the mean.
            logits = sum(self._action.choices)
            for_logits, for_mean = features[:, :logits], features[:, logits:]
        return Composite(
            self.discrete and self.discrete(for_logits, legal),
            self.continuous and self.continuous(for_mean),
        )

    def to_leaves(self, choice: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns each part of the action, by its path."""
        return {
            part.name: (_discrete_action if part.has_choices else _box_action)(part, choice[:, at])
            for part, at in self._action.placed_parts
        }

    def to_action(self, choice: tf.Tensor) -> tf.Tensor:
        leaves, field = self.to_leaves(choice), self._action
        flat = [tf.reshape(leaves[part.name], [-1, part.size]) for part in field.parts]
        return tf.concat([tf.cast(each, field.dtype) for each in flat], 1)

    def to_choice(self, actions: Array) -> Array:
        columns = np.split(actions, [len(self._action.choices)], axis=1)
        sides = zip((self.discrete, self.continuous), columns, strict=True)
        return np.hstack([side.to_choice(x) for side, x in sides if side], dtype=np.float32)


def _discrete_action(field: Field, choice: tf.Tensor) -> tf.Tensor:
    start = field.bounds[0].astype(np.int64)
    value = tf.cast(choice, tf.int64) + start if start.any() else choice
    return tf.reshape(tf.cast(value, field.dtype), [-1, *field.shape])


def _box_action(field: Field, choice: tf.Tensor) -> tf.Tensor:
    (low, high), (middle, half) = field.bounds, _middle_and_half_range(field)
    value = choice * np.float32(half) + np.float32(middle)
    # Clipping in the action's own type keeps rounding from crossing a bound.
    value = tf.cast(value, field.dtype)
    value = tf.minimum(tf.maximum(value, low.astype(field.dtype)), high.astype(field.dtype))
    return tf.reshape(value, [-1, *field.shape])


def _middle_and_half_range(field: Field) -> tuple[Array, Array]:
    low, high = field.bounds
    start, end = np.where(field.bounded, low, -1), np.where(field.bounded, high, 1)
    return (end + start) / 2, (end - start) / 2
