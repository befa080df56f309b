"""One gradient step across replicas, and the schedules that go with it."""

import math
from collections.abc import Sequence

import tensorflow as tf

from distributed.run.settings import Schedule


def scheduled(start: float, schedule: Schedule, progress: tf.Tensor) -> tf.Tensor:
    """Returns the value when `progress`, from 0 to 1, of the run is done."""
    if schedule == "linear":
        return start * (1 - progress)
    if schedule == "cosine":
        return start * 0.5 * (1 + tf.cos(math.pi * progress))
    return tf.constant(start)


class Hyperparameter:
    """A number that an update may change. It is not saved, so a resume takes it from settings."""

    def __init__(self, value: float) -> None:
        first_replica = tf.VariableAggregation.ONLY_FIRST_REPLICA
        self._variable = tf.Variable(float(value), trainable=False, aggregation=first_replica)

    def get(self) -> tf.Tensor:
        return tf.convert_to_tensor(self._variable)

    def set(self, value: float | tf.Tensor) -> None:
        self._variable.assign(tf.cast(value, tf.float32))


class Adam(tf.Module):
    """Adam over fixed variables. An update may assign to `learning_rate`, which is not saved."""

    def __init__(
        self,
        variables: Sequence[tf.Variable],
        learning_rate: float,
        max_norm: float | None = None,
        epsilon: float = 1e-8,
    ) -> None:
        super().__init__(name="adam")
        self._learning_rate = Hyperparameter(learning_rate)
        self._max_norm = max_norm
        self._variables = lambda: variables
        # The legacy optimiser has one fused kernel per variable; the new one has a dozen.
        self.state = tf.keras.optimizers.legacy.Adam(self._learning_rate.get, epsilon=epsilon)
        self.state._create_all_weights(variables)

    @property
    def learning_rate(self) -> tf.Tensor:
        return self._learning_rate.get()

    @learning_rate.setter
    def learning_rate(self, value: float | tf.Tensor) -> None:
        self._learning_rate.set(value)

    def apply(self, gradients: Sequence[tf.Tensor]) -> tf.Tensor:
        """Takes a step on the sum of the replicas' gradients. Returns the norm before clipping."""
        variables = self._variables()
        context = tf.distribute.get_replica_context()
        if context.num_replicas_in_sync > 1:
            gradients = context.all_reduce(tf.distribute.ReduceOp.SUM, gradients)
        norm = tf.linalg.global_norm(gradients)
        if self._max_norm is not None:
            factor = self._max_norm / tf.maximum(norm, self._max_norm)
            gradients = [gradient * factor for gradient in gradients]
        self.state.apply_gradients(
            zip(gradients, variables, strict=True), experimental_aggregate_gradients=False
        )
        return norm
