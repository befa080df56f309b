"""The last layer of a policy: from features to a distribution, and from a choice to an action."""

import math
from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from distributed.collection.exploration import Noise
from distributed.config.settings.shared import Policy
from distributed.envs.spec.fields import Array, Field
from distributed.experience.unroll import ChoiceSpec
from distributed.policy.networks.layers import dense
from distributed.policy.networks.sets import RowScores

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
POLICY_GAIN = 0.01
IMPOSSIBLE = -1e9
_LOG_STD_RANGE = (-20.0, 2.0)


class Categoricals(NamedTuple):
    """Independent categoricals; `log_probs` has the axes [batch, element, choice]."""

    log_probs: tf.Tensor

    def sample(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns a choice and its log-probability."""
        perturbed = self.log_probs + tf.reshape(noise, [-1, *self.log_probs.shape[1:]])
        choice = tf.argmax(perturbed, axis=2, output_type=tf.int32)
        return choice, self.log_prob(choice)

    def log_prob(self, choice: tf.Tensor) -> tf.Tensor:
        chosen = tf.equal(tf.expand_dims(choice, 2), tf.range(self.log_probs.shape[2]))
        return tf.reduce_sum(self.log_probs * tf.cast(chosen, tf.float32), [1, 2])

    def entropy(self) -> tf.Tensor:
        return -tf.reduce_sum(tf.exp(self.log_probs) * self.log_probs, [1, 2])


class Gaussian(NamedTuple):
    """A diagonal Gaussian; `log_std` may lack the batch axis."""

    mean: tf.Tensor
    log_std: tf.Tensor

    def sample(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self.mean + tf.exp(self.log_std) * noise, self._log_prob_of_noise(noise)

    def log_prob(self, choice: tf.Tensor) -> tf.Tensor:
        return self._log_prob_of_noise((choice - self.mean) * tf.exp(-self.log_std))

    def entropy(self) -> tf.Tensor:
        return tf.reduce_sum(self.log_std + (0.5 + _HALF_LOG_2PI), -1)

    def _log_prob_of_noise(self, noise: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_sum(0.5 * tf.square(noise) + self.log_std + _HALF_LOG_2PI, 1)


class Composite(NamedTuple):
    """Categoricals and a Gaussian, independent. A choice has the indices first, as floats."""

    discrete: Categoricals | None
    continuous: Gaussian | None

    def sample(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Samples every part from normal noise, so that one kind of noise serves them all."""
        samples = []
        used = 0
        if self.discrete:
            used = math.prod(self.discrete.log_probs.shape[1:])
            samples.append(self.discrete.sample(_gumbel(noise[:, :used])))
        if self.continuous:
            samples.append(self.continuous.sample(noise[:, used:]))
        choice = tf.concat([tf.cast(choice, tf.float32) for choice, _ in samples], 1)
        return choice, sum(log_prob for _, log_prob in samples)

    def log_prob(self, choice: tf.Tensor) -> tf.Tensor:
        indices = self.discrete.log_probs.shape[1] if self.discrete else 0
        total = self.continuous.log_prob(choice[:, indices:]) if self.continuous else 0.0
        if self.discrete:
            total += self.discrete.log_prob(tf.cast(choice[:, :indices], tf.int32))
        return total

    def entropy(self) -> tf.Tensor:
        return sum(part.entropy() for part in self if part)


def _gumbel(normal: tf.Tensor) -> tf.Tensor:
    uniform = 0.5 + 0.5 * tf.math.erf(normal * math.sqrt(0.5))
    return -tf.math.log(-tf.math.log(tf.clip_by_value(uniform, 1e-20, 1 - 1e-7)))


class SquashedGaussian(NamedTuple):
    """The tanh of a Gaussian."""

    unsquashed: Gaussian

    def sample(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        raw, log_prob = self.unsquashed.sample(noise)
        # log(1 - tanh(x)^2), in a form that stays finite when tanh saturates.
        log_slope = 2 * (math.log(2) - raw - tf.nn.softplus(-2 * raw))
        return tf.tanh(raw), log_prob - tf.reduce_sum(log_slope, 1)


class Head(tf.keras.layers.Layer):
    """Called with features and an action mask or None, it returns a distribution.

    The distribution's `sample(noise)` returns a choice and its log-probability.

    Attributes:
        noise: What `sample` takes.
        choice: What it returns, from which unrolls and replay blocks are allocated. Without it,
            `ChoiceSpec.of` the action space is assumed.
        hidden_layers: The key of `Policy.net_arch` that gives the layers before it.
        model_outputs: The shape of a row in each output that a `Policy.model` must give. The head
            is then called with the dict of outputs in place of features.
        takes_rows: It is called with `Rows` in place of features.
    """

    noise: Noise
    choice: ChoiceSpec
    hidden_layers = "pi"
    takes_rows = False
    model_outputs: tuple[tuple[str, tuple[int, ...]], ...] = ()

    def to_action(self, choice: tf.Tensor) -> tf.Tensor:
        """Returns the action in the environment's own shape, type and units."""
        raise NotImplementedError

    def to_choice(self, actions: Array) -> Array:
        """Undoes `to_action` for a batch, so that demonstrations can be cloned."""
        raise NotImplementedError


def output_layer(
    policy: Policy, action: Field, outputs: int, name: str, gain: float = 1.0
) -> tf.keras.layers.Layer:
    """Returns a dense layer or, if the action chooses a row of a set, one that takes `Rows`."""
    if action.row_of:
        return RowScores(policy, outputs // action.choices[0], name, gain)
    return dense(policy, outputs, name, gain)


def make_head(policy: Policy, action: Field) -> Head:
    """Returns the usual head for an action space."""
    if action.parts:
        return CompositeHead(policy, action)
    return GaussianHead(policy, action) if action.kind == "box" else CategoricalHead(policy, action)


class StandardHead(Head):
    """A head whose choice is an index from 0 for each discrete element, then the continuous ones.

    For those, -1 to 1 spans the bounds, to which the action is clipped.
    """

    def __init__(self, action: Field, noise: Noise) -> None:
        super().__init__(name="head")
        self._action = action
        self.noise = noise
        self.choice = ChoiceSpec.of(action)

    def to_action(self, choice: tf.Tensor) -> tf.Tensor:
        field = self._action
        if not field.parts:
            return _leaf_action(field, choice)
        leaves = self.to_leaves(choice)
        flat = [tf.reshape(leaves[part.name], [-1, part.size]) for part in field.parts]
        return tf.concat([tf.cast(each, field.dtype) for each in flat], 1)

    def to_leaves(self, choice: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns each part of a Dict or Tuple action, by its path."""
        parts = self._action.placed_parts
        return {part.name: _leaf_action(part, choice[:, place]) for part, place in parts}

    def to_choice(self, actions: Array) -> Array:
        flat = np.reshape(actions, (len(actions), -1))
        sides = []
        if discrete := self._action.discrete:
            sides.append(flat[:, : discrete.size] - discrete.bounds[0])
        if box := self._action.continuous:
            middle, half = _middle_and_half_range(box)
            sides.append((flat[:, -box.size :] - middle) / np.where(half > 0, half, 1))
        return np.hstack(sides).astype(self.choice.dtype)

    def _output_layer(
        self, policy: Policy, name: str, shape: tuple[int, ...], gain: float = POLICY_GAIN
    ) -> Callable[[Any], tf.Tensor]:
        """Returns the last layer or, with a `Policy.model`, what picks that one's output."""
        self.model_outputs += ((name, shape),)
        self.takes_rows = bool(self._action.row_of)
        if policy.model:
            return itemgetter(name)
        return output_layer(policy, self._action, math.prod(shape), name, gain)


class CategoricalHead(StandardHead):
    """Serves Discrete, MultiDiscrete and MultiBinary actions: one categorical per element."""

    def __init__(self, policy: Policy, action: Field) -> None:
        super().__init__(action, Noise("gumbel", action.size * max(action.choices)))
        self.logits = self._output_layer(policy, "logits", (sum(action.choices),))

    def call(self, features: tf.Tensor, legal: tf.Tensor | None = None) -> Categoricals:
        logits = self.logits(features)
        counts = np.array(self._action.choices)
        if legal is not None:
            logits = tf.where(legal, logits, IMPOSSIBLE)
        if counts.min() == counts.max():
            table = tf.reshape(logits, [-1, len(counts), counts[0]])
        else:
            exists = np.arange(counts.max()) < counts[:, None]
            columns = np.cumsum(exists).reshape(exists.shape) - 1
            table = tf.gather(logits, columns, axis=1) + np.float32(IMPOSSIBLE) * ~exists
        return Categoricals(tf.nn.log_softmax(table))


class BoxHead(StandardHead):
    """The base of a head for continuous actions, which samples with normal noise."""

    def __init__(self, action: Field) -> None:
        super().__init__(action, Noise("normal", action.size))


class GaussianHead(BoxHead):
    """A Gaussian whose spread is learnt but does not depend on the observation."""

    def __init__(self, policy: Policy, action: Field) -> None:
        super().__init__(action)
        self.mean = self._output_layer(policy, "mean", (action.size,))
        self.log_std = tf.Variable(
            tf.fill([action.size], policy.log_std_init or 0.0), name="log_std"
        )

    def call(self, features: tf.Tensor, legal: tf.Tensor | None = None) -> Gaussian:
        return Gaussian(self.mean(features), tf.convert_to_tensor(self.log_std))


class SquashedGaussianHead(BoxHead):
    """The tanh of a Gaussian. A model may leave out `log_std`, which is then learnt on its own."""

    def __init__(self, policy: Policy, action: Field) -> None:
        super().__init__(action)
        self.model_outputs = (("mean", (action.size,)),)
        if policy.model:
            self.log_std = tf.Variable(tf.zeros([action.size]), name="log_std")
        else:
            self.parameters = dense(policy, 2 * action.size, "mean_and_log_std")

    def call(self, features: Any, legal: tf.Tensor | None = None) -> SquashedGaussian:
        if isinstance(features, Mapping):
            mean = features["mean"]
            log_std = features.get("log_std", tf.zeros_like(mean)) + self.log_std
        else:
            mean, log_std = tf.split(self.parameters(features), 2, axis=1)
        return SquashedGaussian(Gaussian(mean, tf.clip_by_value(log_std, *_LOG_STD_RANGE)))


class CompositeHead(StandardHead):
    """Serves Dict and Tuple actions, whose parts are independent given the observation."""

    def __init__(self, policy: Policy, action: Field) -> None:
        discrete = CategoricalHead(policy, action.discrete) if action.discrete else None
        continuous = GaussianHead(policy, action.continuous) if action.continuous else None
        sides = [side for side in (discrete, continuous) if side]
        super().__init__(action, Noise("normal", sum(side.noise.size for side in sides)))
        self.discrete = discrete
        self.continuous = continuous
        self.model_outputs = tuple(output for side in sides for output in side.model_outputs)

    def call(self, features: tf.Tensor, legal: tf.Tensor | None = None) -> Composite:
        discrete = self.discrete and self.discrete(features, legal)
        return Composite(discrete, self.continuous and self.continuous(features))


def _leaf_action(field: Field, choice: tf.Tensor) -> tf.Tensor:
    return _discrete_action(field, choice) if field.has_choices else _box_action(field, choice)


def _discrete_action(field: Field, choice: tf.Tensor) -> tf.Tensor:
    start = field.bounds[0].astype(np.int64)
    value = tf.cast(choice, tf.int64) + start if start.any() else choice
    return tf.reshape(tf.cast(value, field.dtype), [-1, *field.shape])


def _box_action(field: Field, choice: tf.Tensor) -> tf.Tensor:
    (low, high) = field.bounds
    (middle, half) = _middle_and_half_range(field)
    value = choice * np.float32(half) + np.float32(middle)
    # Clipping in the action's own type keeps rounding from crossing a bound.
    value = tf.cast(value, field.dtype)
    value = tf.minimum(tf.maximum(value, low.astype(field.dtype)), high.astype(field.dtype))
    return tf.reshape(value, [-1, *field.shape])


def _middle_and_half_range(field: Field) -> tuple[Array, Array]:
    low, high = field.bounds
    start, end = np.where(field.bounded, low, -1), np.where(field.bounded, high, 1)
    return (end + start) / 2, (end - start) / 2
