"""A bonus for novel observations, by random network distillation (Burda et al., 2018)."""

import math
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from distributed.algorithms.devices.replicas import Metrics, Replicas, repeated
from distributed.algorithms.optimizer import Adam, Hyperparameter
from distributed.config.settings.config import Config
from distributed.config.settings.shared import Policy
from distributed.envs.spec.fields import EnvSpec
from distributed.policy.networks.encoders import FieldEncoder
from distributed.policy.networks.layers import Hidden, dense
from distributed.policy.networks.preprocessing import Preprocessing, Tensors
from distributed.policy.networks.statistics import RunningMoments

_WIDTH = 128
_OUTPUTS = 64
_HIGHEST_DISCOUNT = 0.999
_ERROR = "error"
Count: TypeAlias = int | tf.Tensor
BONUS = "curiosity/bonus"
"""The metric of the mean bonus that a step was given."""


class NoveltyBonus(tf.Module):
    """A predictor learns to copy a fixed random network, and errs where it has seen little.

    The error is measured against its mean so far. In a large world both shrink alike, so the
    bonus also falls with the run's progress, and the last policy learns from the task alone.

    Attributes:
        coef: As `Curiosity.coef`.
    """

    def __init__(self, spec: EnvSpec, config: Config, replicas: Replicas) -> None:
        super().__init__(name="curiosity")
        policy = Policy(
            net_arch=(_WIDTH, _WIDTH),
            activation_fn="relu",
            cnn="light",
            features_dim=_WIDTH,
            normalize_images=True,
            ortho_init=True,
            set_layers=0,
        )
        self.coef = Hyperparameter(config.curiosity.coef)
        self.preparation = Preprocessing(spec, True, policy)
        self.target = _Embedder(policy, spec)
        self.predictor = _Embedder(policy, spec)
        self._replicas = replicas
        self._errors({field.name: tf.constant(field.blank(1)) for field in spec.observation})
        self.optimizer = Adam(self.predictor.trainable_variables, config.curiosity.learning_rate)
        self.novelties = RunningMoments((), "novelties", any_scale=True)
        # As for normalised rewards, whose discounted sum has a size of 1.
        self._per_step = math.sqrt(1 - min(config.algorithm.gamma, _HIGHEST_DISCOUNT) ** 2)

    def update(
        self,
        minibatch: Callable[[tf.Tensor], Tensors],
        count: Count,
        trained: Count,
        progress: tf.Tensor,
    ) -> tuple[tf.Tensor, Metrics]:
        """Returns the bonuses of `count` minibatches as [minibatch, row], and metrics.

        Args:
            minibatch: Gives the observations of one, by index.
            count: How many there are.
            trained: The predictor then trains on the first so many.
            progress: The share of the run that is done.
        """
        first = minibatch(tf.constant(0))
        self.preparation.initialize(first)
        self.preparation.update(first)

        def measure(index: tf.Tensor) -> Metrics:
            return {_ERROR: self._replicas.stacked(self._errors, minibatch(index))}

        errors, _ = repeated(measure, count)
        novelty = tf.sqrt(errors[_ERROR])
        self.novelties.update(tf.reshape(novelty, [-1]))
        relative = tf.math.divide_no_nan(novelty, self.novelties.shift)
        losses, _ = repeated(lambda i: self._replicas.summed(self._train, minibatch(i)), trained)
        bonus = self.coef.get() * tf.nn.relu(1 - progress) * self._per_step * relative
        return bonus, {name: tf.reduce_mean(values) for name, values in losses.items()}

    def _train(self, observation: Tensors) -> Metrics:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(self._errors(observation)) / self._replicas.count
        self.optimizer.apply(tape.gradient(loss, self.predictor.trainable_variables))
        return {"loss/curiosity": loss}

    def _errors(self, observation: Tensors) -> tf.Tensor:
        prepared = self.preparation(observation)
        target = tf.stop_gradient(self.target(prepared))
        return tf.reduce_mean(tf.square(self.predictor(prepared) - target), 1)


class _Embedder(tf.keras.layers.Layer):
    def __init__(self, policy: Policy, spec: EnvSpec) -> None:
        super().__init__(name="embedder", autocast=False)
        self.encoder = FieldEncoder(policy, spec)
        self.hidden = Hidden(policy, "pi")
        self.embedding = dense(policy, _OUTPUTS, "embedding")

    def call(self, prepared: Tensors) -> tf.Tensor:
        return self.embedding(self.hidden(self.encoder(prepared)))
