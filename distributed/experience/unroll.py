"""A stretch of experience from one collector, and its arrays as they travel."""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from distributed.config.errors import NonFiniteError
from distributed.envs.spec.fields import Array, EnvSpec, Field, Observation
from distributed.experience.arrays import compressed, decompressed, split_planes
from distributed.transport.items import Arrays

PER_STEP = ("choice", "log_prob", "reward", "terminated", "truncated", "valid")
STATE = "state"
FIRST = "first"
_EXTRA = "extra/"
_TASKS = "tasks"
Layout = dict[str, tuple[np.dtype[Any], tuple[int, ...]]]
_SCALAR_TYPES = dict(zip(PER_STEP[1:], ("float32", "float32", "bool", "bool", "bool"), strict=True))


class MalformedUnroll(ValueError):
    """What a collector sent is not in the run's form. Only that unroll is lost."""


@dataclasses.dataclass(frozen=True)
class ChoiceSpec:
    """A choice is the policy's own form of an action: a flat vector of this size and type."""

    size: int
    dtype: str

    @classmethod
    def of(cls, action: Field) -> "ChoiceSpec":
        """Returns the usual form: an index from 0 per discrete element, then the others."""
        return cls(action.size, "int32" if action.discrete is action else "float32")


@dataclasses.dataclass(frozen=True)
class Unroll:
    """T steps of B environments. Per-step arrays start with the axes [T, B].

    Attributes:
        observation: A table of observations. Row t * B + b is what environment b showed at
            step t, for t up to and including T. Then come the true last observations of
            truncated episodes, in the order of `np.nonzero(truncated)`.
        choice: The policy's own form of the action: indices from 0, or unscaled numbers.
        log_prob: Of the choice, under the policy that acted.
        reward: Raw.
        terminated: The episode truly ended.
        truncated: The episode was cut short, and did not also end. With hindsight it marks every
            episode's last step, since under another goal that may be no end.
        valid: The step is a transition. Others are to be left out of everything.
        extras: Further per-step arrays: those that `Actor.step` returned and, for an actor with
            state, the `state` and `first` that it was given.
        env: Which environment took each step, if they do not step together. A column then holds
            stretches of several, and does not go on in the next unroll. It is not sent.
        cut: With `env`, the steps that are `truncated` only because their stretch ends there.
        tasks: If it is one column of whole episodes, the task of each.
    """

    observation: Observation
    choice: Array
    log_prob: Array
    reward: Array
    terminated: Array
    truncated: Array
    valid: Array
    extras: Arrays = dataclasses.field(default_factory=dict)
    env: Array | None = None
    cut: Array | None = None
    tasks: tuple[str, ...] = ()

    @functools.cached_property
    def before(self) -> Array:
        """Per step, the row of its observation."""
        return np.arange(self.reward.size, dtype=np.int32).reshape(self.reward.shape)

    @functools.cached_property
    def after(self) -> Array:
        """Per step, the row of the observation that followed it."""
        length, width = self.reward.shape
        after = self.before + width
        after[self.truncated] = (length + 1) * width + np.arange(self.truncated.sum())
        return after

    @property
    def ended(self) -> Array:
        """Per step, whether it was terminated or truncated."""
        return np.asarray(self.terminated | self.truncated)

    def to_arrays(self, spec: EnvSpec) -> Arrays:
        """Returns the form that travels, in which a stacked frame appears once, compressed."""
        arrays = self._per_step()
        if self.tasks:
            arrays[_TASKS] = np.frombuffer(json.dumps(self.tasks).encode(), np.uint8)
        for field in spec.recorded:
            values = self.observation[field.name]
            if layout := field.image_layout:
                planes, values = split_planes(values, layout)
                arrays[f"planes/{field.name}"] = np.frombuffer(compressed([planes]), np.uint8)
            arrays[f"observation/{field.name}"] = values
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays, spec: EnvSpec) -> "Unroll":
        """Undoes `to_arrays`. Raises `MalformedUnroll` for arrays that it cannot have made."""
        try:
            unroll = cls._from_arrays(arrays, spec)
        except KeyError as error:
            raise MalformedUnroll(f"it lacks the array {error}") from None
        except (IndexError, TypeError, ValueError) as error:
            raise MalformedUnroll(f"its images or tasks cannot be read ({error})") from None
        unroll._check(spec)
        return unroll

    def layout(self) -> Layout:
        """Returns the type and the shape of one step in each per-step array."""
        return {name: (array.dtype, array.shape[2:]) for name, array in self._per_step().items()}

    def _per_step(self) -> Arrays:
        return {name: getattr(self, name) for name in PER_STEP} | {
            _EXTRA + name: array for name, array in self.extras.items()
        }

    def _check(self, spec: EnvSpec) -> None:
        def require(name: str, array: Array, shape: tuple[int, ...], dtype: Any) -> None:
            if array.shape != shape or array.dtype != dtype:
                raise MalformedUnroll(
                    f"its {name!r} is {array_text(array.dtype, array.shape)}, and not "
                    f"{array_text(dtype, shape)}"
                )

        steps = self.valid.shape
        if len(steps) != 2 or 0 in steps:
            raise MalformedUnroll(f"its steps have the shape {list(steps)}")
        for name, array in self._per_step().items():
            if name in _SCALAR_TYPES:
                require(name, array, steps, _SCALAR_TYPES[name])
            else:
                require(name, array, (*steps, *array.shape[2:]), array.dtype)
        rows = (steps[0] + 1) * steps[1] + int(self.truncated.sum())
        for field in spec.recorded:
            require(field.name, self.observation[field.name], (rows, *field.shape), field.dtype)

    @classmethod
    def _from_arrays(cls, arrays: Arrays, spec: EnvSpec) -> "Unroll":
        observation = {}
        for field in spec.recorded:
            values = arrays[f"observation/{field.name}"]
            if field.image_layout:
                (values,) = decompressed(arrays[f"planes/{field.name}"], [field], [values])
            observation[field.name] = values
        extras = {n.removeprefix(_EXTRA): a for n, a in arrays.items() if n.startswith(_EXTRA)}
        tasks = tuple(json.loads(arrays[_TASKS].tobytes())) if _TASKS in arrays else ()
        per_step = {name: arrays[name] for name in PER_STEP}
        return cls(observation, **per_step, extras=extras, tasks=tasks)


def array_text(dtype: Any, shape: tuple[int, ...]) -> str:
    """Describes an array for a message, such as float32[16, 8]."""
    return f"{np.dtype(dtype)}{list(shape)}"


def require_finite(values: Array, what: str, where: Callable[[Array], str]) -> None:
    """Raises `NonFiniteError` for a NaN or an infinity, whose index `where` puts into words."""
    if values.dtype.kind != "f":
        return
    with np.errstate(over="ignore"):  # A network computes in float32.
        finite = np.isfinite(values.astype(np.float32, copy=False))
    if not finite.all():
        raise NonFiniteError(
            f"The {what} held a NaN or an infinity {where(np.argwhere(~finite)[0])}. Nothing was "
            "trained on it. Keep the environment's numbers finite, or let the run drop some such "
            "unrolls with Collection.max_non_finite_share."
        )
