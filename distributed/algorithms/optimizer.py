"""Optimisers, and one gradient step across replicas."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from distributed.algorithms.schedules import KerasSchedule, Schedule
from distributed.config.errors import SettingsError
from distributed.config.settings.algorithm import OptimizerSettings
from distributed.config.values import Reference
from distributed.policy.networks.kernels import is_compiling_for_cpu, updated_state

# The legacy optimisers have one fused kernel per variable; the new ones have a dozen.
_legacy = tf.keras.optimizers.legacy
_KERAS_OPTIMIZERS = (tf.keras.optimizers.Optimizer, _legacy.Optimizer)


class Hyperparameter:
    """A number that an update may change. It is not saved, so a resume takes it from settings."""

    def __init__(self, value: float) -> None:
        first_replica = tf.VariableAggregation.ONLY_FIRST_REPLICA
        self._variable = tf.Variable(float(value), trainable=False, aggregation=first_replica)

    def get(self) -> tf.Tensor:
        return tf.convert_to_tensor(self._variable)

    def set(self, value: float | tf.Tensor) -> None:
        self._variable.assign(tf.cast(value, tf.float32))


class Override(Hyperparameter):
    """Takes the place of a scheduled number, once `rollcast set` has given it a value."""

    def __init__(self) -> None:
        super().__init__(-1)

    def over(self, scheduled: tf.Tensor) -> tf.Tensor:
        given = self.get()
        return tf.where(given < 0, scheduled, given)


class _KerasAdam(tf.keras.optimizers.legacy.Adam):
    """Takes the same steps as its base, several times as fast where XLA compiles them for a CPU."""

    def _resource_apply_dense(self, grad: tf.Tensor, var: tf.Variable, apply_state: Any) -> Any:
        if not is_compiling_for_cpu():
            return super()._resource_apply_dense(grad, var, apply_state)
        given = apply_state[var.device, var.dtype.base_dtype]

        def step(weights: Any, mean: Any, square: Any, gradient: Any) -> list[tf.Tensor]:
            mean += (gradient - mean) * given["one_minus_beta_1_t"]
            square += (tf.square(gradient) - square) * given["one_minus_beta_2_t"]
            weights -= given["lr"] * mean / (tf.sqrt(square) + given["epsilon"])
            return [weights, mean, square]

        state = var, self.get_slot(var, "m"), self.get_slot(var, "v")
        pairs = zip(state, updated_state(step, *state, grad), strict=True)
        return tf.group([variable.assign(value, read_value=False) for variable, value in pairs])


class Optimizer(tf.Module):
    """A Keras optimiser over fixed variables. An update may assign to `learning_rate`.

    Attributes:
        rate_setting: The field of the algorithm's settings that gives its rate, if one does.
        rate_override: Takes the place of that rate and its schedule.
    """

    rate_setting: str | None = None

    def __init__(
        self,
        optimizer: Any,
        variables: Sequence[tf.Variable],
        learning_rate: float,
        max_norm: float | None,
    ) -> None:
        super().__init__(name="optimizer")
        self.state = optimizer
        self._max_norm = max_norm
        self._first_rate = learning_rate
        self._learning_rate = Hyperparameter(learning_rate)
        self.rate_override = Override()
        self._variables = lambda: variables
        self._schedule: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] | None = None
        self._is_legacy = isinstance(optimizer, tf.keras.optimizers.legacy.Optimizer)
        if self._is_legacy:
            optimizer.learning_rate = self._learning_rate.get
            optimizer._create_all_weights(variables)
        else:
            optimizer.build(variables)

    @property
    def learning_rate(self) -> tf.Tensor:
        return self._learning_rate.get()

    @learning_rate.setter
    def learning_rate(self, value: float | tf.Tensor) -> None:
        self._learning_rate.set(value)
        if not self._is_legacy:
            self.state.learning_rate.assign(tf.cast(value, tf.float32))

    def rate_at(self, progress: tf.Tensor) -> tf.Tensor:
        """Returns what the schedule gives now, when `progress` of the run is done."""
        if not self._schedule:
            return self.learning_rate
        return self._schedule(progress, tf.convert_to_tensor(self.state.iterations))

    @property
    def has_stopped(self) -> bool:
        """Whether a schedule over gradient steps has ended at zero, which no budget changes."""
        if not self._schedule:
            return False
        done = tf.convert_to_tensor(self.state.iterations)
        return not any(
            float(self._schedule(tf.constant(progress), steps))
            for progress in (0.0, 0.5, 1.0)
            for steps in (done, done + 1, 2 * done + 1)
        )

    def described(self, progress: float) -> str:
        rate = float(self.rate_at(tf.constant(progress, tf.float32)))
        name = type(self.state).__name__.removeprefix("_Keras")
        if rate == 0 and not self.has_stopped:
            return f"{name}'s learning rate rises from 0."
        return f"{name} starts at a learning rate of {rate:.4g}."

    def share_at(self, progress: tf.Tensor) -> tf.Tensor:
        """Returns the schedule's rate as a share of the rate that the optimiser was given."""
        return self.rate_at(progress) / self._first_rate if self._schedule else tf.constant(1.0)

    def follow_schedule(self, progress: tf.Tensor, factor: tf.Tensor | None = None) -> tf.Tensor:
        """Sets the rate for an update, times `factor`, and returns it.

        Call it outside `strategy.run`.
        """
        if factor is None:
            scheduled = self.rate_at(progress)
        else:
            scheduled = self._first_rate * self.share_at(progress) * factor
        self.learning_rate = rate = self.rate_override.over(scheduled)
        return rate

    def apply(self, gradients: Sequence[tf.Tensor]) -> tf.Tensor:
        """Takes a step on the sum of the replicas' gradients. Returns the norm before clipping."""
        variables = self._variables()
        gradients = [tf.convert_to_tensor(each) for each in gradients]  # An embedding's is sparse.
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


class Adam(Optimizer):
    """Keras's Adam. Its learning rate is not saved, so a resume takes it from its settings."""

    def __init__(
        self,
        variables: Sequence[tf.Variable],
        learning_rate: float,
        max_norm: float | None = None,
        epsilon: float = 1e-8,
    ) -> None:
        super().__init__(_KerasAdam(epsilon=epsilon), variables, learning_rate, max_norm)


def make_optimizer(
    settings: OptimizerSettings,
    variables: Sequence[tf.Variable],
    learning_rate: float | None = None,
    max_norm: float | None = None,
    epsilon: float = 1e-8,
    rate_setting: str | None = None,
) -> Optimizer:
    """Returns the optimiser that the settings describe. Each update calls its `follow_schedule`.

    With a `learning_rate` of its own, it follows a named schedule in proportion. `rate_setting`
    names the field that this comes from, for `rollcast set`.
    """
    keras = _keras_optimizer(settings, epsilon)
    own_rate = None
    if isinstance(settings.optimizer, Reference):
        keras, own_rate = _without_own_rate(keras, settings.optimizer)
    base = own_rate if isinstance(own_rate, float) else settings.learning_rate
    schedule = Schedule(settings, "learning_rate", base)
    gives_the_rate = isinstance(settings.learning_rate_schedule, Reference)
    if learning_rate and (gives_the_rate or isinstance(own_rate, KerasSchedule)):
        raise SettingsError(
            f"Your own schedule gives every rate of {type(settings).__name__}, so none can be set "
            f"apart, as {learning_rate:g} is. Remove that setting, or use a named schedule."
        )
    factor = learning_rate / base if learning_rate else 1.0
    optimizer = Optimizer(keras, variables, learning_rate or base, max_norm)
    optimizer.rate_setting = rate_setting if learning_rate else "learning_rate"
    if isinstance(own_rate, KerasSchedule):
        if not schedule.is_constant:
            name = type(settings).__name__
            raise SettingsError(
                f"{name}.optimizer has a schedule of its own. Remove that, or "
                f"{name}.learning_rate_schedule and its warm-up."
            )
        optimizer._schedule = lambda _, steps: factor * tf.cast(own_rate(steps), tf.float32)
    elif not schedule.is_constant:
        optimizer._schedule = lambda progress, steps: factor * schedule(progress, steps)
    if isinstance(settings.optimizer, Reference):
        _require_traceable(optimizer, variables, settings)
    return optimizer


def _keras_optimizer(settings: OptimizerSettings, epsilon: float) -> Any:
    choice = settings.optimizer
    if choice == "adamw":
        decay = 0.01 if settings.weight_decay is None else settings.weight_decay
        return tf.keras.optimizers.AdamW(weight_decay=decay, epsilon=epsilon, jit_compile=False)
    if choice == "rmsprop":
        return _legacy.RMSprop(rho=0.99, epsilon=epsilon)
    if not isinstance(choice, Reference):
        return _legacy.SGD() if choice == "sgd" else _KerasAdam(epsilon=epsilon)
    wanted = f"{type(settings).__name__}.optimizer ({choice.path}) must give a Keras optimiser"
    try:
        made = choice.load()
        made = made if isinstance(made, _KERAS_OPTIMIZERS) else made()
    except Exception as error:
        raise SettingsError(f"{wanted} with no further argument, but it raised: {error}") from error
    if not isinstance(made, _KERAS_OPTIMIZERS):
        raise SettingsError(f"{wanted}, not {made!r}.")
    if made.variables() if isinstance(made, _legacy.Optimizer) else getattr(made, "_built", False):
        raise SettingsError(f"{wanted} that is new each time. Give its class, or a function.")
    return made


def _without_own_rate(optimizer: Any, reference: Reference) -> tuple[Any, Any]:
    """Returns the optimiser in a form whose rate can be set, and the user's own rate, if any."""
    is_legacy = isinstance(optimizer, _legacy.Optimizer)
    rate = optimizer._hyper["learning_rate"] if is_legacy else optimizer._learning_rate
    if not isinstance(rate, KerasSchedule):
        if callable(rate):
            raise SettingsError(
                f"The learning rate of {reference.path} is a function, which cannot be followed. "
                "Give it a Keras schedule, or set learning_rate_schedule."
            )
        rate = float(rate)
        default = inspect.signature(type(optimizer)).parameters.get("learning_rate")
        is_default = (
            default
            and isinstance(default.default, float)
            and math.isclose(rate, default.default, rel_tol=1e-6)
        )
        is_given = "learning_rate" in {**reference.bound, **reference.kwargs}
        return optimizer, None if is_default and not is_given else rate
    if is_legacy:
        return optimizer, rate
    return type(optimizer).from_config(optimizer.get_config() | {"learning_rate": 1.0}), rate


def _require_traceable(
    optimizer: Optimizer, variables: Sequence[tf.Variable], settings: OptimizerSettings
) -> None:
    def step() -> None:
        optimizer.follow_schedule(tf.constant(0.0))
        zeros = [tf.zeros(each.shape, each.dtype) for each in variables]
        tf.distribute.get_strategy().run(lambda: optimizer.apply(zeros))

    try:
        tf.function(step, autograph=False).get_concrete_function()
    except Exception as error:
        raise SettingsError(
            f"{type(settings).__name__}.optimizer cannot be traced into a graph: {error}"
        ) from error
