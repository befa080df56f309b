"""A stretch of experience from one collector, and its form on the wire."""

import dataclasses
import json
from typing import Any, NamedTuple

import numpy as np

from distributed.algorithms.frame_deduplication import join_planes, split_planes
from distributed.envs.spec import Array, EnvSpec, Observation
from distributed.transport.inbox import MalformedUnroll
from distributed.transport.items import Arrays

PER_STEP = ("choice", "log_prob", "reward", "terminated", "truncated", "valid")
STATE, FIRST = "state", "first"
_EXTRA, _TASKS = "extra/", "tasks"
Layout = dict[str, tuple[np.dtype[Any], tuple[int, ...]]]
_SCALAR_TYPES = {
    "log_prob": "float32",
    "reward": "float32",
    "terminated": "bool",
    "truncated": "bool",
    "valid": "bool",
}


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
        truncated: The episode was cut short, and did not also end.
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

    def rows(self) -> tuple[Array, Array]:
        """Returns, per step, the rows of its observation and of the one that followed it."""
        length, width = self.reward.shape
        before = np.arange(length * width, dtype=np.int32).reshape(length, width)
        after = before + width
        after[self.truncated] = (length + 1) * width + np.arange(self.truncated.sum())
        return before, after

    def to_arrays(self, spec: EnvSpec) -> Arrays:
        arrays = self._per_step()
        if self.tasks:
            arrays[_TASKS] = np.frombuffer(json.dumps(self.tasks).encode(), np.uint8)
        for field in spec.recorded:
            values = self.observation[field.name]
            if layout := field.image_layout:
                arrays[f"planes/{field.name}"], values = split_planes(values, layout)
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
            if layout := field.image_layout:
                values = join_planes(arrays[f"planes/{field.name}"], values, layout)
            observation[field.name] = values
        extras = {n.removeprefix(_EXTRA): a for n, a in arrays.items() if n.startswith(_EXTRA)}
        tasks = tuple(json.loads(arrays[_TASKS].tobytes())) if _TASKS in arrays else ()
        per_step = {name: arrays[name] for name in PER_STEP}
        return cls(observation, **per_step, extras=extras, tasks=tasks)


def array_text(dtype: Any, shape: tuple[int, ...]) -> str:
    """Describes an array for a message, such as float32[16, 8]."""
    return f"{np.dtype(dtype)}{list(shape)}"


class Shipment(NamedTuple):
    """What a collector sends for one unroll.

    Attributes:
        arrays: Travel to the learner with the unroll's report.
        items: Go to the algorithm's own tables first: the table, the content and any priority.
    """

    arrays: Arrays
    items: tuple[tuple[str, bytes] | tuple[str, bytes, float], ...] = ()
