"""Numbers that change over a run: the learning rate, the clip range and the entropy bonus."""

import contextlib
import inspect
import math
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from distributed.config.errors import SettingsError
from distributed.config.values import Reference

KerasSchedule = tf.keras.optimizers.schedules.LearningRateSchedule
_TRIED_AT = ((0.0, 0), (0.5, 1_000), (1.0, 1_000_000))
# Nothing is learnt while one of these is zero.
_NEEDED_TO_LEARN = ("learning_rate", "clip_range")
_NEARLY_NOTHING = 0.05
# Not a context variable, since a strategy traces each replica in a thread of its own.
_annealing: list[tf.Tensor] = []


@contextlib.contextmanager
def annealing_at(share: tf.Tensor | float) -> Iterator[None]:
    """Makes the schedules that end by stopping all learning follow this `Budgets.annealing`."""
    _annealing.append(tf.convert_to_tensor(share, tf.float32))
    try:
        yield
    finally:
        _annealing.pop()


class Schedule:
    """Called with the share of the run done and the gradient steps so far, it gives the value.

    It reads the settings `<name>_schedule`, `<name>_warm_up` and `<name>_floor`, and refuses a
    user's function that cannot be traced or gives no usable number.
    """

    def __init__(self, settings: Any, name: str, start: float) -> None:
        kind = getattr(settings, f"{name}_schedule") or "constant"
        self._start, self._kind = start, kind
        self._warm_up, self._floor = (
            getattr(settings, f"{name}_{p}") for p in ("warm_up", "floor")
        )
        self.is_constant = kind == "constant" and not self._warm_up
        self.is_zero = not (start or isinstance(kind, Reference))
        self._own = None
        if isinstance(kind, Reference):
            self._own = _traced(kind, f"{type(settings).__name__}.{name}_schedule ({kind.path})")
        first_step = tf.constant(0, tf.int64)
        middle = float(self._value(tf.constant(0.5), first_step))
        last = float(self._value(tf.constant(1.0), first_step))
        self._runs_out = name in _NEEDED_TO_LEARN and last < _NEARLY_NOTHING * middle

    def __call__(self, progress: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        return self._value(_annealing[-1] if self._runs_out and _annealing else progress, steps)

    def _value(self, progress: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        if self._own:
            return self._own(progress, steps)
        start = self._start
        warm_up = self._warm_up
        done = tf.nn.relu(progress - warm_up) / (1 - warm_up) if warm_up else progress
        if self._kind == "linear":
            value = start * (1 - done)
        elif self._kind == "cosine":
            value = start * 0.5 * (1 + tf.cos(math.pi * done))
        else:
            value = tf.constant(start, tf.float32)
        if warm_up:
            value *= tf.minimum(progress / warm_up, 1)
        return start * self._floor + (1 - self._floor) * value if self._floor else value


def _traced(reference: Reference, label: str) -> Any:
    def value(progress: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        result = schedule(steps if isinstance(schedule, KerasSchedule) else progress)
        return tf.reshape(tf.cast(result, tf.float32), [])

    try:
        schedule = _made(reference)
        function = tf.function(value, [tf.TensorSpec([]), tf.TensorSpec([], tf.int64)])
        tried = {progress: float(function(progress, steps)) for progress, steps in _TRIED_AT}
    except Exception as error:
        raise SettingsError(
            f"{label} must be a Keras schedule, or a function from the share of the run done to "
            f"one number that TensorFlow can trace (tf.cos, not math.cos). It raised: {error}"
        ) from error
    for progress, number in tried.items():
        if not 0 <= number < math.inf:
            raise SettingsError(f"{label} gives {number} when {progress:.0%} of the run is done.")
    return function


def _made(reference: Reference) -> Any:
    """Returns the schedule. A class, or a function that needs no argument, is called for it."""
    target = reference.load()
    if inspect.isclass(getattr(target, "func", target)):
        return target()
    with contextlib.suppress(TypeError, ValueError):
        inspect.signature(target).bind(0.0)
        return target
    return target()
